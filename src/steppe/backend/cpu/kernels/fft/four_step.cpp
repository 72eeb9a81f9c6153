#include "steppe/backend/cpu/kernels/fft/four_step.h"

#include "steppe/backend/cpu/kernels/fft/tables.h"
#include "steppe/backend/cpu/runtime/allocator.h"

namespace steppe::detail::cpu::STEPPE_SIMD::fourier {
namespace {

// The points that the two steps go over, idle lanes included.
template <class T>
int64_t padded_points(int64_t rows, int64_t columns) {
  return rows * round_up(columns, kLanes<T>) + columns * round_up(rows, kLanes<T>);
}

// The matrix that leaves few lanes idle, and is near a square.
template <class T>
int64_t choose_rows(int64_t length) {
  const auto cost = [&](int64_t rows) {
    return padded_points<T>(rows, length / rows) + 2 * kLanes<T> * (rows + length / rows);
  };
  int64_t best = 1;
  for (int64_t rows = 2; rows * rows <= length; ++rows) {
    if (length % rows == 0 && cost(rows) < cost(best)) best = rows;
  }
  return best;
}

}  // namespace

template <class T>
FourStep<T>::FourStep(int64_t length)
    : rows_(choose_rows<T>(length)),
      columns_(length / rows_),
      down_(plan_for<Stockham<T>>(rows_)),
      along_(plan_for<Stockham<T>>(columns_)) {
  const Roots roots(length);
  for (int64_t column = 0; column < columns_; column += kLanes<T>) {
    for (int64_t row = 0; row < rows_; ++row) roots.append(of_block_, row * column);
  }
  for (int64_t row = 0; row < rows_; ++row) {
    for (int64_t lane = 0; lane < kLanes<T>; ++lane) roots.append(of_lane_, row * lane % length);
    const Points<T> table{of_lane_.data()};
    table.set(row, load_pairs((table + row).data));
  }
}

template <class T>
double FourStep<T>::occupancy() const {
  return 2 * static_cast<double>(rows_ * columns_) /
         static_cast<double>(padded_points<T>(rows_, columns_));
}

// `work` has each block of rows in one piece, ready for the second step.
template <class T>
void FourStep<T>::twiddle_and_transpose(Points<T> spectra, int64_t block, Points<T> work) const {
  constexpr int kWidth = kLanes<T>;
  const int64_t rows = rows_, pitch = round_up(columns_, kWidth);
  const T* of_block = of_block_.data() + 2 * block * rows;
  const Points<T> of_lane{const_cast<T*>(of_lane_.data())};
  if (block == 0) {
    for (int64_t row = 1; row < rows; ++row) spectra.set(row, spectra[row] * of_lane[row]);
  } else {
    for (int64_t row = 1; row < rows; ++row) {
      spectra.set(row, spectra[row] * (of_lane[row] * Point<T>::broadcast(of_block + 2 * row)));
    }
  }
  for (int64_t row = rows; row % kWidth != 0; ++row) spectra.set(row, Point<T>::zero());
  for (int64_t row = 0; row < rows; row += kWidth) {
    const Points<T> from = spectra + row, to = work + (row / kWidth * pitch + block * kWidth);
    for (int part = 0; part < 2; ++part) {
      Square<T> square;
#pragma GCC unroll 16
      for (int i = 0; i < kWidth; ++i) square.set(i, Vec<T>::load(from.real(2 * i + part)));
      square.transpose();
#pragma GCC unroll 16
      for (int i = 0; i < kWidth; ++i) square[i].store(to.real(2 * i + part));
    }
  }
}

template <class T>
void FourStep<T>::run(const T* source, Gain<T> before, T* target, Gain<T> after, T* work) const {
  constexpr int64_t kWidth = kLanes<T>, kCost = 4 * kWidth;
  using Buffers = Scratch<T, 16384>;
  const int64_t height = round_up(rows_, kWidth), pitch = round_up(columns_, kWidth);
  const Points<T> middle{work};
  parallel_for(pitch / kWidth, grain_for(kCost * rows_), [&](int64_t begin, int64_t end) {
    const Buffers buffers(2 * height * Points<T>::kSize);
    const Points<T> a{buffers.data()}, b = a + height;
    for (int64_t block = begin; block < end; ++block) {
      const int64_t column = block * kWidth, lanes = std::min(kWidth, columns_ - column);
      load_columns(a, source + 2 * column, 2 * columns_, rows_, lanes, before);
      twiddle_and_transpose(down_->run(a, b, a), block, middle);
    }
  });
  parallel_for(height / kWidth, grain_for(kCost * columns_), [&](int64_t begin, int64_t end) {
    const Buffers buffers(2 * columns_ * Points<T>::kSize);
    const Points<T> a{buffers.data()}, b = a + columns_;
    for (int64_t block = begin; block < end; ++block) {
      const int64_t row = block * kWidth, lanes = std::min(kWidth, rows_ - row);
      const Points<T> spectra = along_->run(middle + block * pitch, a, b);
      store_columns(spectra, target + 2 * row, 2 * rows_, columns_, lanes, after);
    }
  });
}

template class FourStep<float>;
template class FourStep<double>;

}  // namespace steppe::detail::cpu::STEPPE_SIMD::fourier

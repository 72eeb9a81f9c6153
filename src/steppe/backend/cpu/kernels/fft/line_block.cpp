#include "steppe/backend/cpu/kernels/fft/line_block.h"

namespace steppe::detail::cpu::STEPPE_SIMD::fourier {
namespace {

template <class T>
HWY_INLINE Vec<T> gained(Vec<T> x, Gain<T> gain, int real) {
  return fma(x, real % 2 == 0 ? gain.re : gain.im, T{0});
}

// Contiguous lines are transposed, a square at a time.
template <class T>
void load_rows(const LineBlock<T>& block, const T* source, Points<T> points, Gain<T> gain) {
  constexpr int kWidth = kLanes<T>;
  const int64_t reals = block.layout.reals;
  const auto move = [&](int64_t first, int64_t count) __attribute__((always_inline)) {
    Square<T> square;
#pragma GCC unroll 16
    for (int i = 0; i < kWidth; ++i) {
      const T* row = source + block.starts[i] + first;
      square.set(i, count == kWidth ? Vec<T>::load(row) : Vec<T>::load_first(row, count));
    }
    square.transpose();
#pragma GCC unroll 16
    for (int i = 0; i < kWidth; ++i) {
      if (i < count) gained(square[i], gain, i).store(points.real(first + i));
    }
  };
  int64_t first = 0;
  for (; first + kWidth <= reals; first += kWidth) move(first, kWidth);
  if (first < reals) move(first, reals - first);
}

template <class T>
void store_rows(const LineBlock<T>& block, Points<T> points, T* target, Gain<T> gain) {
  constexpr int kWidth = kLanes<T>;
  const int64_t reals = block.layout.reals;
  const int lines = block.count;
  const auto move = [&](int64_t first, int64_t count) __attribute__((always_inline)) {
    Square<T> square;
#pragma GCC unroll 16
    for (int i = 0; i < kWidth; ++i) {
      square.set(i, i < count ? gained(Vec<T>::load(points.real(first + i)), gain, i) : T{0});
    }
    square.transpose();
#pragma GCC unroll 16
    for (int i = 0; i < kWidth; ++i) {
      if (i >= lines) continue;
      T* row = target + block.starts[i] + first;
      count == kWidth ? square[i].store(row) : square[i].store_first(row, count);
    }
  };
  int64_t first = 0;
  for (; first + kWidth <= reals; first += kWidth) move(first, kWidth);
  if (first < reals) move(first, reals - first);
}

// Whether complex lines lie side by side, so that a vector load takes several.
template <class T>
bool has_adjacent_pairs(const LineBlock<T>& block) {
  return block.layout.part_step == 1 && block.layout.reals % 2 == 0 &&
         (block.starts[1] == block.starts[0] + 2 || block.count == 1 ||
          block.starts[block.count - 1] == block.starts[block.count - 2] + 2);
}

// The end of the run of lines from `first` that start `gap` reals apart.
template <class T>
int end_of_run(const LineBlock<T>& block, int first, int64_t gap) {
  int end = first + 1;
  while (end < block.count && block.starts[end] == block.starts[end - 1] + gap) ++end;
  return end;
}

template <class T>
HWY_INLINE void copy_few(T* target, const T* source, int64_t count) {
  if (count == 1) {
    *target = *source;
    return;
  }
  for (int64_t i = 0; i < count; i += kLanes<T>) {
    const int64_t part = std::min(count - i, kLanes<T>);
    Vec<T>::load_first(source + i, part).store_first(target + i, part);
  }
}

// Calls move(place in the tensor, place among the points, count) for each run of adjacent numbers.
// With `pairs`, the points' memory has the two parts of each lane together.
template <class T, class Move>
HWY_INLINE void for_each_run(const LineBlock<T>& block, bool pairs, const Move& move) {
  const LineLayout layout = block.layout;
  const int64_t size = pairs ? 2 : 1;
  for (int first = 0, end = 0; first < block.count; first = end) {
    end = end_of_run(block, first, size);
    const int64_t start = block.starts[first], count = (end - first) * size;
    for (int64_t real = 0; real < layout.reals; real += size) {
      move(start + layout.offset(real), real * kLanes<T> + first * size, count);
    }
  }
}

}  // namespace

template <class T>
void LineBlock<T>::load(const T* source, Points<T> points, Gain<T> gain) const {
  if (layout.is_contiguous()) return load_rows(*this, source, points, gain);
  const bool pairs = has_adjacent_pairs(*this);
  const int64_t length = ceil_div(layout.reals, 2);
  if (pairs && end_of_run(*this, 0, 2) == count) {
    return load_columns(points, source + starts[0], layout.step, length, count, gain);
  }
  std::fill(count < kWidth ? points.data : points.real(layout.reals), points.real(2 * length),
            T{0});
  for_each_run(*this, pairs, [=](int64_t outer, int64_t inner, int64_t size) {
    copy_few(points.data + inner, source + outer, size);
  });
  for (int64_t i = 0; i < length; ++i) {
    points.set(i, gain(pairs ? load_pairs((points + i).data) : points[i]));
  }
}

template <class T>
void LineBlock<T>::store(Points<T> points, T* target, Gain<T> gain) const {
  if (layout.is_contiguous()) return store_rows(*this, points, target, gain);
  const bool pairs = has_adjacent_pairs(*this);
  const int64_t length = ceil_div(layout.reals, 2);
  if (pairs && end_of_run(*this, 0, 2) == count) {
    return store_columns(points, target + starts[0], layout.step, length, count, gain);
  }
  for (int64_t i = 0; i < length; ++i) {
    pairs ? store_pairs(gain(points[i]), (points + i).data) : points.set(i, gain(points[i]));
  }
  for_each_run(*this, pairs, [=](int64_t outer, int64_t inner, int64_t size) {
    copy_few(target + outer, points.data + inner, size);
  });
}

template struct LineBlock<float>;
template struct LineBlock<double>;

}  // namespace steppe::detail::cpu::STEPPE_SIMD::fourier

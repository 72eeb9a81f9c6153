#pragma once

#include <memory>

#include "steppe/backend/cpu/kernels/fft/stockham.h"
#include "steppe/backend/cpu/runtime/parallel.h"

namespace steppe::detail::cpu::STEPPE_SIMD::fourier {

// Transforms one signal of a smooth length. Seen as a matrix, it is many short signals down the
// columns and then along the rows, which fill the lanes, fit the cache and share out among threads.
template <class T>
class FourStep {
 public:
  explicit FourStep(int64_t length);

  // The share of the lanes that hold a signal.
  double occupancy() const;
  // The numbers that `run` needs as `work`.
  int64_t work_size() const {
    return 2 * round_up(rows_, kLanes<T>) * round_up(columns_, kLanes<T>);
  }
  // Source and target are contiguous pairs, and may be the same.
  void run(const T* source, Gain<T> before, T* target, Gain<T> after, T* work) const;

 private:
  void twiddle_and_transpose(Points<T> spectra, int64_t block, Points<T> work) const;

  int64_t rows_, columns_;
  std::shared_ptr<const Stockham<T>> down_, along_;
  // The twiddle of a row and a column is the product of these two, which are much smaller than a
  // table of all: one for the column's block, and one for its lane.
  std::vector<T> of_block_, of_lane_;
};

// Calls body(first, count) on the runs of up to a vector's lanes that cover `size` points.
template <class T, class Body>
void for_each_vector(int64_t size, const Body& body) {
  constexpr int64_t kWidth = kLanes<T>;
  parallel_for(ceil_div(size, kWidth), grain_for(4 * kWidth), [&](int64_t begin, int64_t end) {
    const Body local = body;  // which no store can alias
    const int64_t last = std::min(end * kWidth, size);
    int64_t first = begin * kWidth;
    for (; first + kWidth <= last; first += kWidth) local(first, kWidth);
    if (first < last) local(first, last - first);
  });
}

}  // namespace steppe::detail::cpu::STEPPE_SIMD::fourier

#pragma once

#include <vector>

#include "steppe/backend/cpu/kernels/fft/points.h"

namespace steppe::detail::cpu::STEPPE_SIMD::fourier {

// A radix costs in proportion to itself. Beyond this one, Bluestein's algorithm is cheaper.
inline constexpr int kLargestRadix = 61;

// Whether no prime factor is larger than kLargestRadix.
bool is_smooth(int64_t length);

// Stockham's self-sorting transform, for a smooth length.
template <class T>
class Stockham {
 public:
  explicit Stockham(int64_t length);

  // The passes write to `first` and `second` in turn, and `second` may be the source. Returns which
  // of the three has the result.
  Points<T> run(Points<T> source, Points<T> first, Points<T> second) const;

  struct Pass {
    int radix;
    int64_t groups, stride;  // the butterflies of a group share their twiddles
    std::vector<T> twiddles, roots;
  };

 private:
  std::vector<Pass> passes_;
};

}  // namespace steppe::detail::cpu::STEPPE_SIMD::fourier

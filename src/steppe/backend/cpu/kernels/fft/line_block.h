#pragma once

#include "steppe/backend/cpu/kernels/fft/problem.h"

namespace steppe::detail::cpu::STEPPE_SIMD::fourier {

// Moves up to a vector's worth of lines between a tensor and the lanes.
template <class T>
struct LineBlock {
  static constexpr int kWidth = kLanes<T>;

  // The lanes without a line get zeros, or copies of another.
  void load(const T* source, Points<T> points, Gain<T> gain) const;
  // It spoils the points.
  void store(Points<T> points, T* target, Gain<T> gain) const;

  LineLayout layout;
  int count = 0;
  int64_t starts[kWidth] = {};
};

}  // namespace steppe::detail::cpu::STEPPE_SIMD::fourier

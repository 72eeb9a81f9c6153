#pragma once

#include <algorithm>
#include <cmath>
#include <limits>

#include "steppe/backend/cpu/kernels/simd/simd.h"

namespace steppe::detail::cpu::STEPPE_SIMD {

// Added to a deviation before it is squared, this keeps the square of a tiny one from being
// subnormal, which is slow. It moves variance + eps by a small part of one rounding error.
template <class T>
T deviation_floor(double eps) {
  constexpr double kShare = std::numeric_limits<T>::epsilon() / 256;
  return static_cast<T>(std::sqrt(eps > 0 ? std::min(eps, 1.0) : 0) * kShare);
}

// Whether squares in T may have overflowed, or lost digits to underflow, given the spread that they
// gave or its inverse.
template <class T>
bool needs_double(T spread) {
  return sizeof(T) < sizeof(double) && !(spread >= T{0x1p-50} && spread <= T{0x1p50});
}

}  // namespace steppe::detail::cpu::STEPPE_SIMD

#pragma once

#include <limits>

#include "steppe/core/scalar.h"

namespace steppe::detail {

// Of a floating dtype.
constexpr double largest_finite(DType dtype) {
  switch (dtype) {
    case DType::Float16: return 0x1.ffcp15;
    case DType::BFloat16: return 0x1.fep127;
    case DType::Float32: return std::numeric_limits<float>::max();
    default: return std::numeric_limits<double>::max();
  }
}

// Throws, naming `op`, if the value is outside the range of `dtype`. A floating dtype takes
// infinities and NaN.
void check_range(const char* op, Scalar value, DType dtype);

}  // namespace steppe::detail

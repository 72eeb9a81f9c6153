#pragma once

#include <cstdint>

#include "steppe/core/tensor.h"

namespace steppe {

// What two elements before and after `a b c d` become.
enum class PadMode : std::uint8_t {
  Constant,   // v v | a b c d | v v
  Reflect,    // c b | a b c d | c b
  Replicate,  // a a | a b c d | d d
  Circular,   // c d | a b c d | a b
};

// `amounts` holds a pair (before, after) for the last dimension, then for the one before it, and so
// on. A negative amount removes elements. Only Constant takes a value. The result is a copy.
Tensor pad(const Tensor& input, IntList amounts, PadMode mode = PadMode::Constant,
           Scalar value = 0);

// A copy with the order along `dims` reversed.
Tensor flip(const Tensor& input, IntList dims);

}  // namespace steppe

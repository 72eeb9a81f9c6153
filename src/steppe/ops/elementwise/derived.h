#pragma once

#include "steppe/ops/elementwise/elementwise.h"

// Elementwise ops that are a step away from those of elementwise.h.
namespace steppe {

// The input itself, which may not be bool.
Tensor positive(const Tensor& input);
// other - alpha * input.
Tensor rsub(const Tensor& input, const TensorOrScalar& other, Scalar alpha = 1);
// `pow` in float64.
Tensor float_power(const TensorOrScalar& input, const TensorOrScalar& exponent);
Tensor float_power_(const Tensor& input, const TensorOrScalar& exponent);
// log2(2^input + 2^other).
Tensor logaddexp2(const Tensor& input, const Tensor& other);
// 0 below zero, 1 above it, and `values` at zero.
Tensor heaviside(const Tensor& input, const Tensor& values);
Tensor heaviside_(const Tensor& input, const Tensor& values);

// These write 1 for true and 0 for false, in the input's dtype.
Tensor eq_(const Tensor& input, const TensorOrScalar& other);
Tensor ne_(const Tensor& input, const TensorOrScalar& other);
Tensor lt_(const Tensor& input, const TensorOrScalar& other);
Tensor le_(const Tensor& input, const TensorOrScalar& other);
Tensor gt_(const Tensor& input, const TensorOrScalar& other);
Tensor ge_(const Tensor& input, const TensorOrScalar& other);
Tensor logical_and_(const Tensor& input, const Tensor& other);
Tensor logical_or_(const Tensor& input, const Tensor& other);
Tensor logical_xor_(const Tensor& input, const Tensor& other);
Tensor logical_not_(const Tensor& input);

}  // namespace steppe

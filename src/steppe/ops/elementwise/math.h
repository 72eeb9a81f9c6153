#pragma once

#include <optional>

#include "steppe/ops/elementwise/elementwise.h"

// More elementwise ops, under the rules of elementwise.h.
namespace steppe {

#define STEPPE_UNARY_OP(name)       \
  Tensor name(const Tensor& input); \
  Tensor name##_(const Tensor& input)

STEPPE_UNARY_OP(tan);
STEPPE_UNARY_OP(asin);
STEPPE_UNARY_OP(acos);
STEPPE_UNARY_OP(atan);
STEPPE_UNARY_OP(sinh);
STEPPE_UNARY_OP(cosh);
STEPPE_UNARY_OP(asinh);
STEPPE_UNARY_OP(acosh);
STEPPE_UNARY_OP(atanh);
STEPPE_UNARY_OP(exp2);
STEPPE_UNARY_OP(frac);
STEPPE_UNARY_OP(deg2rad);
STEPPE_UNARY_OP(rad2deg);
#undef STEPPE_UNARY_OP

#define STEPPE_BINARY_OP(name)                                           \
  Tensor name(const TensorOrScalar& input, const TensorOrScalar& other); \
  Tensor name##_(const Tensor& input, const TensorOrScalar& other)

STEPPE_BINARY_OP(atan2);
STEPPE_BINARY_OP(hypot);
STEPPE_BINARY_OP(copysign);
STEPPE_BINARY_OP(fmod);
STEPPE_BINARY_OP(bitwise_left_shift);
STEPPE_BINARY_OP(bitwise_right_shift);
#undef STEPPE_BINARY_OP

Tensor logaddexp(const TensorOrScalar& input, const TensorOrScalar& other);
// maximum and minimum, but a NaN loses to a number.
Tensor fmax(const Tensor& input, const Tensor& other);
Tensor fmin(const Tensor& input, const Tensor& other);

// log(x / (1 - x)), with x first brought into [eps, 1 - eps].
Tensor logit(const Tensor& input, std::optional<double> eps = {});
Tensor logit_(const Tensor& input, std::optional<double> eps = {});

// input + weight * (end - input).
Tensor lerp(const Tensor& input, const Tensor& end, const TensorOrScalar& weight);
Tensor lerp_(const Tensor& input, const Tensor& end, const TensorOrScalar& weight);

// input + value * tensor1 * tensor2, and input + value * tensor1 / tensor2.
Tensor addcmul(const Tensor& input, const Tensor& tensor1, const Tensor& tensor2, Scalar value = 1);
Tensor addcmul_(const Tensor& input, const Tensor& tensor1, const Tensor& tensor2,
                Scalar value = 1);
Tensor addcdiv(const Tensor& input, const Tensor& tensor1, const Tensor& tensor2, Scalar value = 1);
Tensor addcdiv_(const Tensor& input, const Tensor& tensor1, const Tensor& tensor2,
                Scalar value = 1);

// The replacements default to zero and to the dtype's extremes.
Tensor nan_to_num(const Tensor& input, std::optional<double> nan = {},
                  std::optional<double> posinf = {}, std::optional<double> neginf = {});
Tensor nan_to_num_(const Tensor& input, std::optional<double> nan = {},
                   std::optional<double> posinf = {}, std::optional<double> neginf = {});

// These give bool tensors.
Tensor signbit(const Tensor& input);
Tensor isposinf(const Tensor& input);
Tensor isneginf(const Tensor& input);

}  // namespace steppe

#pragma once

#include <cstdint>
#include <optional>

#include "steppe/core/tensor.h"

// Elementwise ops broadcast and promote as PyTorch's do. A name that ends in an underscore writes
// to its first argument and returns it.
namespace steppe {

// An argument that takes a tensor or a number. It borrows the tensor, so do not keep one.
class TensorOrScalar {
 public:
  TensorOrScalar() = default;  // absent
  TensorOrScalar(const Tensor& tensor) : borrowed_(&tensor) {}
  TensorOrScalar(Scalar value);
  template <class T>
  requires std::is_arithmetic_v<T> TensorOrScalar(T value) : TensorOrScalar(Scalar(value)) {}

  const Tensor& tensor() const { return borrowed_ ? *borrowed_ : number_; }

 private:
  const Tensor* borrowed_ = nullptr;
  Tensor number_;
};

// ---- unary.cpp

Tensor neg(const Tensor& input);
Tensor neg_(const Tensor& input);
Tensor abs(const Tensor& input);
Tensor abs_(const Tensor& input);
Tensor sign(const Tensor& input);
Tensor sign_(const Tensor& input);
Tensor square(const Tensor& input);
Tensor square_(const Tensor& input);
Tensor relu(const Tensor& input);
Tensor relu_(const Tensor& input);
Tensor reciprocal(const Tensor& input);
Tensor reciprocal_(const Tensor& input);
Tensor sqrt(const Tensor& input);
Tensor sqrt_(const Tensor& input);
Tensor rsqrt(const Tensor& input);
Tensor rsqrt_(const Tensor& input);
Tensor exp(const Tensor& input);
Tensor exp_(const Tensor& input);
Tensor exp2(const Tensor& input);
Tensor exp2_(const Tensor& input);
Tensor expm1(const Tensor& input);
Tensor expm1_(const Tensor& input);
Tensor log(const Tensor& input);
Tensor log_(const Tensor& input);
Tensor log1p(const Tensor& input);
Tensor log1p_(const Tensor& input);
Tensor log2(const Tensor& input);
Tensor log2_(const Tensor& input);
Tensor log10(const Tensor& input);
Tensor log10_(const Tensor& input);
Tensor sigmoid(const Tensor& input);
Tensor sigmoid_(const Tensor& input);
Tensor erf(const Tensor& input);
Tensor erf_(const Tensor& input);
Tensor floor(const Tensor& input);
Tensor floor_(const Tensor& input);
Tensor ceil(const Tensor& input);
Tensor ceil_(const Tensor& input);
Tensor round(const Tensor& input);
Tensor round_(const Tensor& input);
Tensor trunc(const Tensor& input);
Tensor trunc_(const Tensor& input);
Tensor frac(const Tensor& input);
Tensor frac_(const Tensor& input);

// log(x / (1 - x)), with x first brought into [eps, 1 - eps].
Tensor logit(const Tensor& input, std::optional<double> eps = {});
Tensor logit_(const Tensor& input, std::optional<double> eps = {});

// ---- trigonometry.cpp

Tensor sin(const Tensor& input);
Tensor sin_(const Tensor& input);
Tensor cos(const Tensor& input);
Tensor cos_(const Tensor& input);
Tensor tan(const Tensor& input);
Tensor tan_(const Tensor& input);
Tensor asin(const Tensor& input);
Tensor asin_(const Tensor& input);
Tensor acos(const Tensor& input);
Tensor acos_(const Tensor& input);
Tensor atan(const Tensor& input);
Tensor atan_(const Tensor& input);
Tensor sinh(const Tensor& input);
Tensor sinh_(const Tensor& input);
Tensor cosh(const Tensor& input);
Tensor cosh_(const Tensor& input);
Tensor tanh(const Tensor& input);
Tensor tanh_(const Tensor& input);
Tensor asinh(const Tensor& input);
Tensor asinh_(const Tensor& input);
Tensor acosh(const Tensor& input);
Tensor acosh_(const Tensor& input);
Tensor atanh(const Tensor& input);
Tensor atanh_(const Tensor& input);
Tensor deg2rad(const Tensor& input);
Tensor deg2rad_(const Tensor& input);
Tensor rad2deg(const Tensor& input);
Tensor rad2deg_(const Tensor& input);
Tensor atan2(const TensorOrScalar& input, const TensorOrScalar& other);
Tensor atan2_(const Tensor& input, const TensorOrScalar& other);
Tensor hypot(const TensorOrScalar& input, const TensorOrScalar& other);
Tensor hypot_(const Tensor& input, const TensorOrScalar& other);

// ---- arithmetic.cpp

Tensor add(const TensorOrScalar& input, const TensorOrScalar& other);
Tensor add_(const Tensor& input, const TensorOrScalar& other);
Tensor sub(const TensorOrScalar& input, const TensorOrScalar& other);
Tensor sub_(const Tensor& input, const TensorOrScalar& other);
Tensor mul(const TensorOrScalar& input, const TensorOrScalar& other);
Tensor mul_(const Tensor& input, const TensorOrScalar& other);
Tensor div(const TensorOrScalar& input, const TensorOrScalar& other);
Tensor div_(const Tensor& input, const TensorOrScalar& other);
Tensor floor_divide(const TensorOrScalar& input, const TensorOrScalar& other);
Tensor floor_divide_(const Tensor& input, const TensorOrScalar& other);
Tensor trunc_divide(const TensorOrScalar& input, const TensorOrScalar& other);
Tensor trunc_divide_(const Tensor& input, const TensorOrScalar& other);
Tensor remainder(const TensorOrScalar& input, const TensorOrScalar& other);
Tensor remainder_(const Tensor& input, const TensorOrScalar& other);
Tensor fmod(const TensorOrScalar& input, const TensorOrScalar& other);
Tensor fmod_(const Tensor& input, const TensorOrScalar& other);
Tensor pow(const TensorOrScalar& input, const TensorOrScalar& other);
Tensor pow_(const Tensor& input, const TensorOrScalar& other);
Tensor copysign(const TensorOrScalar& input, const TensorOrScalar& other);
Tensor copysign_(const Tensor& input, const TensorOrScalar& other);
Tensor logaddexp(const TensorOrScalar& input, const TensorOrScalar& other);

// input + alpha * other, and input - alpha * other.
Tensor add(const TensorOrScalar& input, const TensorOrScalar& other, Scalar alpha);
Tensor add_(const Tensor& input, const TensorOrScalar& other, Scalar alpha);
Tensor sub(const TensorOrScalar& input, const TensorOrScalar& other, Scalar alpha);
Tensor sub_(const Tensor& input, const TensorOrScalar& other, Scalar alpha);

// ---- ternary.cpp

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

// ---- clamp.cpp

Tensor maximum(const TensorOrScalar& input, const TensorOrScalar& other);
Tensor minimum(const TensorOrScalar& input, const TensorOrScalar& other);
// maximum and minimum, but a NaN loses to a number.
Tensor fmax(const Tensor& input, const Tensor& other);
Tensor fmin(const Tensor& input, const Tensor& other);

// Either bound may be `{}`.
Tensor clamp(const Tensor& input, const TensorOrScalar& min, const TensorOrScalar& max = {});
Tensor clamp_(const Tensor& input, const TensorOrScalar& min, const TensorOrScalar& max = {});
// The replacements default to zero and to the dtype's extremes.
Tensor nan_to_num(const Tensor& input, std::optional<double> nan = {},
                  std::optional<double> posinf = {}, std::optional<double> neginf = {});
Tensor nan_to_num_(const Tensor& input, std::optional<double> nan = {},
                   std::optional<double> posinf = {}, std::optional<double> neginf = {});

// ---- logic.cpp

Tensor bitwise_not(const Tensor& input);
Tensor bitwise_not_(const Tensor& input);
Tensor bitwise_and(const TensorOrScalar& input, const TensorOrScalar& other);
Tensor bitwise_and_(const Tensor& input, const TensorOrScalar& other);
Tensor bitwise_or(const TensorOrScalar& input, const TensorOrScalar& other);
Tensor bitwise_or_(const Tensor& input, const TensorOrScalar& other);
Tensor bitwise_xor(const TensorOrScalar& input, const TensorOrScalar& other);
Tensor bitwise_xor_(const Tensor& input, const TensorOrScalar& other);
Tensor bitwise_left_shift(const TensorOrScalar& input, const TensorOrScalar& other);
Tensor bitwise_left_shift_(const Tensor& input, const TensorOrScalar& other);
Tensor bitwise_right_shift(const TensorOrScalar& input, const TensorOrScalar& other);
Tensor bitwise_right_shift_(const Tensor& input, const TensorOrScalar& other);

Tensor where(const Tensor& condition, const TensorOrScalar& input, const TensorOrScalar& other);
Tensor masked_fill(const Tensor& input, const Tensor& mask, const TensorOrScalar& value);
Tensor masked_fill_(const Tensor& input, const Tensor& mask, const TensorOrScalar& value);

// These give bool tensors.
Tensor eq(const TensorOrScalar& input, const TensorOrScalar& other);
Tensor ne(const TensorOrScalar& input, const TensorOrScalar& other);
Tensor lt(const TensorOrScalar& input, const TensorOrScalar& other);
Tensor le(const TensorOrScalar& input, const TensorOrScalar& other);
Tensor gt(const TensorOrScalar& input, const TensorOrScalar& other);
Tensor ge(const TensorOrScalar& input, const TensorOrScalar& other);
Tensor logical_not(const Tensor& input);
Tensor logical_and(const Tensor& input, const Tensor& other);
Tensor logical_or(const Tensor& input, const Tensor& other);
Tensor logical_xor(const Tensor& input, const Tensor& other);
Tensor isnan(const Tensor& input);
Tensor isinf(const Tensor& input);
Tensor isfinite(const Tensor& input);
Tensor signbit(const Tensor& input);
Tensor isposinf(const Tensor& input);
Tensor isneginf(const Tensor& input);
Tensor isclose(const Tensor& input, const Tensor& other, double rtol = 1e-5, double atol = 1e-8,
               bool equal_nan = false);

// ---- Promotion and operators

DType result_type(const TensorOrScalar& input, const TensorOrScalar& other);

#define STEPPE_OPERATOR(symbol, name)                                                    \
  inline Tensor operator symbol(const Tensor& a, const Tensor& b) { return name(a, b); } \
  inline Tensor operator symbol(const Tensor& a, Scalar b) { return name(a, b); }        \
  inline Tensor operator symbol(Scalar a, const Tensor& b) { return name(a, b); }

STEPPE_OPERATOR(+, add)
STEPPE_OPERATOR(-, sub)
STEPPE_OPERATOR(*, mul)
STEPPE_OPERATOR(/, div)
STEPPE_OPERATOR(&, bitwise_and)
STEPPE_OPERATOR(|, bitwise_or)
STEPPE_OPERATOR(^, bitwise_xor)
STEPPE_OPERATOR(==, eq)
STEPPE_OPERATOR(!=, ne)
STEPPE_OPERATOR(<, lt)
STEPPE_OPERATOR(<=, le)
STEPPE_OPERATOR(>, gt)
STEPPE_OPERATOR(>=, ge)
#undef STEPPE_OPERATOR

inline Tensor operator-(const Tensor& a) { return neg(a); }
inline Tensor operator~(const Tensor& a) { return bitwise_not(a); }
inline Tensor operator+=(const Tensor& a, const TensorOrScalar& b) { return add_(a, b); }
inline Tensor operator-=(const Tensor& a, const TensorOrScalar& b) { return sub_(a, b); }
inline Tensor operator*=(const Tensor& a, const TensorOrScalar& b) { return mul_(a, b); }
inline Tensor operator/=(const Tensor& a, const TensorOrScalar& b) { return div_(a, b); }

}  // namespace steppe

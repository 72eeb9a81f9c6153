#pragma once

#include <cstdint>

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

#define STEPPE_UNARY_OP(name)       \
  Tensor name(const Tensor& input); \
  Tensor name##_(const Tensor& input)

STEPPE_UNARY_OP(neg);
STEPPE_UNARY_OP(abs);
STEPPE_UNARY_OP(sign);
STEPPE_UNARY_OP(square);
STEPPE_UNARY_OP(relu);
STEPPE_UNARY_OP(reciprocal);
STEPPE_UNARY_OP(sqrt);
STEPPE_UNARY_OP(rsqrt);
STEPPE_UNARY_OP(exp);
STEPPE_UNARY_OP(expm1);
STEPPE_UNARY_OP(log);
STEPPE_UNARY_OP(log1p);
STEPPE_UNARY_OP(log2);
STEPPE_UNARY_OP(log10);
STEPPE_UNARY_OP(sin);
STEPPE_UNARY_OP(cos);
STEPPE_UNARY_OP(tanh);
STEPPE_UNARY_OP(sigmoid);
STEPPE_UNARY_OP(erf);
STEPPE_UNARY_OP(floor);
STEPPE_UNARY_OP(ceil);
STEPPE_UNARY_OP(round);
STEPPE_UNARY_OP(trunc);
STEPPE_UNARY_OP(bitwise_not);
#undef STEPPE_UNARY_OP

#define STEPPE_BINARY_OP(name)                                           \
  Tensor name(const TensorOrScalar& input, const TensorOrScalar& other); \
  Tensor name##_(const Tensor& input, const TensorOrScalar& other)

STEPPE_BINARY_OP(add);
STEPPE_BINARY_OP(sub);
STEPPE_BINARY_OP(mul);
STEPPE_BINARY_OP(div);
STEPPE_BINARY_OP(floor_divide);
STEPPE_BINARY_OP(trunc_divide);
STEPPE_BINARY_OP(remainder);
STEPPE_BINARY_OP(pow);
STEPPE_BINARY_OP(bitwise_and);
STEPPE_BINARY_OP(bitwise_or);
STEPPE_BINARY_OP(bitwise_xor);
#undef STEPPE_BINARY_OP

// input + alpha * other, and input - alpha * other.
Tensor add(const TensorOrScalar& input, const TensorOrScalar& other, Scalar alpha);
Tensor add_(const Tensor& input, const TensorOrScalar& other, Scalar alpha);
Tensor sub(const TensorOrScalar& input, const TensorOrScalar& other, Scalar alpha);
Tensor sub_(const Tensor& input, const TensorOrScalar& other, Scalar alpha);

Tensor maximum(const TensorOrScalar& input, const TensorOrScalar& other);
Tensor minimum(const TensorOrScalar& input, const TensorOrScalar& other);
// Either bound may be `{}`.
Tensor clamp(const Tensor& input, const TensorOrScalar& min, const TensorOrScalar& max = {});
Tensor clamp_(const Tensor& input, const TensorOrScalar& min, const TensorOrScalar& max = {});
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
Tensor isclose(const Tensor& input, const Tensor& other, double rtol = 1e-5, double atol = 1e-8,
               bool equal_nan = false);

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

#pragma once

#include <cmath>
#include <type_traits>

#include "steppe/backend/cuda/kernels/device.h"

// The value type that backend/math's formulas are written over: here, one number a thread.
namespace steppe::detail::gpu::number {

template <class T>
struct Number {
  using Element = T;
  static constexpr bool kFloating = std::is_floating_point_v<T>;
  // Integers wrap around.
  using Ring = std::conditional_t<kFloating, T, std::uint64_t>;

  Number() = default;
  template <class From>
  STEPPE_DEVICE explicit Number(From from) : value(static_cast<T>(from)) {}

  STEPPE_DEVICE Ring ring() const { return static_cast<Ring>(value); }

  T value;
};

#define STEPPE_ARITHMETIC(symbol)                                     \
  template <class T>                                                  \
  STEPPE_DEVICE Number<T> operator symbol(Number<T> a, Number<T> b) { \
    return Number<T>(a.ring() symbol b.ring());                       \
  }
STEPPE_ARITHMETIC(+)
STEPPE_ARITHMETIC(-)
STEPPE_ARITHMETIC(*)
STEPPE_ARITHMETIC(/)
STEPPE_ARITHMETIC(&)
STEPPE_ARITHMETIC(|)
STEPPE_ARITHMETIC(^)
#undef STEPPE_ARITHMETIC

#define STEPPE_COMPARISON(symbol)                                \
  template <class T>                                             \
  STEPPE_DEVICE bool operator symbol(Number<T> a, Number<T> b) { \
    return a.value symbol b.value;                               \
  }
STEPPE_COMPARISON(==)
STEPPE_COMPARISON(<)
STEPPE_COMPARISON(<=)
STEPPE_COMPARISON(>)
STEPPE_COMPARISON(>=)
#undef STEPPE_COMPARISON

// A formula is unrolled over a thread's values, so functions with long slow paths are called.
#define STEPPE_CALLED __device__ __attribute__((noinline))

#define STEPPE_FUNCTION(linkage, name)    \
  template <class T>                      \
  linkage Number<T> name(Number<T> x) {   \
    return Number<T>(std::name(x.value)); \
  }
STEPPE_FUNCTION(STEPPE_DEVICE, sqrt)
STEPPE_FUNCTION(STEPPE_DEVICE, exp)
STEPPE_FUNCTION(STEPPE_DEVICE, exp2)
STEPPE_FUNCTION(STEPPE_DEVICE, expm1)
STEPPE_FUNCTION(STEPPE_DEVICE, log)
STEPPE_FUNCTION(STEPPE_DEVICE, log1p)
STEPPE_FUNCTION(STEPPE_DEVICE, log2)
STEPPE_FUNCTION(STEPPE_DEVICE, log10)
STEPPE_FUNCTION(STEPPE_CALLED, sin)
STEPPE_FUNCTION(STEPPE_CALLED, cos)
STEPPE_FUNCTION(STEPPE_CALLED, asin)
STEPPE_FUNCTION(STEPPE_CALLED, acos)
STEPPE_FUNCTION(STEPPE_DEVICE, tanh)
STEPPE_FUNCTION(STEPPE_DEVICE, erf)
STEPPE_FUNCTION(STEPPE_DEVICE, floor)
STEPPE_FUNCTION(STEPPE_DEVICE, ceil)
STEPPE_FUNCTION(STEPPE_DEVICE, rint)
STEPPE_FUNCTION(STEPPE_DEVICE, trunc)
#undef STEPPE_FUNCTION

template <class T>
STEPPE_DEVICE Number<T> tan(Number<T> x) {
  return sin(x) / cos(x);
}

// This replaces the formulas' own, whose 1 + erf cancels in the negative tail.
STEPPE_DEVICE Number<float> normal_cdf(Number<float> x) {
  return Number<float>(0.5F * std::erfc(x.value * -0.70710678F));
}

template <class T>
STEPPE_DEVICE Number<T> operator-(Number<T> x) {
  return Number<T>(-x.ring());
}

template <class T>
STEPPE_DEVICE Number<T> operator~(Number<T> x) {
  return Number<T>(~x.value);
}

template <class T>
STEPPE_DEVICE Number<T> select(bool condition, Number<T> a, Number<T> b) {
  return Number<T>(condition ? a.value : b.value);
}

template <class T>
STEPPE_DEVICE Number<T> abs(Number<T> x) {
  if constexpr (Number<T>::kFloating) {
    return Number<T>(std::fabs(x.value));
  } else {
    return select(x.value < 0, -x, x);
  }
}

template <class T>
STEPPE_DEVICE Number<T> fma(Number<T> a, Number<T> b, Number<T> c) {
  return Number<T>(std::fma(a.value, b.value, c.value));
}

template <class T>
STEPPE_DEVICE bool isinf(Number<T> x) {
  return std::fabs(x.value) == T(INFINITY);
}

template <class T>
STEPPE_DEVICE bool isfinite(Number<T> x) {
  return std::fabs(x.value) < T(INFINITY);
}

template <class T>
STEPPE_DEVICE Number<T> max_or_nan(Number<T> a, Number<T> b) {
  return select(a > b || a.value != a.value, a, b);
}

template <class T>
STEPPE_DEVICE Number<T> min_or_nan(Number<T> a, Number<T> b) {
  return select(a < b || a.value != a.value, a, b);
}

template <class T>
STEPPE_DEVICE Number<T> copysign(Number<T> magnitude, Number<T> sign) {
  return Number<T>(std::copysign(magnitude.value, sign.value));
}

template <class T>
STEPPE_CALLED Number<T> atan2(Number<T> y, Number<T> x) {
  return Number<T>(std::atan2(y.value, x.value));
}

template <class T>
STEPPE_DEVICE Number<T> shift_left(Number<T> x, Number<T> count) {
  return Number<T>(x.ring() << count.value);
}

template <class T>
STEPPE_DEVICE Number<T> shift_right(Number<T> x, Number<T> count) {
  return Number<T>(x.value >> count.value);
}

template <class T>
STEPPE_CALLED Number<T> quotient(Number<T> a, Number<T> b) {
  if (b.value == 0) return b;
  return b.value == -1 ? -a : Number<T>(a.value / b.value);
}

template <class T>
STEPPE_CALLED Number<T> fmod(Number<T> a, Number<T> b) {
  if constexpr (Number<T>::kFloating) {
    return Number<T>(std::fmod(a.value, b.value));
  } else {
    return Number<T>(b.value == 0 || b.value == -1 ? 0 : a.value % b.value);
  }
}

template <class T>
STEPPE_CALLED Number<T> pow(Number<T> base, Number<T> exponent) {
  if constexpr (Number<T>::kFloating) {
    return Number<T>(std::pow(base.value, exponent.value));
  } else {
    if (exponent.value < 0 && base.value != 1 && base.value != -1) return Number<T>(0);
    Number<T> power(1);
    for (auto bits = exponent.ring(); bits != 0; bits >>= 1, base = base * base) {
      if (bits & 1) power = power * base;
    }
    return power;
  }
}

#undef STEPPE_CALLED

}  // namespace steppe::detail::gpu::number

namespace steppe::detail::gpu {
using number::Number;
}  // namespace steppe::detail::gpu

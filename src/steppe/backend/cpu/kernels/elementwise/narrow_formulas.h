#pragma once

#include "steppe/backend/cpu/kernels/simd/vec.h"
#include "steppe/backend/math/formulas.h"

// The formulas that run on narrow integers as they are, wrapping around, and not widened to int64.
namespace steppe::detail::cpu::STEPPE_SIMD {

constexpr bool wraps_around(Formula formula) {
  using enum Formula;
  for (const Formula each : {neg, abs, sign, square, relu, relu6, threshold, add, sub, mul,
                             add_scaled, clamp, left_shift, right_shift}) {
    if (formula == each) return true;
  }
  return false;
}

template <class T>
concept NarrowInteger = std::is_integral_v<T> && sizeof(T) < 8;

// x86 has no product of bytes, so the even and the odd ones go through 16 bits.
template <class T>
HWY_INLINE Vec<T> narrow_product(Vec<T> a, Vec<T> b) {
  if constexpr (sizeof(T) == 1) {
    const Vec<std::uint16_t> x = a.template as<std::uint16_t>(), y = b.template as<std::uint16_t>();
    return ((x * y & 0xFF) | shift_right<8>(x) * (y & 0xFF00)).template as<T>();
  } else {
    return a * b;
  }
}

// Below 32 bits AVX2 has no shift by each lane's own count, so this takes a step for each of its
// bits. It ignores the bits of the count from 2 * kStep on.
template <bool kLeft, class T, int kStep = 4 * sizeof(T)>
HWY_INLINE Vec<T> shift_lanes(Vec<T> x, Vec<T> count) {
  if constexpr (sizeof(T) == 4) {
    return kLeft ? hn::Shl(x.raw, (count & 31).raw) : hn::Shr(x.raw, (count & 31).raw);
  } else if constexpr (kStep == 0) {
    return x;
  } else {
    const Vec<T> moved = kLeft ? shift_left<kStep>(x) : shift_right<kStep>(x);
    return shift_lanes<kLeft, T, kStep / 2>(select((count & kStep) == 0, x, moved), count);
  }
}

template <bool kLeft, class T>
HWY_INLINE Vec<T> narrow_shift(Vec<T> x, Vec<T> count) {
  constexpr int kMost = 8 * sizeof(T) - 1;
  const Vec<T> emptied = kLeft || std::is_unsigned_v<T> ? Vec<T>(0) : shift_right<kMost>(x);
  return select((count | kMost) == kMost, shift_lanes<kLeft>(x, count), emptied);
}

template <class T>
HWY_INLINE Vec<T> narrow_abs(Vec<T> x) {
  if constexpr (std::is_signed_v<T>) return abs(x);
  return x;
}

// The body of a formula for lanes of T.
template <Formula formula, class T>
struct BodyFor : math::Body<formula> {};

#define STEPPE_NARROW_FORMULA(name, result, ...)              \
  template <NarrowInteger T>                                  \
  struct BodyFor<Formula::name, T> {                          \
    using V = Vec<T>;                                         \
    static HWY_INLINE V apply(__VA_ARGS__) { return result; } \
  };
STEPPE_NARROW_FORMULA(abs, narrow_abs(x), V x)
STEPPE_NARROW_FORMULA(square, narrow_product(x, x), V x)
STEPPE_NARROW_FORMULA(mul, narrow_product(a, b), V a, V b)
STEPPE_NARROW_FORMULA(add_scaled, a + narrow_product(b, alpha), V a, V b, V alpha)
STEPPE_NARROW_FORMULA(left_shift, narrow_shift<true>(a, count), V a, V count)
STEPPE_NARROW_FORMULA(right_shift, narrow_shift<false>(a, count), V a, V count)
#undef STEPPE_NARROW_FORMULA

}  // namespace steppe::detail::cpu::STEPPE_SIMD

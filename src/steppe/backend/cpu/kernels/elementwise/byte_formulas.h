#pragma once

#include "steppe/backend/cpu/kernels/simd/vec.h"
#include "steppe/backend/math/formulas.h"

// The formulas that run on uint8 as it is, wrapping around, and not widened to eight times its
// size.
namespace steppe::detail::cpu::STEPPE_SIMD {

constexpr bool runs_on_uint8(Formula formula) {
  using enum Formula;
  for (const Formula each : {neg, abs, sign, square, relu, relu6, threshold, add, sub, mul,
                             add_scaled, clamp, left_shift, right_shift}) {
    if (formula == each) return true;
  }
  return false;
}

using Bytes = Vec<std::uint8_t>;

// x86 has no product of bytes, so the even and the odd ones go through 16 bits.
HWY_INLINE Bytes byte_product(Bytes a, Bytes b) {
  const Vec<std::uint16_t> x = a.as<std::uint16_t>(), y = b.as<std::uint16_t>();
  return ((x * y & 0xFF) | shift_right<8>(x) * (y & 0xFF00)).as<std::uint8_t>();
}

// Nor has it a shift by each byte's own count, so this takes a step for each bit of the count.
template <bool kLeft, int kBits = 4>
HWY_INLINE Bytes byte_shift(Bytes x, Bytes count) {
  if constexpr (kBits == 0) {
    return select((count & 0xF8) == 0, x, 0);
  } else {
    const Bytes moved = kLeft ? shift_left<kBits>(x) : shift_right<kBits>(x);
    return byte_shift<kLeft, kBits / 2>(select((count & kBits) == 0, x, moved), count);
  }
}

// The body of a formula for lanes of T.
template <Formula formula, class T>
struct BodyFor : math::Body<formula> {};

#define STEPPE_BYTE_FORMULA(name, result, ...)                    \
  template <>                                                     \
  struct BodyFor<Formula::name, std::uint8_t> {                   \
    static HWY_INLINE Bytes apply(__VA_ARGS__) { return result; } \
  };
STEPPE_BYTE_FORMULA(abs, x, Bytes x)
STEPPE_BYTE_FORMULA(square, byte_product(x, x), Bytes x)
STEPPE_BYTE_FORMULA(mul, byte_product(a, b), Bytes a, Bytes b)
STEPPE_BYTE_FORMULA(add_scaled, a + byte_product(b, alpha), Bytes a, Bytes b, Bytes alpha)
STEPPE_BYTE_FORMULA(left_shift, byte_shift<true>(a, count), Bytes a, Bytes count)
STEPPE_BYTE_FORMULA(right_shift, byte_shift<false>(a, count), Bytes a, Bytes count)
#undef STEPPE_BYTE_FORMULA

}  // namespace steppe::detail::cpu::STEPPE_SIMD

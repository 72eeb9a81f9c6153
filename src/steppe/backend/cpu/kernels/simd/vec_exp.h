#pragma once

#include <iterator>

#include "steppe/backend/cpu/kernels/simd/vec_float.h"

// AVX-512 multiplies by a power of two in one instruction, which also overflows as it should.
#define STEPPE_HAS_SCALEF (HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX3)

// The exponential and the functions made of it. None has a branch.
namespace steppe::detail::cpu::STEPPE_SIMD {

// The last argument whose exponential is finite, and one whose exponential rounds to zero.
template <class T>
inline constexpr T kExpHighest = per_type<T>(0x1.62e42ep6, 0x1.62e42fefa39efp9);
template <class T>
inline constexpr T kExpLowest = per_type<T>(-105, -746);

// x = n ln 2 + r, where |r| <= ln(2) / 2.
template <class T>
struct ExpArgument {
  HWY_INLINE explicit ExpArgument(Vec<T> x) {
    const Vec<T> rounded = fma(x, Tables<T>::kLog2OfE[0], kRounder<T>);
    n = rounded - kRounder<T>;
    exponent = shift_left<kFractionBits<T>>(bits_of(rounded));
    exact_part = fnma(n, Tables<T>::kLn2[0], x);
    r = fnma(n, Tables<T>::kLn2[1], exact_part);
  }

  HWY_INLINE Vec<T> exp_of_r() const {
    return fma(fma(polynomial(r, Tables<T>::kExp), r, 1), r, 1);
  }
  HWY_INLINE Vec<T> expm1_of_r() const { return fma(r * r, polynomial(r, Tables<T>::kExp), r); }

  // value * 2^n, which must be a normal number.
  HWY_INLINE Vec<T> scale_in_range(Vec<T> value) const {
    return from_bits(bits_of(value) + exponent);
  }

  // value * 2^n, which may underflow. A product that did would cost some CPUs over 100 cycles, so
  // subnormal results are rounded at a higher exponent and moved down as integers. Adding zero to
  // them applies the thread's flush mode.
  HWY_INLINE Vec<T> scale(Vec<T> value) const {
#if STEPPE_HAS_SCALEF
    const Mask<T> underflows = n < T(std::numeric_limits<T>::min_exponent);
    const Vec<T> power = select(underflows, n + per_type<T>(149, 1074), n);
    Vec<T> result, subnormal;
    if constexpr (sizeof(T) == 4) {
      result.raw.raw = _mm512_maskz_scalef_ps(0xFFFF, value.raw.raw, power.raw.raw);
      subnormal.raw.raw = _mm512_castsi512_ps(_mm512_maskz_cvtps_epi32(0xFFFF, result.raw.raw));
    } else {
      result.raw.raw = _mm512_maskz_scalef_pd(0xFF, value.raw.raw, power.raw.raw);
      subnormal.raw.raw = _mm512_castsi512_pd(_mm512_cvtpd_epi64(result.raw.raw));
    }
    return select(underflows, subnormal + 0, result);
#else
    using Signed = hwy::MakeSigned<T>;
    constexpr T kRaisedNormal = kSmallestNormal<T> * T(0x1p64);
    constexpr Bits<T> kRaise = Bits<T>{64} << kFractionBits<T>;
    const Vec<T> result = scale_in_range(value);
    const Vec<T> raised = from_bits(bits_of(result) + kRaise) + kRaisedNormal;
    const Vec<T> subnormal = from_bits(bits_of(raised) - bits_of(kRaisedNormal));
    const auto underflows = result.template as<Signed>() < Signed{bits_of(kSmallestNormal<T>)};
    return select(underflows.template as<T>(), subnormal + 0, result);
#endif
  }

  Vec<T> n, r;
  Vec<T> exact_part;      // r before the low part of ln 2 is taken off
  Vec<Bits<T>> exponent;  // n, in the place of a float's exponent
};

// Keeps a NaN on x86, where the second operand of a maximum wins.
template <class T>
HWY_INLINE Vec<T> bounded_exponent(Vec<T> x, VecOrNumber<T> lowest) {
  return hn::IfThenElseZero(square_cannot_underflow(x).raw, max_of_numbers(lowest, x).raw);
}

template <class T>
HWY_INLINE Vec<T> exp(Vec<T> x) {
  Vec<T> bounded = bounded_exponent(x, kExpLowest<T>);
  // A huge x leaves any r at all. A series of even degree is still positive there, and overflows.
  if constexpr (STEPPE_HAS_SCALEF && std::size(Tables<T>::kExp) % 2 == 0) {
    bounded = min_of_numbers(Vec<T>(kExpHighest<T> + 1), bounded);
  }
  const ExpArgument<T> argument(bounded);
  const Vec<T> result = argument.scale(argument.exp_of_r());
  return STEPPE_HAS_SCALEF ? result : select(x <= kExpHighest<T>, result, x + kInfinity<T>);
}

template <class T>
HWY_INLINE Vec<T> exp2(Vec<T> x) {
  const Vec<T> bounded = max_of_numbers(zero_if_tiny(x), per_type<T>(-151, -1076));
  const Vec<T> rounded = bounded + kRounder<T>;
  ExpArgument<T> argument(Vec<T>(0));
  argument.n = rounded - kRounder<T>;
  argument.exponent = shift_left<kFractionBits<T>>(bits_of(rounded));
  argument.r = (bounded - argument.n) * Tables<T>::kLn2[0];
  return select(x < per_type<T>(128, 1024), argument.scale(argument.exp_of_r()), x + kInfinity<T>);
}

template <class T>
HWY_INLINE Vec<T> expm1(Vec<T> x) {
  const ExpArgument<T> argument(bounded_exponent(x, -50));
  // By halves, since 2^n alone may overflow.
  const Vec<T> half_power = argument.scale_in_range(0.5);
  const Vec<T> half = fma(half_power, argument.expm1_of_r(), half_power - 0.5);
  const Vec<T> result = select(square_cannot_underflow(x), half + half, x);
  return select(x <= kExpHighest<T>, result, x + kInfinity<T>);
}

template <class T>
HWY_INLINE Vec<T> tanh(Vec<T> x) {
  const Mask<T> counts = square_cannot_underflow(x);
  const Vec<T> size = select(counts, select(abs(x) > 20, 20, abs(x)), 0);
  const ExpArgument<T> argument(size + size);
  const Vec<T> power = argument.scale_in_range(1), rest = argument.expm1_of_r();
  const Vec<T> ratio = fma(power, rest, power - 1) / fma(power, rest, power + 1);
  return select(counts, ratio | sign_bit(x), x);
}

template <class T>
HWY_INLINE Vec<T> erf(Vec<T> x) {
  const Vec<T> size = select(is_tiny(x), 0, abs(x));
  const Vec<T> near = fma(x, polynomial(size * size, Tables<T>::kErfNear), x);
  const Vec<T> beyond_one = min_of_numbers(size, per_type<T>(4, 6)) - 1;
  const ExpArgument<T> argument(polynomial(beyond_one, Tables<T>::kErfFar));
  const Vec<T> far = 1 - argument.scale_in_range(argument.exp_of_r());
  return select(size >= 1, far | sign_bit(x), near);
}

// Beyond this, the tail of the normal distribution is far below a rounding of 1.
inline constexpr float kNormalTailEnd = 6;

// |x|, but neither beyond that nor so small that its square could underflow.
HWY_INLINE Vec<float> bounded_size(Vec<float> x) {
  return min_of_numbers(max_of_numbers(abs(x), 0x1p-40F), kNormalTailEnd);
}

// These replace the formulas' own, which go through erf. Their series does not wait for the
// exponential, and GELU's gradient needs only one of those. A NaN may give any number.
HWY_INLINE Vec<float> normal_cdf(Vec<float> x, Vec<float> bell) {
  const Vec<float> size = bounded_size(x);
  const Vec<float> ratio = fma(horner<0, 1>(size, Tables<float>::kNormalTail), size, 0.5F);
  const Vec<float> tail = select(size < kNormalTailEnd, bell, 0) * ratio;
  return select(x < 0, tail, 1 - tail);
}

HWY_INLINE Vec<float> normal_cdf(Vec<float> x) {
  const Vec<float> size = bounded_size(x);
  const ExpArgument<float> argument(size * (size * -0.5F));
  return normal_cdf(x, argument.scale_in_range(argument.exp_of_r()));
}

}  // namespace steppe::detail::cpu::STEPPE_SIMD

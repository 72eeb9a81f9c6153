#pragma once

#include <cstddef>

#include "steppe/backend/cpu/kernels/simd/vec.h"
#include "steppe/backend/cpu/kernels/simd/vec_tables.h"
#include "steppe/backend/math/value.h"

// What the vector maths is built from: the bits of floats, polynomials and error-free arithmetic.
namespace steppe::detail::cpu::STEPPE_SIMD {

using math::is_tiny, math::zero_if_tiny;

template <class T>
constexpr T per_type(double for_float, double for_double) {
  return static_cast<T>(sizeof(T) == 4 ? for_float : for_double);
}

template <class T>
using Bits = hwy::MakeUnsigned<T>;

template <class T>
constexpr Bits<T> bits_of(T x) {
  return __builtin_bit_cast(Bits<T>, x);
}
template <class T>
HWY_INLINE Vec<Bits<T>> bits_of(Vec<T> x) {
  return x.template as<Bits<T>>();
}
template <class U>
HWY_INLINE Vec<hwy::MakeFloat<U>> from_bits(Vec<U> bits) {
  return bits.template as<hwy::MakeFloat<U>>();
}

template <class T>
inline constexpr int kFractionBits = std::numeric_limits<T>::digits - 1;
template <class T>
inline constexpr Bits<T> kFractionMask = (Bits<T>{1} << kFractionBits<T>)-1;
template <class T>
inline constexpr T kSmallestNormal = std::numeric_limits<T>::min();

// Floats from here on are whole numbers.
template <class T>
inline constexpr T kWholeFrom = per_type<T>(0x1p23, 0x1p52);

// Adding this rounds a small number to a whole one, and leaves that in the lowest bits of the sum.
template <class T>
inline constexpr T kRounder = T(1.5) * kWholeFrom<T>;

template <class T>
HWY_INLINE Vec<T> sign_bit(Vec<T> x) {
  return x & T(-0.0);
}

// Whether bit `kBit` of each lane is set.
template <int kBit, class T>
HWY_INLINE Mask<T> has_bit(Vec<T> x) {
  const Vec<Bits<T>> bit = Bits<T>{1} << kBit;
  return Mask<Bits<T>>{hn::TestBit(bits_of(x).raw, bit.raw)}.template as<T>();
}

// Whether the size of a float is at least 2^-63, or that of a double 2^-511, or it is a NaN. The
// two highest bits of the exponent tell, in one instruction fewer than a comparison of sizes.
template <class T>
HWY_INLINE Mask<T> square_cannot_underflow(Vec<T> x) {
  const Vec<Bits<T>> highest = Bits<T>{3} << (8 * sizeof(T) - 3);
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX3
  // TestBit asks for a single bit, but here it is a test for any of them.
  return Mask<Bits<T>>{hn::TestBit(bits_of(x).raw, highest.raw)}.template as<T>();
#else
  using Signed = hwy::MakeSigned<T>;
  return ((bits_of(x) & highest).template as<Signed>() > 0).template as<T>();
#endif
}

// Horner's rule over every `kStride`th term from `kFirst`.
template <std::size_t kFirst, std::size_t kStride, class T, std::size_t kCount>
HWY_INLINE Vec<T> horner(Vec<T> x, const T (&terms)[kCount]) {
  if constexpr (kFirst + kStride >= kCount) {
    return terms[kFirst];
  } else {
    return fma(horner<kFirst + kStride, kStride>(x, terms), x, terms[kFirst]);
  }
}

// A long polynomial runs as two chains, since one would leave the multipliers waiting.
template <class T, std::size_t kCount>
HWY_INLINE Vec<T> polynomial(Vec<T> x, const T (&terms)[kCount]) {
  if constexpr (kCount < 8) {
    return horner<0, 1>(x, terms);
  } else {
    const Vec<T> square = x * x;
    return fma(fma(horner<2, 2>(square, terms), x, horner<1, 2>(square, terms)), x, terms[0]);
  }
}

// high + low, which holds about twice the digits of T.
template <class T>
struct Wide {
  Vec<T> high, low;
};

template <class T>
HWY_INLINE Wide<T> exact_product(Vec<T> a, VecOrNumber<T> b) {
  const Vec<T> high = a * b;
  return {high, hn::MulSub(a.raw, b.raw, high.raw)};
}

template <class T>
HWY_INLINE Wide<T> exact_sum(Vec<T> a, Vec<T> b) {
  const Vec<T> high = a + b, from_b = high - a;
  return {high, (a - (high - from_b)) + (b - from_b)};
}

// Cheaper, if `large` is a multiple of the last digit of `small`, as it is when it is larger.
template <class T>
HWY_INLINE Wide<T> exact_ordered_sum(VecOrNumber<T> large, Vec<T> small) {
  const Vec<T> high = large + small;
  return {high, (large - high) + small};
}

}  // namespace steppe::detail::cpu::STEPPE_SIMD

#pragma once

#include "steppe/backend/cpu/kernels/simd/vec_float.h"

// Logarithms. No lane's result depends on its neighbours.
namespace steppe::detail::cpu::STEPPE_SIMD {

// 2^k (1 + f), where 1 + f is within a factor of sqrt(2) of 1.
template <class T>
struct LogArgument {
  // For x * 2^-shift, where x is positive and normal.
  static HWY_INLINE LogArgument of_normal(Vec<T> x, Vec<T> shift = 0) {
    constexpr Bits<T> kLowest = bits_of(T(0.70710678118654752));
    constexpr T kBias = std::numeric_limits<T>::max_exponent - 1;
    const Vec<Bits<T>> moved = bits_of(x) + (bits_of(T(1)) - kLowest);
    const Vec<T> biased = from_bits(shift_right<kFractionBits<T>>(moved)) | kWholeFrom<T>;
    return {biased - (kWholeFrom<T> + kBias) - shift,
            from_bits((moved & kFractionMask<T>)+kLowest) - 1};
  }

  // A subnormal's bits are read as a whole number, which takes no slow subnormal arithmetic.
  static HWY_INLINE LogArgument of_positive(Vec<T> x) {
    const Mask<T> subnormal = x < kSmallestNormal<T>;
    return of_normal(select(subnormal, (x | kWholeFrom<T>)-kWholeFrom<T>, x),
                     select(subnormal, per_type<T>(149, 1074), 0));
  }

  HWY_INLINE Vec<T> log() const {
    const Vec<T> tail = fma(f * f, polynomial(f, Tables<T>::kLog), k * Tables<T>::kLn2[1]);
    return fma(k, Tables<T>::kLn2[0], f + tail);
  }

  // In the base where the logarithms of 2 and e are these sums. Powers of the base come out exact.
  HWY_INLINE Vec<T> log_in_base(const T (&of_two)[2], const T (&of_e)[2]) const {
    const Vec<T> small = fma(f, of_e[1], k * of_two[1]);
    const Vec<T> tail = fma(f * f * polynomial(f, Tables<T>::kLog), of_e[0], small);
    return fma(k, of_two[0], fma(f, of_e[0], tail));
  }

  // With about 11 bits to spare, from log(1 + f) = 2 atanh(s), where s = f / (2 + f).
  HWY_INLINE Wide<T> wide_log() const {
    const Wide<T> divisor = exact_ordered_sum<T>(2, f);
    const Vec<T> inverse = 1 / divisor.high, s = f * inverse;
    const Vec<T> s_low = fnma(s, divisor.low, fnma(s, divisor.high, f)) * inverse;

    const Wide<T> square = exact_product(s, s), cube = exact_product(square.high, s);
    const Wide<T> third = exact_product(cube.high, Tables<T>::kThird[0]);
    const Wide<T> head = exact_ordered_sum(s, third.high);
    Vec<T> low = fma(cube.high, Tables<T>::kThird[1], third.low) + head.low;
    low = fma(fma(square.low, s, cube.low), Tables<T>::kThird[0], low);
    low = low + fma(s_low, fma(square.high, square.high, square.high), s_low);
    low = fma(cube.high * square.high, polynomial(square.high, Tables<T>::kAtanh), low);

    const Wide<T> whole = exact_product(k, Tables<T>::kLn2[0]);
    const Wide<T> sum = exact_ordered_sum(whole.high, head.high + head.high);
    return exact_ordered_sum(sum.high,
                             fma(low, 2, fma(k, Tables<T>::kLn2[1], whole.low) + sum.low));
  }

  Vec<T> k, f;
};

// `result` where x is positive and finite, and elsewhere what any logarithm of x is.
template <class T>
HWY_INLINE Vec<T> with_log_limits(Vec<T> x, Vec<T> result) {
  return select(x > 0, select(x < kInfinity<T>, result, x), select(x == 0, -kInfinity<T>, kNaN<T>));
}

// Most vectors hold only positive normal numbers, and skip the care that the others need.
template <class T, class Logarithm>
HWY_INLINE Vec<T> log_by(Vec<T> x, Logarithm logarithm) {
  if (HWY_LIKELY(all((x >= kSmallestNormal<T>)&(x < kInfinity<T>)))) {
    return logarithm(LogArgument<T>::of_normal(x));
  }
  return with_log_limits(x, logarithm(LogArgument<T>::of_positive(x)));
}

template <class T>
HWY_INLINE Vec<T> log(Vec<T> x) {
  return log_by(
      x, [](LogArgument<T> argument) __attribute__((always_inline)) { return argument.log(); });
}

template <class T>
HWY_INLINE Vec<T> log2(Vec<T> x) {
  return log_by(
      x, [](LogArgument<T> argument) __attribute__((always_inline)) {
        return argument.log_in_base({1, 0}, Tables<T>::kLog2OfE);
      });
}

template <class T>
HWY_INLINE Vec<T> log10(Vec<T> x) {
  return log_by(
      x, [](LogArgument<T> argument) __attribute__((always_inline)) {
        return argument.log_in_base(Tables<T>::kLog10Of2, Tables<T>::kLog10OfE);
      });
}

template <class T>
HWY_INLINE Vec<T> log1p(Vec<T> x) {
  const Vec<T> sum = x + 1;
  LogArgument<T> argument = LogArgument<T>::of_normal(sum);
  // The sum lost digits of x, so f is made again as (x + 1) 2^-k - 1, with one rounding. A bound on
  // k keeps 2^-k normal; from there on the lost digits do not count.
  const Vec<T> minus_k = kRounder<T> - min_of_numbers(argument.k, 60);
  const Vec<T> power = from_bits(shift_left<kFractionBits<T>>(bits_of(minus_k)) + bits_of(T(1)));
  const Mask<T> counts = square_cannot_underflow(x);
  argument.f = select(argument.k < 60, fma(select(counts, x, 0), power, power - 1), argument.f);
  return select(counts, with_log_limits(sum, argument.log()), x);
}

}  // namespace steppe::detail::cpu::STEPPE_SIMD

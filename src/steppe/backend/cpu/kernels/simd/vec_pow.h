#pragma once

#include "steppe/backend/cpu/kernels/simd/vec_exp.h"
#include "steppe/backend/cpu/kernels/simd/vec_log.h"

namespace steppe::detail::cpu::STEPPE_SIMD {

// size^y for size >= 0. Only the last addition rounds by much, so an exact power comes out exact.
template <class T>
HWY_INLINE Vec<T> pow_of_size(Vec<T> size, Vec<T> y) {
  const Wide<T> logarithm = LogArgument<T>::of_positive(size).wide_log();
  const Wide<T> z = exact_product(with_log_limits(size, logarithm.high), y);
  const ExpArgument<T> argument(max_of_numbers(z.high, kExpLowest<T>));
  const Vec<T> r_low = fnma(argument.n, Tables<T>::kLn2[1], fma(logarithm.low, y, z.low));
  const Wide<T> r = exact_sum(argument.exact_part, r_low);
  const Wide<T> head = exact_ordered_sum<T>(1, r.high);
  const Vec<T> tail =
      fma(r.high * r.high, polynomial(r.high, Tables<T>::kExp), fma(r.low, head.high, head.low));
  const Vec<T> result = argument.scale(head.high + tail);
  // Just past the largest number, the scaled bits are those of an infinity or a NaN.
  const Mask<T> finite = (z.high < per_type<T>(89, 710)) & (result < kInfinity<T>);
  return select(z.high < kExpLowest<T>, 0, select(finite, result, kInfinity<T>));
}

template <class T>
HWY_INLINE Vec<T> pow(Vec<T> x, Vec<T> y) {
  // An exponent this large acts as an infinite one does: it is even, and saturates all but 1.
  const Vec<T> bounded = max_of_numbers(min_of_numbers(y, 0x1p70), -0x1p70);
  const Vec<T> half = bounded * 0.5;
  const Mask<T> whole = trunc(bounded) == bounded;
  const Vec<T> sign = select(whole & (trunc(half) != half), sign_bit(x), 0);
  const Mask<T> undefined = isnan(x) | isnan(y) | ((x < 0) & (x > -kInfinity<T>)&!whole);
  const Vec<T> result = select(undefined, kNaN<T>, pow_of_size(abs(x), bounded) | sign);
  return select((x == 1) | (y == 0), 1, result);
}

// By squaring, for as many bits as the largest exponent has.
HWY_INLINE Vec<int64_t> pow(Vec<int64_t> x, Vec<int64_t> y) {
  const Mask<int64_t> negative = y < 0;
  // Only 1 and -1 survive a negative power, and they need just its last bit.
  Vec<int64_t> result = select(negative & (abs(x) != 1), 0, 1);
  Vec<std::uint64_t> left = select(negative, y & 1, y).as<std::uint64_t>();
  for (; any(left != 0); left = shift_right<1>(left), x = x * x) {
    result = select(has_bit<0>(left).as<int64_t>(), result * x, result);
  }
  return result;
}

}  // namespace steppe::detail::cpu::STEPPE_SIMD

#pragma once

#include "steppe/backend/cpu/kernels/simd/vec_float.h"

// Exact remainders, and the integer division that no SIMD target has.
namespace steppe::detail::cpu::STEPPE_SIMD {

// Long division, with a digit almost as wide as T's. Most vectors need a single step.
template <class T>
HWY_INLINE Vec<T> fmod(Vec<T> a, Vec<T> b) {
  const Mask<T> defined = isfinite(a) & (abs(b) > 0);
  const Vec<T> divisor = select(defined, abs(b), 1);
  // The divisor's digits, at the exponent that leaves room for a digit of the quotient.
  const Vec<T> normal =
      select(divisor < kSmallestNormal<T>, (divisor | kWholeFrom<T>)-kWholeFrom<T>, divisor);
  const Vec<T> digits =
      from_bits((bits_of(normal) & kFractionMask<T>) | bits_of(2 / kWholeFrom<T>));

  Vec<T> rest = select(defined, abs(a), 0);
  do {
    const Vec<T> step = max_of_numbers(digits * (rest & kInfinity<T>), divisor);
    // The quotient may round up to a whole number, which the addition undoes.
    const Vec<T> next = fnma(trunc(rest / step), step, rest);
    rest = select(rest < divisor, rest, select(next < 0, next + step, next));
  } while (any(rest >= divisor));
  return select(defined, rest | sign_bit(a), kNaN<T>);
}

struct Division {
  Vec<int64_t> quotient, remainder;
};

// Truncates. A zero divisor gives zeros, and the lowest number over -1 wraps around.
HWY_INLINE Division divide(Vec<int64_t> a, Vec<int64_t> b) {
  using Whole = Vec<int64_t>;
  // These sizes reach 2^63, which reads as negative.
  const auto size_as_double = [](Whole size) {
    return abs(Vec<double>(hn::ConvertTo(Tag<double>(), size.raw)));
  };
  const Whole divisor = select(b == 0, 1, abs(b));
  Whole rest = select(b == 0, 0, abs(a)), times = 0;
  // Biased low, so that no estimate is too large. Two of them leave at most one divisor over.
  const Vec<double> inverse = (1 - 0x1p-50) / size_as_double(divisor);
  for (int pass = 0; pass < 2; ++pass) {
    const Whole estimate = hn::ConvertTo(Tag<int64_t>(), (size_as_double(rest) * inverse).raw);
    times = times + estimate;
    rest = rest - estimate * divisor;
  }
  const Mask<int64_t> once_more = (bits_of(rest) >= bits_of(divisor)).as<int64_t>();
  times = select(once_more, times + 1, times);
  rest = select(once_more, rest - divisor, rest);
  return {select((a ^ b) < 0, -times, times), select(a < 0, -rest, rest)};
}

HWY_INLINE Vec<int64_t> quotient(Vec<int64_t> a, Vec<int64_t> b) { return divide(a, b).quotient; }
HWY_INLINE Vec<int64_t> fmod(Vec<int64_t> a, Vec<int64_t> b) { return divide(a, b).remainder; }

// By a count from 0 to 63 in each lane.
HWY_INLINE Vec<int64_t> shift_left(Vec<int64_t> x, Vec<int64_t> count) {
  return hn::Shl(x.raw, count.raw);
}
HWY_INLINE Vec<int64_t> shift_right(Vec<int64_t> x, Vec<int64_t> count) {
  return hn::Shr(x.raw, count.raw);
}

}  // namespace steppe::detail::cpu::STEPPE_SIMD

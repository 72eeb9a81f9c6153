#pragma once

#include "steppe/backend/math/bessel.h"
#include "steppe/backend/math/formula_list.h"
#include "steppe/backend/math/special.h"

// The bodies of formulas.def, and what they share. V is the device's value type: a SIMD vector on
// the CPU, one number on a GPU. It provides, through argument-dependent lookup:
// - `V::kFloating`, and construction from a number, which fills every lane;
// - + - * and unary -, which wrap around for integers; / for floats; & | ^ ~ for integers;
// - comparisons, which give a mask with & | !, and `select(mask, a, b)`;
// - the primitives that are called. Those named as in <cmath> behave as there, over the whole
// range.
//   `max_or_nan` and `min_or_nan` keep a NaN from either side. For integers, `quotient` truncates,
//   `fmod` is its remainder, neither traps on any input, and `pow` to a negative power truncates.
//   `shift_left` and `shift_right` take a count from 0 to 63.

namespace steppe::detail::math {

template <class V, class Mask>
STEPPE_FORMULA_INLINE V truth(Mask mask) {
  return select(mask, V(1), V(0));
}

// Whether a truncated division that left `rest` rounded up and not down.
template <class V>
STEPPE_FORMULA_INLINE auto rounded_up(V rest, V divisor) {
  return ((rest < V(0)) & (divisor > V(0))) | ((rest > V(0)) & (divisor < V(0)));
}

// x^2, where only its sum with 1 counts.
template <class V>
STEPPE_FORMULA_INLINE V square_beside_one(V x) {
  return zero_if_tiny(x) * zero_if_tiny(x);
}

inline constexpr double kErfSlope = 1.12837916709551257390;

// log(1 + exp(-|x|)), by which a smooth maximum exceeds the true one.
template <class V>
STEPPE_FORMULA_INLINE V soft_excess(V x) {
  return log1p(exp(-abs(x)));
}

inline constexpr double kLogOf2 = 0.69314718055994530942;

inline constexpr double kSeluScale = 1.0507009873554804934;
inline constexpr double kSeluDepth = kSeluScale * 1.6732632423543772848;
inline constexpr double kRootOfHalf = 0.70710678118654752440;
inline constexpr double kNormalPeak = 0.39894228040143267794;
// The tanh form of GELU is x * sigmoid(kGeluLinear * x + kGeluCubic * x^3).
inline constexpr double kGeluLinear = 4 * kNormalPeak;
inline constexpr double kGeluCubic = kGeluLinear * 0.044715;

// Keeps a NaN.
template <class V>
STEPPE_FORMULA_INLINE V within(V x, V low, V high) {
  return select(x < low, low, select(x > high, high, x));
}

template <class V>
STEPPE_FORMULA_INLINE V normal_cdf(V x) {
  return V(0.5) + V(0.5) * erf(zero_if_tiny(x) * V(kRootOfHalf));
}

// The same for a caller that has bell = exp(-x^2 / 2), which a value type may put to use.
template <class V>
STEPPE_FORMULA_INLINE V normal_cdf(V x, V /*bell*/) {
  return normal_cdf(x);
}

// Bounds that keep the cross-entropy of a probability of 0 or 1, and its gradient, finite.
inline constexpr double kLeastLogProbability = -100;
inline constexpr double kLeastVariance = 1e-12F;

template <class V>
STEPPE_FORMULA_INLINE auto is_probability(V x) {
  return (x >= V(0)) & (x <= V(1));
}

// x * 2^n for a whole n, in three steps since 2^n itself may be out of range.
template <class V>
STEPPE_FORMULA_CALLED V times_power_of_two(V x, V n) {
  const V limit(kIsSingle<V> ? 300 : 2400), bounded = within(n, -limit, limit);
  const V third = trunc(bounded * V(0.3333)), factor = exp2(third);
  return x * factor * factor * exp2(bounded - third - third);
}

template <Formula formula>
struct Body;

#define STEPPE_FORMULA(name, arity, domain, underflow, cost, arguments, ...) \
  template <>                                                                \
  struct Body<Formula::name> {                                               \
    template <class V>                                                       \
    STEPPE_FORMULA_INLINE static V apply arguments __VA_ARGS__               \
  };
#include "steppe/backend/math/formulas.def"

}  // namespace steppe::detail::math

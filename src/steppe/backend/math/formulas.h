#pragma once

#include "steppe/backend/math/formula_list.h"
#include "steppe/backend/math/special.h"

// Each elementwise formula, once for all devices. V is the device's value type: a SIMD vector on
// the CPU, one number on a GPU. It provides, through argument-dependent lookup:
// - `V::kFloating`, and construction from a number, which fills every lane;
// - + - * and unary -, which wrap around for integers; / for floats; & | ^ ~ for integers;
// - comparisons, which give a mask with & | !, and `select(mask, a, b)`;
// - the primitives called below. Those named as in <cmath> behave as there, over the whole range.
//   `max_or_nan` and `min_or_nan` keep a NaN from either side. For integers, `quotient` truncates,
//   `fmod` is its remainder, neither traps on any input, and `pow` to a negative power truncates.
//   `shift_left` and `shift_right` take a count from 0 to 63.

namespace steppe::detail::math {

template <Formula formula>
struct Body;

#define STEPPE_FORMULA(name, ...)                      \
  template <>                                          \
  struct Body<Formula::name> {                         \
    template <class V>                                 \
    STEPPE_FORMULA_INLINE static V apply(__VA_ARGS__); \
  };                                                   \
  template <class V>                                   \
  STEPPE_FORMULA_INLINE V Body<Formula::name>::apply(__VA_ARGS__)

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

// clang-format off
STEPPE_FORMULA(neg, V x) { return -x; }
STEPPE_FORMULA(abs, V x) { return abs(x); }
STEPPE_FORMULA(sign, V x) { return truth<V>(x > V(0)) - truth<V>(x < V(0)); }
STEPPE_FORMULA(square, V x) { return x * x; }
STEPPE_FORMULA(relu, V x) { return select(x < V(0), V(0), x); }
STEPPE_FORMULA(reciprocal, V x) { return V(1) / x; }
STEPPE_FORMULA(sqrt, V x) { return sqrt(x); }
STEPPE_FORMULA(rsqrt, V x) { return V(1) / sqrt(x); }
STEPPE_FORMULA(exp, V x) { return exp(x); }
STEPPE_FORMULA(expm1, V x) { return expm1(x); }
STEPPE_FORMULA(log, V x) { return log(x); }
STEPPE_FORMULA(log1p, V x) { return log1p(x); }
STEPPE_FORMULA(log2, V x) { return log2(x); }
STEPPE_FORMULA(log10, V x) { return log10(x); }
STEPPE_FORMULA(sin, V x) { return sin(x); }
STEPPE_FORMULA(cos, V x) { return cos(x); }
STEPPE_FORMULA(tanh, V x) { return tanh(x); }
STEPPE_FORMULA(erf, V x) { return erf(x); }
STEPPE_FORMULA(erfc, V x) { return complementary_erf(x); }
STEPPE_FORMULA(erfinv, V x) { return inverse_erf(x); }
STEPPE_FORMULA(ndtri, V p) { return normal_quantile(p); }
STEPPE_FORMULA(lgamma, V x) { return log_gamma(x); }
STEPPE_FORMULA(digamma, V x) { return psi(x); }
STEPPE_FORMULA(trigamma, V x) { return psi_slope(x); }
STEPPE_FORMULA(lgamma_rest, V x) { return log_gamma_rest(x); }
STEPPE_FORMULA(digamma_rest, V x) { return psi_rest(x); }
STEPPE_FORMULA(trigamma_rest, V x) { return psi_slope_rest(x); }
STEPPE_FORMULA(floor, V x) { return floor(x); }
STEPPE_FORMULA(ceil, V x) { return ceil(x); }
STEPPE_FORMULA(round, V x) { return rint(x); }
STEPPE_FORMULA(trunc, V x) { return trunc(x); }
STEPPE_FORMULA(frac, V x) { return x - trunc(x); }
STEPPE_FORMULA(isinf, V x) { return truth<V>(isinf(x)); }
STEPPE_FORMULA(isfinite, V x) { return truth<V>(isfinite(x)); }
STEPPE_FORMULA(bitwise_not, V x) { return ~x; }

STEPPE_FORMULA(add, V a, V b) { return a + b; }
STEPPE_FORMULA(sub, V a, V b) { return a - b; }
STEPPE_FORMULA(mul, V a, V b) { return a * b; }
STEPPE_FORMULA(div, V a, V b) { return a / b; }
STEPPE_FORMULA(weighted_mul, V weight, V x) { return weighted(weight, x); }
STEPPE_FORMULA(weighted_div, V weight, V x) { return weighted_inverse(weight, x); }
STEPPE_FORMULA(pow, V a, V b) { return pow(a, b); }
STEPPE_FORMULA(polygamma, V x, V order) { return higher_psi(order, x); }
STEPPE_FORMULA(gammainc, V a, V x) { return incomplete_gamma(a, x, false); }
STEPPE_FORMULA(gammaincc, V a, V x) { return incomplete_gamma(a, x, true); }
STEPPE_FORMULA(xlogy, V x, V y) { return select((x == V(0)) & (y == y), V(0), x * log(y)); }
STEPPE_FORMULA(xlog1py, V x, V y) { return select((x == V(0)) & (y == y), V(0), x * log1p(y)); }
STEPPE_FORMULA(maximum, V a, V b) { return max_or_nan(a, b); }
STEPPE_FORMULA(minimum, V a, V b) { return min_or_nan(a, b); }
STEPPE_FORMULA(fmax, V a, V b) { return select(b == b, select(a >= b, a, b), a); }
STEPPE_FORMULA(fmin, V a, V b) { return select(b == b, select(a <= b, a, b), a); }
STEPPE_FORMULA(eq, V a, V b) { return truth<V>(a == b); }
STEPPE_FORMULA(ne, V a, V b) { return truth<V>(!(a == b)); }
STEPPE_FORMULA(lt, V a, V b) { return truth<V>(a < b); }
STEPPE_FORMULA(le, V a, V b) { return truth<V>(a <= b); }
STEPPE_FORMULA(gt, V a, V b) { return truth<V>(a > b); }
STEPPE_FORMULA(ge, V a, V b) { return truth<V>(a >= b); }
STEPPE_FORMULA(bitwise_and, V a, V b) { return a & b; }
STEPPE_FORMULA(bitwise_or, V a, V b) { return a | b; }
STEPPE_FORMULA(bitwise_xor, V a, V b) { return a ^ b; }
STEPPE_FORMULA(relu_backward, V grad, V y) { return select(y <= V(0), V(0), grad); }
STEPPE_FORMULA(tanh_backward, V grad, V y) { return grad * (V(1) - square_beside_one(y)); }
STEPPE_FORMULA(tan_backward, V grad, V y) { return grad * (V(1) + square_beside_one(y)); }
STEPPE_FORMULA(atan_backward, V grad, V x) { return grad / (V(1) + square_beside_one(x)); }
STEPPE_FORMULA(erf_backward, V grad, V x) { return grad * (V(kErfSlope) * exp(-square_beside_one(x))); }
STEPPE_FORMULA(sigmoid_backward, V grad, V y) { return grad * (V(1) - y) * y; }

STEPPE_FORMULA(add_scaled, V a, V b, V alpha) { return a + b * alpha; }
STEPPE_FORMULA(add_quotient, V a, V b, V divisor) { return a + b / divisor; }
STEPPE_FORMULA(where, V condition, V a, V b) { return select(condition == V(0), b, a); }
STEPPE_FORMULA(clamp, V x, V low, V high) { return min_or_nan(max_or_nan(x, low), high); }
// clang-format on

// exp(-|x|) cannot overflow, so the far negative tail keeps its precision.
template <class V>
STEPPE_FORMULA_INLINE V logistic(V x) {
  const V decay = exp(-abs(x));
  return select(x < V(0), decay, V(1)) / (V(1) + decay);
}

STEPPE_FORMULA(sigmoid, V x) { return logistic(x); }

// log(1 + exp(-|x|)), by which a smooth maximum exceeds the true one.
template <class V>
STEPPE_FORMULA_INLINE V soft_excess(V x) {
  return log1p(exp(-abs(x)));
}

// Inverse trigonometric and hyperbolic functions, and their kin.

inline constexpr double kLogOf2 = 0.69314718055994530942;

// clang-format off
STEPPE_FORMULA(tan, V x) { return tan(x); }
STEPPE_FORMULA(asin, V x) { return asin(x); }
STEPPE_FORMULA(acos, V x) { return acos(x); }
STEPPE_FORMULA(atan, V x) { return select(is_tiny(x), x, atan2(zero_if_tiny(x), V(1))); }
STEPPE_FORMULA(atan2, V y, V x) { return atan2(y, x); }
STEPPE_FORMULA(exp2, V x) { return exp2(x); }
STEPPE_FORMULA(copysign, V a, V b) { return copysign(a, b); }
STEPPE_FORMULA(fmod, V a, V b) { return fmod(a, b); }
// clang-format on

// Near the end of the range exp(|x|) overflows before the result does, so it is taken by halves.
STEPPE_FORMULA(sinh, V x) {
  const auto far = abs(x) > V(80);
  const V grown = expm1(abs(zero_if_tiny(x)) * select(far, V(0.5), V(1)));
  const V half = V(0.5) * grown;
  return select(is_tiny(x), x,
                copysign(select(far, half * grown, half + half / (grown + V(1))), x));
}

STEPPE_FORMULA(cosh, V x) {
  const auto far = abs(x) > V(80);
  const V power = exp(abs(zero_if_tiny(x)) * select(far, V(0.5), V(1)));
  const V half = V(0.5) * power;
  return select(far, half * power, half + V(0.5) / power);
}

// Far out, where a square might overflow, these two are log(2 |x|).
STEPPE_FORMULA(asinh, V x) {
  const V size = abs(x), square = square_beside_one(x);
  const auto far = size > V(0x1p28);
  const V rest = select(far, V(-1), square / (V(1) + sqrt(V(1) + square)));
  return copysign(log1p(size + rest) + select(far, V(kLogOf2), V(0)), x);
}

STEPPE_FORMULA(acosh, V x) {
  const V above = x - V(1);
  const auto far = x > V(0x1p28);
  const V rest = select(far, V(0), sqrt(above * (x + V(1))));
  return log1p(select(x < V(1), V(-2), above + rest)) + select(far, V(kLogOf2), V(0));
}

STEPPE_FORMULA(atanh, V x) {
  const V size = abs(zero_if_tiny(x));
  return select(is_tiny(x), x, copysign(V(0.5) * log1p((size + size) / (V(1) - size)), x));
}

// The odds are near 1 in the middle, where their logarithm would lose its digits.
STEPPE_FORMULA(logit, V x) {
  const V lesser = select(x < V(0.5), x, V(1) - x), excess = x + x - V(1);
  // Here the odds may overflow, or do not exist.
  const auto is_extreme = lesser < V(kIsSingle<V> ? 0x1p-30 : 0x1p-60);
  V size = log1p(abs(excess) / select(is_extreme, V(1), lesser));
  if (any(is_extreme)) size = select(is_extreme, -log(lesser), size);
  return copysign(size, excess);
}

STEPPE_FORMULA(hypot, V a, V b) {
  const V large = max_or_nan(abs(a), abs(b));
  const V ratio = select(large == V(0), V(0), min_or_nan(abs(a), abs(b)) / large);
  return select(isinf(a), abs(a),
                select(isinf(b), abs(b), large * sqrt(V(1) + square_beside_one(ratio))));
}

// Equal infinities have no difference.
STEPPE_FORMULA(logaddexp, V a, V b) {
  return max_or_nan(a, b) + soft_excess(select(a == b, V(0), a - b));
}

// From the nearer end, so that both ends are exact.
STEPPE_FORMULA(lerp, V start, V end, V weight) {
  const auto early = abs(weight) < V(0.5);
  return select(early, start, end) + select(early, weight, weight - V(1)) * (end - start);
}

// As lerp, but an infinite end gives an infinity and not NaN.
STEPPE_FORMULA(blend, V a, V b, V weight) { return a * (V(1) - weight) + b * weight; }

// A count that is negative or too large shifts every bit out.
STEPPE_FORMULA(left_shift, V a, V count) {
  return select((count & V(~63)) == V(0), shift_left(a, count & V(63)), V(0));
}
STEPPE_FORMULA(right_shift, V a, V count) {
  return shift_right(a, select((count & V(~63)) == V(0), count, V(63)));
}

// Activations. Each `_backward` takes the result's gradient and the input.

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

// clang-format off
STEPPE_FORMULA(relu6, V x) { return within(x, V(0), V(6)); }
STEPPE_FORMULA(hardtanh, V x, V bound) { return within(x, -bound, bound); }
STEPPE_FORMULA(nan_to_num, V x, V nan, V limit) { return select(isinf(x), select(x > V(0), limit, -limit), select(x == x, x, nan)); }
STEPPE_FORMULA(leaky_relu, V x, V slope) { return select(x > V(0), x, x * slope); }
STEPPE_FORMULA(threshold, V x, V limit, V value) { return select(x <= limit, value, x); }
STEPPE_FORMULA(hardshrink, V x, V bound) { return select(abs(x) <= bound, V(0), x); }
STEPPE_FORMULA(softshrink, V x, V bound) { return select(abs(x) <= bound, V(0), x - copysign(bound, x)); }
STEPPE_FORMULA(elu, V x, V alpha) { return select(x > V(0), x, alpha * expm1(x)); }
STEPPE_FORMULA(celu, V x, V alpha) { return select(x > V(0), x, alpha * expm1(x / alpha)); }
STEPPE_FORMULA(selu, V x) { return select(x > V(0), V(kSeluScale) * x, V(kSeluDepth) * expm1(x)); }
STEPPE_FORMULA(gelu, V x) { return x * normal_cdf(x); }
STEPPE_FORMULA(silu, V x) { return x * logistic(x); }
STEPPE_FORMULA(logsigmoid, V x) { return select(x < V(0), x, V(0)) - soft_excess(x); }
STEPPE_FORMULA(softsign, V x) { return select(is_tiny(x), x, zero_if_tiny(x) / (V(1) + abs(x))); }
STEPPE_FORMULA(hardsigmoid, V x) { return within(x + V(3), V(0), V(6)) * V(1.0 / 6); }
STEPPE_FORMULA(hardswish, V x) { return x * Body<Formula::hardsigmoid>::apply(x); }

STEPPE_FORMULA(relu6_backward, V grad, V x) { return select((x <= V(0)) | (x >= V(6)), V(0), grad); }
STEPPE_FORMULA(hardtanh_backward, V grad, V x, V bound) { return select(abs(x) >= bound, V(0), grad); }
STEPPE_FORMULA(nan_to_num_backward, V grad, V x) { return select(isfinite(x), grad, V(0)); }
STEPPE_FORMULA(leaky_relu_backward, V grad, V x, V slope) { return select(x > V(0), grad, grad * slope); }
STEPPE_FORMULA(threshold_backward, V grad, V x, V limit) { return select(x <= limit, V(0), grad); }
STEPPE_FORMULA(shrink_backward, V grad, V x, V bound) { return select(abs(x) <= bound, V(0), grad); }
STEPPE_FORMULA(elu_backward, V grad, V x, V alpha) { return grad * select(x > V(0), V(1), alpha * exp(x)); }
STEPPE_FORMULA(celu_backward, V grad, V x, V alpha) { return grad * select(x > V(0), V(1), exp(x / alpha)); }
STEPPE_FORMULA(selu_backward, V grad, V x) { return grad * select(x > V(0), V(kSeluScale), V(kSeluDepth) * exp(x)); }
STEPPE_FORMULA(logsigmoid_backward, V grad, V x) { return grad * logistic(-x); }
STEPPE_FORMULA(softsign_backward, V grad, V x) { return grad / ((V(1) + abs(x)) * (V(1) + abs(x))); }
STEPPE_FORMULA(hardsigmoid_backward, V grad, V x) { return select(abs(x) < V(3), grad * V(1.0 / 6), V(0)); }
// Its input is already multiplied by beta.
STEPPE_FORMULA(softplus_backward, V grad, V x, V limit) { return select(x > limit, grad, grad * logistic(x)); }
// clang-format on

STEPPE_FORMULA(gelu_tanh, V x) {
  const V t = zero_if_tiny(x);
  return x * logistic(t * (V(kGeluLinear) + V(kGeluCubic) * t * t));
}

STEPPE_FORMULA(gelu_backward, V grad, V x) {
  const V t = zero_if_tiny(x);
  return grad * (normal_cdf(x) + t * V(kNormalPeak) * exp(V(-0.5) * t * t));
}

STEPPE_FORMULA(softplus, V x, V beta, V limit) {
  // No usable beta lifts so small an x to where it counts.
  const V scaled = select(abs(x) < V(kIsSingle<V> ? 0x1p-120 : 0x1p-1000), V(0), x) * beta;
  const V smooth = select(scaled > V(0), scaled, V(0)) + soft_excess(scaled);
  return select(scaled > limit, x, smooth / beta);
}

STEPPE_FORMULA(hardswish_backward, V grad, V x) {
  const V slope = zero_if_tiny(x) * V(1.0 / 3) + V(0.5);
  return select(x <= V(-3), V(0), select(x < V(3), grad * slope, grad));
}

STEPPE_FORMULA(silu_backward, V grad, V x) {
  const V gate = logistic(x);
  return grad * gate * (V(1) + zero_if_tiny(x) * (V(1) - gate));
}

// The gate is 0 or 1 long before the bounds, which keep the cube finite.
STEPPE_FORMULA(gelu_tanh_backward, V grad, V unbounded) {
  const V x = within(zero_if_tiny(unbounded), V(-100), V(100));
  const V cubic = V(kGeluCubic) * x * x;
  const V gate = logistic(x * (V(kGeluLinear) + cubic));
  return grad * gate * (V(1) + x * (V(1) - gate) * (V(kGeluLinear) + V(3) * cubic));
}

// tanh(softplus(x)) = n / (n + 2), where n = e^x (e^x + 2). From 21 on it rounds to 1.
STEPPE_FORMULA(mish, V x) {
  const V power = exp(select(x > V(21), V(21), x));
  const V n = power * (power + V(2));
  return x * (n / (n + V(2)));
}

STEPPE_FORMULA(mish_backward, V grad, V unbounded) {
  const V x = select(unbounded > V(21), V(21), zero_if_tiny(unbounded));
  const V power = exp(x);
  const V n = power * (power + V(2)), inverse = V(1) / (n + V(2));
  return grad * (inverse * (n + V(4) * x * power * (power + V(1)) * inverse));
}

// The terms of losses. The first two take the input less the target.

STEPPE_FORMULA(huber, V error, V delta) {
  return select(abs(error) < delta, V(0.5) * error * error, delta * (abs(error) - V(0.5) * delta));
}
STEPPE_FORMULA(huber_backward, V grad, V error, V delta) {
  return grad * within(error, -delta, delta);
}

STEPPE_FORMULA(smooth_l1, V error, V beta) {
  return select(abs(error) < beta, V(0.5) * error * error / beta, abs(error) - V(0.5) * beta);
}
STEPPE_FORMULA(smooth_l1_backward, V grad, V error, V beta) {
  return grad * within(error / beta, V(-1), V(1));
}

// Bounds that keep the cross-entropy of a probability of 0 or 1, and its gradient, finite.
inline constexpr double kLeastLogProbability = -100;
inline constexpr double kLeastVariance = 1e-12F;

template <class V>
STEPPE_FORMULA_INLINE auto is_probability(V x) {
  return (x >= V(0)) & (x <= V(1));
}

// NaN unless both arguments are probabilities.
STEPPE_FORMULA(bce, V x, V target) {
  const V checked = select(is_probability(target), x, V(-1));
  return (target - V(1)) * max_or_nan(log1p(-checked), V(kLeastLogProbability)) -
         target * max_or_nan(log(checked), V(kLeastLogProbability));
}
STEPPE_FORMULA(bce_backward, V grad, V x, V target) {
  return grad * (x - target) / max_or_nan((V(1) - x) * x, V(kLeastVariance));
}

STEPPE_FORMULA(bce_logits, V x, V target) {
  return weighted(truth<V>(x > V(0)) - target, zero_if_tiny(x)) + soft_excess(x);
}
// Through the smaller of the two probabilities, which keeps its digits.
STEPPE_FORMULA(bce_logits_backward, V grad, V x, V target) {
  const V smaller = logistic(-abs(x));
  return grad * select(x > V(0), V(1) - target - smaller, smaller - target);
}

// q - p - p log(q / p), with q - p from the logarithm too where the two would cancel.
STEPPE_FORMULA(divergence_term, V p, V q, V log_ratio) {
  const V excess = select(log_ratio < V(1), p * expm1(log_ratio), q - p);
  return select(p == V(0), q, excess - p * log_ratio);
}

STEPPE_FORMULA(trunc_divide, V a, V b) {
  if constexpr (V::kFloating) {
    return trunc(a / b);
  } else {
    return quotient(a, b);
  }
}

STEPPE_FORMULA(remainder, V a, V b) {
  const V rest = fmod(a, b);
  return select(rounded_up(rest, b), rest + b, rest);
}

// Through the remainder, as Python does: floor(a / b) is wrong when the division rounds to a whole.
STEPPE_FORMULA(floor_divide, V a, V b) {
  const V rest = fmod(a, b);
  const V correction = truth<V>(rounded_up(rest, b));
  if constexpr (V::kFloating) {
    const V whole = rint((a - rest) / b - correction);
    return select(b == V(0), a / b, select(whole == V(0), V(0) * (a / b), whole));
  } else {
    return quotient(a, b) - correction;
  }
}

#undef STEPPE_FORMULA

}  // namespace steppe::detail::math

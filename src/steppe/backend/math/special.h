#pragma once

#include "steppe/backend/math/special_tables.h"

// The gamma and error functions, for all devices. No lane's result depends on its neighbours.
namespace steppe::detail::math {

// The slope of weighted(weight, log(x)).
template <class V>
STEPPE_FORMULA_INLINE V weighted_inverse(V weight, V x) {
  return weight / select((weight == V(0)) & (x == V(0)), V(1), x);
}

// Below this, the gamma functions recur to a polynomial around 2. From it on, they are asymptotic.
inline constexpr double kAsymptoticFrom = 4.5;

// What Stirling's formula lacks of lgamma(x), from kAsymptoticFrom.
template <class V>
STEPPE_FORMULA_INLINE V stirling_error(V x) {
  const V inverse = V(1) / x;
  return inverse * lgamma_far(inverse * inverse);
}

// The steps from 2 + t to x, which is not negative. They pass `first` and `second`, where there
// are so many.
template <class V>
struct GammaSteps {
  STEPPE_FORMULA_INLINE explicit GammaSteps(V x)
      : count(rint(x) - V(2)),
        t(zero_if_tiny(x) - rint(x)),
        first(select(count < V(0), x, x - V(1))),
        second(select(count < V(0), x + V(1), x - V(2))) {}

  // Adds up what the steps contribute, with the sign of their direction.
  STEPPE_FORMULA_INLINE V sum(V at_first, V at_second) const {
    const V total = select(abs(count) == V(2), at_first + at_second, at_first);
    return select(count == V(0), V(0), select(count < V(0), -total, total));
  }

  V count, t, first, second;
};

// For x that is not negative.
template <class V>
STEPPE_FORMULA_INLINE V log_gamma_of_positive(V x) {
  const GammaSteps<V> steps(x);
  const auto is_near = x < V(kAsymptoticFrom);
  const V product = select(abs(steps.count) == V(2), steps.first * steps.second, steps.first);
  const V logarithm = log(select(is_near, select(steps.count == V(0), V(1), product), x));
  const V near =
      fma(steps.t, lgamma_near_two(steps.t), select(steps.count < V(0), -logarithm, logarithm));
  const V rest = stirling_error(select(is_near, V(kAsymptoticFrom), x)) + V(kLogRootTwoPi - 0.5);
  return select(is_near, near, fma(x - V(0.5), logarithm - V(1), rest));
}

// sin(pi x) / pi, but for its sign.
template <class V>
STEPPE_FORMULA_INLINE V sine_of_half_turns(V x) {
  const V rest = abs(x - rint(x));
  return select(rest < V(1e-10), rest, sin(rest * V(kPi)) * V(1 / kPi));
}

template <class V>
STEPPE_FORMULA_CALLED V log_gamma(V x) {
  const V direct = log_gamma_of_positive(abs(x));
  if (!any(x < V(0))) return direct;
  const V reflected = -(log(-x) + direct) - log(sine_of_half_turns(x));
  return select(x < V(0), select(x == rint(x), V(INFINITY), reflected), direct);
}

// Digamma, for x that is not negative.
template <class V>
STEPPE_FORMULA_INLINE V psi_of_positive(V x) {
  const GammaSteps<V> steps(x);
  const auto is_near = x < V(kAsymptoticFrom);
  const V inverse = V(1) / select(is_near, steps.first, x);
  const V near = digamma_near_two(steps.t) + steps.sum(inverse, V(1) / steps.second);
  const V far = log(x) - inverse * fma(inverse, digamma_far(inverse * inverse), V(0.5));
  return select(is_near, near, far);
}

template <class V>
STEPPE_FORMULA_CALLED V psi(V x) {
  const V direct = psi_of_positive(select(x < V(0), V(1) - x, x));
  if (!any(x < V(0))) return direct;
  const V rest = x - rint(x);
  const V cosine = sin((V(0.5) - abs(rest)) * V(kPi));
  const V reflected = direct - select(rest < V(0), -cosine, cosine) / sine_of_half_turns(x);
  return select(x < V(0), select(rest == V(0), V(NAN), reflected), direct);
}

// Trigamma.
template <class V>
STEPPE_FORMULA_CALLED V psi_slope(V x) {
  const V positive = select(x < V(0), V(1) - x, x);
  const GammaSteps<V> steps(positive);
  const auto is_near = positive < V(kAsymptoticFrom);
  const V u = V(1) / select(is_near, steps.first, positive), v = V(1) / steps.second;
  const V near = trigamma_near_two(steps.t) - steps.sum(u * u, v * v);
  const V direct = select(is_near, near, fma(u * u, fma(u, trigamma_far(u * u), V(0.5)), u));
  if (!any(x < V(0))) return direct;
  const V cosecant = V(1) / sine_of_half_turns(x);
  return select(x < V(0), cosecant * cosecant - direct, direct);
}

// lgamma(x) - (x log(x) - x) and its two derivatives, for a positive x. These stay small where the
// functions themselves grow and cancel.
template <class V>
STEPPE_FORMULA_CALLED V log_gamma_rest(V x) {
  const V log_x = log(x), near = log_gamma(x) - x * (log_x - V(1));
  return select(x < V(kAsymptoticFrom), near,
                fma(log_x, V(-0.5), V(kLogRootTwoPi)) + stirling_error(x));
}

template <class V>
STEPPE_FORMULA_CALLED V psi_rest(V x) {
  const V u = V(1) / x, far = -u * fma(u, digamma_far(u * u), V(0.5));
  const auto is_near = x < V(kAsymptoticFrom);
  return any(is_near) ? select(is_near, psi(x) - log(x), far) : far;
}

template <class V>
STEPPE_FORMULA_CALLED V psi_slope_rest(V x) {
  const V u = V(1) / x, far = u * u * fma(u, trigamma_far(u * u), V(0.5));
  return select(x < V(kAsymptoticFrom), psi_slope(x) - u, far);
}

// For a whole exponent that is not negative.
template <class V>
STEPPE_FORMULA_INLINE V whole_power(V base, V exponent) {
  V power(1);
  for (; any(exponent > V(0)); base = base * base) {
    const V half = floor(exponent * V(0.5));
    power = select(exponent > half + half, power * base, power);
    exponent = half;
  }
  return power;
}

// The sum of (end + i)^-s over all i from 1, in units of end^-s.
template <class V>
STEPPE_FORMULA_INLINE V zeta_tail(V s, V end) {
  const V step = V(1) / (end * end);
  // Each is B(2k) / (2k)!.
  const double weights[] = {1.0 / 12,          -1.0 / 720,
                            1.0 / 30240,       -1.0 / 1209600,
                            1.0 / 47900160,    -691.0 / 1307674368000,
                            1.0 / 74724249600, -3617.0 / 10670622842880000.0};
  V tail = end / (s - V(1)) - V(0.5), derivative = s / end, next = s + V(1);
  for (const double weight : weights) {
    tail = fma(derivative, V(weight), tail);
    derivative = derivative * (next * (next + V(1)) * step);
    next = next + V(2);
  }
  return tail;
}

// n! times the sum of (x + i)^-(n + 1) over all i from 0, by Euler and Maclaurin's formula. The
// terms are taken relative to the first, so that none leaves the range before the result does.
template <class V>
STEPPE_FORMULA_CALLED V scaled_zeta(V n, V x) {
  constexpr int kSummed = 10;
  const V s = n + V(1);
  V sum(1), term(1);
  for (int i = 1; i <= kSummed; ++i) {
    term = whole_power(x / (x + V(i)), s);
    sum = sum + term;
  }
  V result = fma(term, zeta_tail(s, x + V(kSummed)), sum) / x;
  // From both ends in turn, which keeps the partial products near their geometric mean.
  for (V low(1), high = n; any(low <= high); low = low + V(1), high = high - V(1)) {
    const V factor = low / x * select(low < high, high / x, V(1));
    result = select(low <= high, result * factor, result);
  }
  return select(x == V(INFINITY), V(0), result);
}

// Polygamma, of a whole order from 1.
template <class V>
STEPPE_FORMULA_CALLED V higher_psi(V n, V x) {
  const V sign = select(floor(n * V(0.5)) * V(2) == n, V(-1), V(1));
  V sum = scaled_zeta(n, select(x < V(0), x - floor(x), abs(x)));
  if (any(x < V(0))) {
    // The terms left of zero are all those of the lattice, less the ones left of x.
    const V left = scaled_zeta(n, floor(x) + V(1) - x) - scaled_zeta(n, V(1) - x);
    sum = select(x < V(0), sum + sign * left, sum);
  }
  return sign * sum;
}

template <class V>
STEPPE_FORMULA_CALLED V complementary_erf(V argument) {
  const V x = zero_if_tiny(argument);
  const V size = select(abs(x) > V(28), V(28), abs(x));
  const V inverse = V(1) / (size + V(3)), square = size * size;
  // The digits that the square lost count for as much as the square is large.
  const V scaled = erfc_scaled((size - V(3)) * inverse) * inverse;
  const V far = fma(scaled, fma(-size, size, square), scaled) * exp(-square);
  return select(size < V(0.5), fma(-x, erf_near_zero(square), V(1)),
                select(x < V(0), V(2) - far, far));
}

// exp(x^2) erfc(x).
template <class V>
STEPPE_FORMULA_CALLED V scaled_complementary_erf(V argument) {
  const V x = zero_if_tiny(argument), size = abs(x);
  const V inverse = V(1) / (size + V(3));
  V result = erfc_scaled((size - V(3)) * inverse) * inverse;
  if (const auto is_far = size > V(kIsSingle<V> ? 10 : 27); any(is_far)) {
    const V u = zero_if_tiny(V(1) / size);
    const V series = power_series(V(-0.5) * u * u, 1, 1, 3, 15, 105, 945, 10395, 135135);
    result = select(is_far, series * V(0.56418958354775628695) / size, result);
  }
  if (!any(x < V(0.5))) return result;
  const V bounded = select(size > V(28), V(28), size), square = bounded * bounded;
  const V growth = exp(square) * (V(1) + fma(bounded, bounded, -square));
  return select(size < V(0.5), growth * fma(-x, erf_near_zero(square), V(1)),
                select(x < V(0), growth + growth - result, result));
}

// The logarithm of the standard normal distribution function.
template <class V>
STEPPE_FORMULA_CALLED V log_normal_cdf(V argument) {
  const V x = zero_if_tiny(argument), exponent = V(-0.5) * x * x;
  const V scaled = V(0.5) * scaled_complementary_erf(abs(x) * V(0.70710678118654752440));
  const auto is_left = x < V(0);
  const V left = any(is_left) ? log(scaled) + exponent : x;
  return any(!is_left) ? select(is_left, left, log1p(-scaled * exp(exponent))) : left;
}

// The sum of (q + i)^-s over all i from 0, for s > 1 and q > 0, by Euler and Maclaurin's formula.
template <class V>
STEPPE_FORMULA_CALLED V zeta_of_positive(V s, V q) {
  constexpr int kSummed = kIsSingle<V> ? 4 : 10;
  const V end = q + V(kSummed), last = pow(end, -s);
  V sum = select(last == V(0), V(0), last * (V(1) + zeta_tail(s, end)));
  for (int i = kSummed - 1; i >= 0; --i) sum = sum + pow(q + V(i), -s);
  return sum;
}

// Hurwitz's zeta function. A negative q needs a whole s.
template <class V>
STEPPE_FORMULA_CALLED V hurwitz_zeta(V s, V q) {
  const auto is_left = q <= V(0);
  V sum = zeta_of_positive(s, select(is_left, q - floor(q), q));
  if (any(is_left)) {
    const V left = zeta_of_positive(s, floor(q) + V(1) - q) - zeta_of_positive(s, V(1) - q);
    const V whole = sum + select(floor(s * V(0.5)) * V(2) == s, left, -left);
    sum = select(is_left, select(q == floor(q), V(INFINITY), select(s == floor(s), whole, V(NAN))),
                 sum);
  }
  return select(s == V(1), V(INFINITY), select(s < V(1), V(NAN), sum));
}

template <class V>
STEPPE_FORMULA_CALLED V inverse_erf(V x) {
  const V w = -log(fma(-zero_if_tiny(x), zero_if_tiny(x), V(1)));
  const V ratio = select(w < V(4), erfinv_middle(w - V(2)), erfinv_tail(sqrt(w) - V(3.5)));
  return x * select(abs(x) == V(1), V(INFINITY), ratio);
}

// In the tails 2p - 1 loses the digits of p, so there Newton's method solves log(erfc(s) / 2) =
// log(tail), from the root of its asymptotic form.
template <class V>
STEPPE_FORMULA_CALLED V normal_quantile(V p) {
  const V root_two(1.41421356237309504880), tail = select(p < V(0.5), p, V(1) - p);
  const V middle = inverse_erf(select(p < V(0), V(NAN), p + p - V(1))) * root_two;
  const auto is_far = (tail > V(0)) & (tail < V(0.05));
  if (!any(is_far)) return middle;
  const V depth = -log(select(is_far, tail, V(0.05)));
  V s = sqrt(depth - log((depth - V(1)) * V(4 * kPi)) * V(0.5));
  for (int step = 0; step < (kIsSingle<V> ? 2 : 3); ++step) {
    const V inverse = V(1) / (s + V(3));
    const V scaled = erfc_scaled((s - V(3)) * inverse) * inverse;
    const V error = fma(-s, s, depth) + log(scaled * V(0.5));
    s = fma(error * scaled, V(0.88622692545275801365), s);
  }
  return select(is_far, select(p < V(0.5), -s, s) * root_two, middle);
}

// k log(mean) - mean - lgamma(k + 1), where mean = k + excess. For a large k the three nearly
// cancel, and this is their sum without that loss, after Loader.
template <class V>
STEPPE_FORMULA_CALLED V log_poisson(V k, V excess, V log_mean) {
  const V small = weighted(k, log_mean) - (k + excess) - log_gamma_of_positive(k + V(1));
  const V log_k = log(k);
  const V log_ratio = select(abs(excess) < k * V(0.5), log1p(excess / k), log_mean - log_k);
  const V rest = fma(log_k, V(0.5), V(kLogRootTwoPi)) + stirling_error(k);
  return select(k < V(kAsymptoticFrom), small, fma(k, log_ratio, -excess) - rest);
}

// The lower part's series below a + 1, and from there the upper part's continued fraction by
// Lentz's method. Both are in units of x^a exp(-x) / a!, and take some sqrt(a) steps.
template <class V, class Mask>
STEPPE_FORMULA_INLINE V incomplete_gamma_sum(V a, V x, Mask wanted) {
  const V precision(kIsSingle<V> ? 0x1p-23 : 0x1p-52);
  const auto is_lower = x < a + V(1);
  V series(1), term(1), count(1);
  for (Mask open = wanted & is_lower; any(open); count = count + V(1)) {
    term = select(open, term * (x / (a + count)), V(0));
    series = series + term;
    open = open & (term * (a + count) > series * precision * (a + count - x) * V(0.25));
  }
  V b = x - a + V(1), c(INFINITY), d = V(1) / b, fraction = d;
  count = V(1);
  for (Mask open = wanted & !is_lower; any(open); count = count + V(1)) {
    const V numerator = count * (a - count);
    b = b + V(2);
    d = V(1) / fma(numerator, d, b);
    c = b + numerator / c;
    fraction = select(open, fraction * (c * d), fraction);
    open = open & (abs(c * d - V(1)) > precision) & (count < V(10000));
  }
  return select(is_lower, series, a * fraction);
}

// The regularised lower or upper incomplete gamma function.
template <class V>
STEPPE_FORMULA_CALLED V incomplete_gamma(V a, V x, bool upper) {
  const V large(kIsSingle<V> ? 1e3 : 1e5);
  const auto is_inside = (a > V(0)) & (x > V(0)) & isfinite(a) & isfinite(x);
  const V sum = incomplete_gamma_sum(a, x, is_inside & (a < large));
  V part = exp(log_poisson(a, x - a, log(x))) * sum;
  V lower_side = select(x < a + V(1), V(1), V(0));
  if (any(a >= large)) {
    // Temme's expansion, whose corrections vanish unless eta is small.
    const V mu = (x - a) / a, gap = max_or_nan(mu - log1p(mu), V(0));
    const V series = abs(mu) * sqrt(power_series(-mu, 1.0, 2.0 / 3, 0.5, 0.4, 2.0 / 6, 2.0 / 7));
    const V size = min_or_nan(select(abs(mu) < V(0.004), series, sqrt(gap + gap)), V(1));
    const V eta = select(mu < V(0), -size, size), z = size * sqrt(a * V(0.5));
    const V correction =
        power_series(eta, -1.0 / 3, 1.0 / 12, -2.0 / 135, 1.0 / 864, 1.0 / 2835, -139.0 / 777600) +
        power_series(eta, -1.0 / 540, -1.0 / 288, 1.0 / 378) / a;
    const V rest = correction * exp(-z * z) / (sqrt(a) * V(2.50662827463100050242));
    part =
        select(a >= large, fma(complementary_erf(z), V(0.5), select(mu < V(0), -rest, rest)), part);
    lower_side = select(a >= large, select(mu < V(0), V(1), V(0)), lower_side);
  }
  const V asked(upper ? 0 : 1), other(upper ? 1 : 0);
  const V limit = select(x > a, asked, select(x < a, other, V(NAN)));
  return select(is_inside, select(lower_side == asked, part, V(1) - part),
                select((a >= V(0)) & (x >= V(0)), limit, V(NAN)));
}

}  // namespace steppe::detail::math

#pragma once

#include "steppe/backend/math/density_list.h"
#include "steppe/backend/math/density_terms.h"

// Each family's log density and its slopes, once for all devices. A family's members are its
// operands. `log_prob` is given the terms that `Parts` lists. `slope(k, ...)` is the derivative
// along operand k, and is given those of `SlopeParts`.
//
// Slopes also run over tensors, which gives higher derivatives. So they never combine two
// constants, and a `select` keeps infinities out of the side that it drops.
namespace steppe::detail::math {

template <int... kOperands>
inline constexpr unsigned kFor = ((1U << kOperands) | ...);

// log(1 + z^2), without overflow.
template <class V>
STEPPE_FORMULA_INLINE V log1p_of_square(V z) {
  const auto is_far = abs(z) > V(1e18);
  const V logarithm = log1p(abs(z) * select(is_far, V(1), abs(z)));
  return select(is_far, logarithm + logarithm, logarithm);
}

// z / (1 + z^2), without overflow.
template <class V>
STEPPE_FORMULA_INLINE V damped(V z) {
  const auto is_far = abs(z) > V(1e18);
  return select(is_far, V(1), z) / select(is_far, z, fma(select(is_far, V(0), z), z, V(1)));
}

// The terms of a density grow as size log(size), and nearly cancel around its mode. Where that
// costs digits, this takes the dearer `careful` form instead.
template <class V, class Careful>
STEPPE_FORMULA_INLINE V refined(V direct, V size, Careful careful) {
  const auto cancels = (size >= V(kIsSingle<V> ? 64 : 1024)) & (abs(direct) < size);
  if (!any(cancels)) return direct;
  const V better = careful();
  return select(cancels & isfinite(better), better, direct);
}

// log(choose(a + b, a) p^a q^b), where p + q = 1, as a ratio of Poisson probabilities.
template <class V>
STEPPE_FORMULA_CALLED V log_binomial(V a, V b, V p, V q, V log_p, V log_q) {
  const V log_total = log(a + b), excess = fma(b, p, -a * q);
  return log_poisson(a, excess, log_total + log_p) + log_poisson(b, -excess, log_total + log_q) -
         log_poisson(a + b, V(0), log_total);
}

// log(k + excess) - psi(k) for a large k, or NaN if the two are too far apart to cancel.
template <class V>
STEPPE_FORMULA_CALLED V log_less_psi(V k, V excess) {
  return select(abs(excess) < k * V(0.5), log1p(excess / k) - psi_rest(k), V(NAN));
}

template <class V>
struct Normal {
  V x, loc, scale;
  using Parts = Terms<Term<Log, 2>>;
  using SlopeParts = Terms<>;

  STEPPE_FORMULA_INLINE V log_prob(V log_scale) const {
    const V z = (x - loc) / scale;
    return fma(z * V(-0.5), z, -log_scale - V(kLogRootTwoPi));
  }
  STEPPE_FORMULA_INLINE V slope(int k) const {
    const V z = (x - loc) / scale;
    return (k == 0 ? -z : k == 1 ? z : fma(z, z, V(-1))) / scale;
  }
};

template <class V>
struct LogNormal {
  V x, loc, scale;
  using Parts = Terms<Term<Log, 0>, Term<Log, 2>>;
  using SlopeParts = Terms<Term<Log, 0>>;

  STEPPE_FORMULA_INLINE V log_prob(V log_x, V log_scale) const {
    const V inside = Normal<V>{log_x, loc, scale}.log_prob(log_scale) - log_x;
    return select(x == V(0), V(-INFINITY), inside);
  }
  STEPPE_FORMULA_INLINE V slope(int k, V log_x) const {
    const V inner = Normal<V>{log_x, loc, scale}.slope(k);
    return k == 0 ? (inner - V(1)) / x : inner;
  }
};

template <class V>
struct Cauchy {
  V x, loc, scale;
  using Parts = Terms<Term<Log, 2>>;
  using SlopeParts = Terms<>;

  STEPPE_FORMULA_INLINE V log_prob(V log_scale) const {
    return -log_scale - V(kLogOfPi) - log1p_of_square((x - loc) / scale);
  }
  STEPPE_FORMULA_INLINE V slope(int k) const {
    const V z = (x - loc) / scale, pull = damped(z) * V(2);
    return (k == 0 ? -pull : k == 1 ? pull : fma(pull, z, V(-1))) / scale;
  }
};

// The right half of a family that is centred on zero.
template <template <class> class Whole, class V>
struct RightHalf {
  V x, scale;
  using Parts = Terms<Term<Log, 1>>;
  using SlopeParts = Terms<>;

  STEPPE_FORMULA_INLINE V log_prob(V log_scale) const {
    const V inside = Whole<V>{x, V(0), scale}.log_prob(log_scale) + V(kLogOfTwo);
    return select(x < V(0), V(-INFINITY), inside);
  }
  STEPPE_FORMULA_INLINE V slope(int k) const {
    return select(x < V(0), V(0), Whole<V>{x, V(0), scale}.slope(2 * k));
  }
};

template <class V>
using HalfNormal = RightHalf<Normal, V>;
template <class V>
using HalfCauchy = RightHalf<Cauchy, V>;

template <class V>
struct StudentT {
  V x, df, loc, scale;
  using Parts = Terms<Term<StudentPeak, 1>, Term<Log, 3>>;
  using SlopeParts = Terms<Term<StudentPeakSlope, 1, 1, kFor<1>>>;

  STEPPE_FORMULA_INLINE V log_prob(V peak, V log_scale) const {
    const V z = (x - loc) / (scale * sqrt(df));
    return fma((df + V(1)) * V(-0.5), log1p_of_square(z), peak - log_scale);
  }
  STEPPE_FORMULA_INLINE V slope(int k, V peak_slope) const {
    const V width = scale * sqrt(df), z = (x - loc) / width, pull = damped(z) * (df + V(1));
    if (k == 1) {
      const V direct = pull * z / df - log1p_of_square(z);
      const V slope = refined_slope<kLargeDf>(direct, df, [=, *this] {
        // With log1p(y) = 2 atanh(s), the first order cancels analytically.
        const V y = z * z, s = y / (y + V(2)), t = s * s;
        const V rest = power_series(t, 2.0 / 3, 2.0 / 5, 2.0 / 7, 2.0 / 9, 2.0 / 11, 2.0 / 13);
        return select(y < V(0.125), y / (y + V(1)) * (V(1) / df - s) - s * t * rest, V(NAN));
      });
      return fma(slope, V(0.5), peak_slope);
    }
    if (k == 3) return fma(pull, z, V(-1)) / scale;
    return (k == 0 ? -pull : pull) / width;
  }
};

template <class V>
struct Laplace {
  V x, loc, scale;
  using Parts = Terms<Term<Log, 2>>;
  using SlopeParts = Terms<>;

  STEPPE_FORMULA_INLINE V log_prob(V log_scale) const {
    return -log_scale - V(kLogOfTwo) - abs(x - loc) / scale;
  }
  STEPPE_FORMULA_INLINE V slope(int k) const {
    if (k == 2) return (abs(x - loc) / scale - V(1)) / scale;
    const V step = V(k == 0 ? -1 : 1) / scale;
    return select(x > loc, step, select(x < loc, -step, V(0)));
  }
};

template <class V>
struct Uniform {
  V x, low, high;
  using Parts = Terms<Term<LogOfGap, 2, 1>>;
  using SlopeParts = Terms<>;

  STEPPE_FORMULA_INLINE V log_prob(V log_width) const {
    return select((x >= low) & (x < high), -log_width, V(-INFINITY));
  }
  STEPPE_FORMULA_INLINE V slope(int k) const {
    return k == 0 ? V(0) : V(k == 1 ? 1 : -1) / (high - low);
  }
};

template <class V>
struct Exponential {
  V x, rate;
  using Parts = Terms<Term<Log, 1>>;
  using SlopeParts = Terms<>;

  STEPPE_FORMULA_INLINE V log_prob(V log_rate) const { return fma(-rate, x, log_rate); }
  STEPPE_FORMULA_INLINE V slope(int k) const { return k == 0 ? -rate : V(1) / rate - x; }
};

template <class V>
struct Gamma {
  V x, shape, rate;
  using Parts = Terms<Term<Log, 0>, Term<LogGamma, 1>, Term<Log, 2>>;
  using SlopeParts =
      Terms<Term<Log, 0, 0, kFor<1>>, Term<Psi, 1, 1, kFor<1>>, Term<Log, 2, 2, kFor<1>>>;

  STEPPE_FORMULA_INLINE V log_prob(V log_x, V log_gamma_of_shape, V log_rate) const {
    const V direct =
        fma(-rate, x, weighted(shape - V(1), log_x)) + fma(shape, log_rate, -log_gamma_of_shape);
    return refined(select(x == V(INFINITY), V(-INFINITY), direct), shape, [=, *this] {
      return log_poisson(shape, fma(rate, x, -shape), log_rate + log_x) + (log(shape) - log_x);
    });
  }
  STEPPE_FORMULA_INLINE V slope(int k, V log_x, V psi_of_shape, V log_rate) const {
    const V direct = k == 0   ? weighted_inverse(shape - V(1), x) - rate
                     : k == 1 ? log_rate + log_x - psi_of_shape
                              : shape / rate - x;
    return refined_slope(direct, shape, [=, *this] {
      const V excess = fma(rate, x, -shape);
      if (k == 1) return log_less_psi(shape, excess);
      return k == 0 ? -(excess + V(1)) / x : -excess / rate;
    });
  }
};

template <class V>
struct Beta {
  V x, a, b;
  using Parts = Terms<Term<Log, 0>, Term<LogOfRest, 0>, Term<LogBeta, 1, 2>>;
  using SlopeParts =
      Terms<Term<Log, 0, 0, kFor<1>>, Term<LogOfRest, 0, 0, kFor<2>>, Term<Psi, 1, 1, kFor<1>>,
            Term<Psi, 2, 2, kFor<2>>, Term<PsiOfSum, 1, 2, kFor<1, 2>>>;

  STEPPE_FORMULA_INLINE V log_prob(V log_x, V log_rest, V log_beta) const {
    const V direct = weighted(a - V(1), log_x) + weighted(b - V(1), log_rest) - log_beta;
    return refined(direct, a + b, [=, *this] {
      return log_binomial(a, b, x, V(1) - x, log_x, log_rest) +
             (log(a / (a + b) * b) - log_x - log_rest);
    });
  }
  STEPPE_FORMULA_INLINE V slope(int k, V log_x, V log_rest, V psi_a, V psi_b, V psi_sum) const {
    if (k == 0) {
      const V direct = weighted_inverse(a - V(1), x) - weighted_inverse(b - V(1), V(1) - x);
      return refined_slope(direct, select(a < b, a, b),
                           [=, *this] { return (x + x - V(1) - excess()) / (x * (V(1) - x)); });
    }
    const V direct = k == 1 ? log_x + (psi_sum - psi_a) : log_rest + (psi_sum - psi_b);
    return refined_slope(direct, k == 1 ? a : b, [=, *this] {
      return log_less_psi(k == 1 ? a : b, k == 1 ? excess() : -excess()) + psi_rest(a + b);
    });
  }
  // x (a + b) - a, with the digits that the sum loses.
  STEPPE_FORMULA_INLINE V excess() const {
    const V total = a + b, lost = select(a < b, a - (total - b), b - (total - a));
    return fma(x, lost, fma(x, total, -a));
  }
};

// The logarithms of the probabilities p of a success and q of a failure.
template <class V>
struct Chance {
  STEPPE_FORMULA_INLINE static Chance of_logits(V logits, V log_likelier) {
    return {log_likelier + select(logits < V(0), logits, V(0)),
            log_likelier - select(logits < V(0), V(0), logits)};
  }
  STEPPE_FORMULA_INLINE V log_prob(V successes, V failures) const {
    return weighted(successes, log_p) + weighted(failures, log_q);
  }

  V log_p, log_q;
};

// Where the clamp holds a probability, nothing depends on it.
template <class V>
STEPPE_FORMULA_INLINE V slope_along_probs(V successes, V total, V probs, V least) {
  const auto is_held = (probs <= least) | (V(1) - probs <= least);
  const V p = select(is_held, V(0.5), probs);
  return select(is_held, V(0), fma(-total, p, successes) / (p * (V(1) - p)));
}

template <class V>
STEPPE_FORMULA_INLINE V slope_along_logits(V successes, V failures, V logits) {
  return successes * logistic(-logits) - failures * logistic(logits);
}

template <class V>
struct Bernoulli {
  V x, probs;
  using Parts = Terms<Term<LogOfChance, 1>, Term<LogOfMiss, 1>>;
  using SlopeParts = Terms<Term<LogOfChance, 1, 1, kFor<0>>, Term<LogOfMiss, 1, 1, kFor<0>>>;

  STEPPE_FORMULA_INLINE V log_prob(V log_p, V log_q) const {
    return Chance<V>{log_p, log_q}.log_prob(x, V(1) - x);
  }
  STEPPE_FORMULA_INLINE V slope(int k, V log_p, V log_q) const {
    return k == 0 ? log_p - log_q : slope_along_probs(x, V(1), probs, epsilon_of(probs));
  }
};

template <class V>
struct BernoulliOfLogits {
  V x, logits;
  using Parts = Terms<Term<LogOfLikelier, 1>>;
  using SlopeParts = Terms<>;

  STEPPE_FORMULA_INLINE V log_prob(V log_likelier) const {
    return Chance<V>::of_logits(logits, log_likelier).log_prob(x, V(1) - x);
  }
  STEPPE_FORMULA_INLINE V slope(int k) const {
    return k == 0 ? logits : slope_along_logits(x, V(1) - x, logits);
  }
};

// With no successes or no failures, nothing cancels.
template <class V>
STEPPE_FORMULA_INLINE V size_of_trials(V x, V total) {
  return select((x > V(0)) & (x < total), total, V(0));
}

template <class V>
struct Binomial {
  V x, total, probs;
  using Parts =
      Terms<Term<LogOfChanceInTrials, 2, 1>, Term<LogOfMissInTrials, 2, 1>, Term<LogChoose, 1, 0>>;
  using SlopeParts =
      Terms<Term<LogOfChanceInTrials, 2, 1, kFor<0>>, Term<LogOfMissInTrials, 2, 1, kFor<0, 1>>,
            Term<FactorialSlope, 0, 0, kFor<0>>, Term<FactorialSlope, 1, 1, kFor<1>>,
            Term<FactorialSlopeOfGap, 1, 0, kFor<0, 1>>>;

  STEPPE_FORMULA_INLINE V log_prob(V log_p, V log_q, V log_choose) const {
    const V direct = Chance<V>{log_p, log_q}.log_prob(x, total - x) + log_choose;
    return refined(direct, size_of_trials(x, total), [=, *this] {
      const V least = least_chance(probs, total), p = clamp_probs(probs, least);
      return log_binomial(x, total - x, p, select(p == V(1), least, V(1) - p), log_p, log_q);
    });
  }
  STEPPE_FORMULA_INLINE V slope(int k, V log_p, V log_q, V of_x, V of_total, V of_gap) const {
    if (k == 2) return slope_along_probs(x, total, probs, least_chance(probs, total));
    return k == 0 ? log_p - log_q + (of_gap - of_x) : log_q + (of_total - of_gap);
  }
};

template <class V>
struct BinomialOfLogits {
  V x, total, logits;
  using Parts = Terms<Term<LogOfLikelier, 2>, Term<LogChoose, 1, 0>>;
  using SlopeParts =
      Terms<Term<LogOfLikelier, 2, 2, kFor<1>>, Term<FactorialSlope, 0, 0, kFor<0>>,
            Term<FactorialSlope, 1, 1, kFor<1>>, Term<FactorialSlopeOfGap, 1, 0, kFor<0, 1>>>;

  STEPPE_FORMULA_INLINE V log_prob(V log_likelier, V log_choose) const {
    const Chance<V> chance = Chance<V>::of_logits(logits, log_likelier);
    const V direct = chance.log_prob(x, total - x) + log_choose;
    return refined(direct, size_of_trials(x, total), [=, *this] {
      return log_binomial(x, total - x, logistic(logits), logistic(-logits), chance.log_p,
                          chance.log_q);
    });
  }
  STEPPE_FORMULA_INLINE V slope(int k, V log_likelier, V of_x, V of_total, V of_gap) const {
    if (k == 2) return slope_along_logits(x, total - x, logits);
    if (k == 0) return logits + (of_gap - of_x);
    return Chance<V>::of_logits(logits, log_likelier).log_q + (of_total - of_gap);
  }
};

template <class V>
struct Poisson {
  V x, rate;
  using Parts = Terms<Term<LogFactorial, 0>, Term<Log, 1>>;
  using SlopeParts = Terms<Term<FactorialSlope, 0, 0, kFor<0>>, Term<Log, 1, 1, kFor<0>>>;

  STEPPE_FORMULA_INLINE V log_prob(V log_factorial, V log_rate) const {
    const V direct = weighted(x, log_rate) - rate - log_factorial;
    return refined(select(rate == V(INFINITY), V(-INFINITY), direct), x,
                   [=, *this] { return log_poisson(x, rate - x, log_rate); });
  }
  STEPPE_FORMULA_INLINE V slope(int k, V factorial_slope, V log_rate) const {
    if (k == 0) return log_rate - factorial_slope;
    return refined_slope(weighted_inverse(x, rate) - V(1), x,
                         [=, *this] { return (x - rate) / rate; });
  }
};

template <class Family, class V>
inline constexpr int kOperandCount = sizeof(Family) / sizeof(V);

// The family whose operand k is `operand(k)`.
template <class Family, class V, class Source>
STEPPE_FORMULA_INLINE Family gather_operands(Source operand) {
  constexpr int kCount = kOperandCount<Family, V>;
  if constexpr (kCount == 2) return {operand(0), operand(1)};
  if constexpr (kCount == 3) return {operand(0), operand(1), operand(2)};
  if constexpr (kCount == 4) return {operand(0), operand(1), operand(2), operand(3)};
}

}  // namespace steppe::detail::math

#pragma once

#include "steppe/backend/math/density_forms.h"

// The families of counts and of trials, in the form that densities.h describes.
namespace steppe::detail::math {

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

// The failures before the first success.
template <class V>
struct Geometric {
  V x, probs;
  using Parts = Terms<Term<Log, 1>, Term<LogOfRest, 1>>;
  using SlopeParts = Terms<Term<LogOfRest, 1, 1, kFor<0>>>;

  STEPPE_FORMULA_INLINE V log_prob(V log_p, V log_q) const { return log_p + weighted(x, log_q); }
  STEPPE_FORMULA_INLINE V slope(int k, V log_q) const {
    return k == 0 ? log_q : V(1) / probs - weighted_inverse(x, V(1) - probs);
  }
};

template <class V>
struct GeometricOfLogits {
  V x, logits;
  using Parts = Terms<Term<LogOfLikelier, 1>>;
  using SlopeParts = Terms<Term<LogOfLikelier, 1, 1, kFor<0>>>;

  STEPPE_FORMULA_INLINE V log_prob(V log_likelier) const {
    return Chance<V>::of_logits(logits, log_likelier).log_prob(V(1), x);
  }
  STEPPE_FORMULA_INLINE V slope(int k, V log_likelier) const {
    if (k == 0) return Chance<V>::of_logits(logits, log_likelier).log_q;
    return slope_along_logits(V(1), x, logits);
  }
};

// The successes x before `total` failures. `chances()` gives p and q, which only the careful forms
// need.
template <class V>
struct Waiting {
  V x, total;
  Chance<V> chance;

  struct Chances {
    V p, q;
  };

  template <class Source>
  STEPPE_FORMULA_INLINE V log_prob(V log_ways, Source chances) const {
    const V size = select(x > V(0), x + total, V(0));
    return refined(chance.log_prob(x, total) + log_ways, size, [=, *this] {
      const Chances c = chances();
      return log_binomial(x, total, c.p, c.q, chance.log_p, chance.log_q) + log(total / size);
    });
  }
  // Along x or `total`. `psi_own` is psi(x + 1) or psi(total).
  template <class Source>
  STEPPE_FORMULA_INLINE V slope(int k, V psi_sum, V psi_own, Source chances) const {
    if (k == 0) return chance.log_p + (psi_sum - psi_own);
    const V direct = chance.log_q + select(x == V(0), V(0), psi_sum - psi_own);
    return refined_slope(direct, total, [=, *this] {
      const Chances c = chances();
      return log_less_psi(total, fma(c.q, x, -c.p * total)) + psi_rest(x + total);
    });
  }
};

template <class V>
struct NegativeBinomial {
  V x, total, probs;
  using Parts = Terms<Term<Log, 2>, Term<LogOfRest, 2>, Term<LogMultichoose, 1, 0>>;
  using SlopeParts = Terms<Term<Log, 2, 2, kFor<0>>, Term<LogOfRest, 2, 2, kFor<1>>,
                           Term<PsiOfSum, 0, 1, kFor<0, 1>>, Term<FactorialSlope, 0, 0, kFor<0>>,
                           Term<Psi, 1, 1, kFor<1>>>;

  STEPPE_FORMULA_INLINE auto chances() const {
    return [p = probs] { return typename Waiting<V>::Chances{p, V(1) - p}; };
  }
  STEPPE_FORMULA_INLINE V log_prob(V log_p, V log_q, V log_ways) const {
    return Waiting<V>{x, total, {log_p, log_q}}.log_prob(log_ways, chances());
  }
  STEPPE_FORMULA_INLINE V slope(int k, V log_p, V log_q, V psi_sum, V of_x, V of_total) const {
    if (k == 2) return weighted_inverse(x, probs) - total / (V(1) - probs);
    const Waiting<V> waiting{x, total, {log_p, log_q}};
    return waiting.slope(k, psi_sum, k == 0 ? of_x : of_total, chances());
  }
};

template <class V>
struct NegativeBinomialOfLogits {
  V x, total, logits;
  using Parts = Terms<Term<LogOfLikelier, 2>, Term<LogMultichoose, 1, 0>>;
  using SlopeParts = Terms<Term<LogOfLikelier, 2, 2, kFor<0, 1>>, Term<PsiOfSum, 0, 1, kFor<0, 1>>,
                           Term<FactorialSlope, 0, 0, kFor<0>>, Term<Psi, 1, 1, kFor<1>>>;

  STEPPE_FORMULA_INLINE auto chances() const {
    return [l = logits] { return typename Waiting<V>::Chances{logistic(l), logistic(-l)}; };
  }
  STEPPE_FORMULA_INLINE V log_prob(V log_likelier, V log_ways) const {
    const Waiting<V> waiting{x, total, Chance<V>::of_logits(logits, log_likelier)};
    return waiting.log_prob(log_ways, chances());
  }
  STEPPE_FORMULA_INLINE V slope(int k, V log_likelier, V psi_sum, V of_x, V of_total) const {
    if (k == 2) return slope_along_logits(x, total, logits);
    const Waiting<V> waiting{x, total, Chance<V>::of_logits(logits, log_likelier)};
    return waiting.slope(k, psi_sum, k == 0 ? of_x : of_total, chances());
  }
};

// Proportional to exp(logits x), from 0 to 1.
template <class V>
struct ContinuousBernoulliOfLogits {
  V x, logits;
  using Parts = Terms<Term<LogOfTiltedPeak, 1>>;
  using SlopeParts = Terms<Term<TiltedMean, 1, 1, kFor<1>>>;

  STEPPE_FORMULA_INLINE V log_prob(V log_peak) const {
    return fma(logits, select(logits > V(0), x - V(1), x), log_peak);
  }
  STEPPE_FORMULA_INLINE V slope(int k, V mean) const { return k == 0 ? logits : x - mean; }
};

// The logistic distribution, around logits / temperature.
template <class V>
struct LogitRelaxedBernoulliOfLogits {
  V x, temperature, logits;
  using Parts = Terms<Term<Log, 1>>;
  using SlopeParts = Terms<>;

  STEPPE_FORMULA_INLINE V log_prob(V log_temperature) const {
    const V z = fma(-x, temperature, logits);
    return fma(log_of_likelier(z), V(2), log_temperature - abs(z));
  }
  STEPPE_FORMULA_INLINE V slope(int k) const {
    const V pull = slope_along_logits(V(1), V(1), fma(-x, temperature, logits));
    return k == 0 ? -temperature * pull : k == 1 ? fma(-x, pull, V(1) / temperature) : pull;
  }
};

}  // namespace steppe::detail::math

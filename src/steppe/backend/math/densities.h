#pragma once

#include "steppe/backend/math/density_forms.h"
#include "steppe/backend/math/density_list.h"
#include "steppe/backend/math/tail_densities.h"
#include "steppe/backend/math/trial_densities.h"

// Each family's log density and its slopes, once for all devices. A family's members are its
// operands. `log_prob` is given the terms that `Parts` lists. `slope(k, ...)` is the derivative
// along operand k, and is given those of `SlopeParts`.
//
// An operand or a first term of type D is one that the formulas divide by. A back end may give it a
// type that does that by multiplying.
//
// Slopes also run over tensors, which gives higher derivatives. So they never combine two
// constants, and a `select` keeps infinities out of the side that it drops.
namespace steppe::detail::math {

template <class V, class D = V>
struct Normal {
  V x, loc;
  D scale;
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

template <class V, class D = V>
struct LogNormal {
  V x, loc;
  D scale;
  using Parts = Terms<Term<Log, 0>, Term<Log, 2>>;
  using SlopeParts = Terms<Term<Log, 0>>;

  STEPPE_FORMULA_INLINE V log_prob(V log_x, V log_scale) const {
    const V inside = Normal<V, D>{log_x, loc, scale}.log_prob(log_scale) - log_x;
    return select(x == V(0), V(-INFINITY), inside);
  }
  STEPPE_FORMULA_INLINE V slope(int k, V log_x) const {
    const V inner = Normal<V, D>{log_x, loc, scale}.slope(k);
    return k == 0 ? (inner - V(1)) / x : inner;
  }
};

template <class V, class D = V>
struct Cauchy {
  V x, loc;
  D scale;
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
template <template <class, class> class Whole, class V, class D>
struct RightHalf {
  V x;
  D scale;
  using Parts = Terms<Term<Log, 1>>;
  using SlopeParts = Terms<>;

  STEPPE_FORMULA_INLINE V log_prob(V log_scale) const {
    const V inside = Whole<V, D>{x, V(0), scale}.log_prob(log_scale) + V(kLogOfTwo);
    return select(x < V(0), V(-INFINITY), inside);
  }
  STEPPE_FORMULA_INLINE V slope(int k) const {
    return select(x < V(0), V(0), Whole<V, D>{x, V(0), scale}.slope(2 * k));
  }
};

template <class V, class D = V>
using HalfNormal = RightHalf<Normal, V, D>;
template <class V, class D = V>
using HalfCauchy = RightHalf<Cauchy, V, D>;

template <class V, class D = V>
struct StudentT {
  V x, df, loc, scale;
  using Parts = Terms<Term<StudentWidth, 3, 1>, Term<StudentPeak, 1>, Term<Log, 3>>;
  using SlopeParts = Terms<Term<StudentWidth, 3, 1>, Term<StudentPeakSlope, 1, 1, kFor<1>>>;

  STEPPE_FORMULA_INLINE V log_prob(D width, V peak, V log_scale) const {
    const V z = (x - loc) / width;
    return fma((df + V(1)) * V(-0.5), log1p_of_square(z), peak - log_scale);
  }
  STEPPE_FORMULA_INLINE V slope(int k, D width, V peak_slope) const {
    const V z = (x - loc) / width, pull = damped(z) * (df + V(1));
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

template <class V, class D = V>
struct Laplace {
  V x, loc;
  D scale;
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

template <class V, class D = V>
struct Exponential {
  V x;
  D rate;
  using Parts = Terms<Term<Log, 1>>;
  using SlopeParts = Terms<>;

  STEPPE_FORMULA_INLINE V log_prob(V log_rate) const { return fma(-rate, x, log_rate); }
  STEPPE_FORMULA_INLINE V slope(int k) const { return k == 0 ? -rate : V(1) / rate - x; }
};

template <class V, class D = V>
struct Gamma {
  V x, shape;
  D rate;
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

template <class V, class D = V>
struct InverseGamma {
  V x, shape;
  D rate;
  using Parts = Terms<Term<Log, 0>, Term<LogGamma, 1>, Term<Log, 2>>;
  using SlopeParts =
      Terms<Term<Log, 0, 0, kFor<1>>, Term<Psi, 1, 1, kFor<1>>, Term<Log, 2, 2, kFor<1>>>;

  STEPPE_FORMULA_INLINE V log_prob(V log_x, V log_gamma_of_shape, V log_rate) const {
    const V direct = fma(shape, log_rate - log_x, -log_gamma_of_shape) - log_x - rate / x;
    return refined(select(x == V(0), V(-INFINITY), direct), shape, [=, *this] {
      return log_poisson(shape, excess(), log_rate - log_x) + (log(shape) - log_x);
    });
  }
  STEPPE_FORMULA_INLINE V slope(int k, V log_x, V psi_of_shape, V log_rate) const {
    if (k != 1) return k == 0 ? (excess() - V(1)) / x : -excess() / rate;
    return refined_slope(log_rate - log_x - psi_of_shape, shape,
                         [=, *this] { return log_less_psi(shape, excess()); });
  }
  STEPPE_FORMULA_INLINE V excess() const { return fma(-shape, x, rate) / x; }
};

// With the odds x df1 / df2 for p, it is p that has a beta distribution.
template <class V>
struct FisherSnedecor {
  V x, df1, df2;
  using Parts = Terms<Term<Log, 0>, Term<LogBetaOfHalves, 1, 2>>;
  using SlopeParts = Terms<Term<PsiOfHalf, 1, 1, kFor<1>>, Term<PsiOfHalf, 2, 2, kFor<2>>,
                           Term<PsiOfMean, 1, 2, kFor<1, 2>>>;

  STEPPE_FORMULA_INLINE V log_prob(V log_x, V log_beta) const {
    const V a = df1 * V(0.5), b = df2 * V(0.5), odds = x * (df1 / df2);
    const V log_p = log_of_share(odds), log_q = -log1p(odds);
    return refined(fma(a, log_p, b * log_q) - log_beta - log_x, a + b, [=] {
      const V q = V(1) / (odds + V(1));
      return log_binomial(a, b, odds * q, q, log_p, log_q) + (log(a / (a + b) * b) - log_x);
    });
  }
  STEPPE_FORMULA_INLINE V slope(int k, V psi_a, V psi_b, V psi_sum) const {
    const V odds = x * (df1 / df2), pull = df1 * V(0.5) * ((V(1) - x) / (odds + V(1)));
    if (k == 0) return (pull - V(1)) / x;
    const V own = (k == 1 ? df1 : df2) * V(0.5), excess = k == 1 ? -pull : pull;
    const V direct =
        k == 1 ? log_of_share(odds) + (psi_sum - psi_a) : psi_sum - psi_b - log1p(odds);
    const V along_half = refined_slope(direct, own, [=, *this] {
      return log_less_psi(own, excess) + psi_rest((df1 + df2) * V(0.5));
    });
    return (along_half - excess / own) * V(0.5);
  }
  // log(odds / (1 + odds)).
  STEPPE_FORMULA_INLINE static V log_of_share(V odds) {
    const auto is_small = odds < V(1e-18);
    return select(is_small, log(odds), -log1p(V(1) / select(is_small, V(1), odds)));
  }
};

template <class V>
struct Kumaraswamy {
  V x, a, b;
  using Parts = Terms<Term<Log, 0>, Term<Log, 1>, Term<Log, 2>>;
  using SlopeParts = Terms<Term<Log, 0>>;

  STEPPE_FORMULA_INLINE V log_prob(V log_x, V log_a, V log_b) const {
    return weighted(a - V(1), log_x) + weighted(b - V(1), log_of_rest(a * log_x)) + (log_a + log_b);
  }
  STEPPE_FORMULA_INLINE V slope(int k, V log_x) const {
    const V t = a * log_x;
    if (k == 2) return V(1) / b + log_of_rest(t);
    const V push = weighted_inverse(b - V(1), expm1(t)) * exp(t);
    return k == 0 ? fma(a, push, a - V(1)) / x : fma(log_x, push + V(1), V(1) / a);
  }
  // log(1 - exp(t)).
  STEPPE_FORMULA_INLINE static V log_of_rest(V t) {
    const auto is_far = t < V(-kLogOfTwo);
    return select(is_far, log1p(-exp(select(is_far, t, V(-1)))), log(-expm1(t)));
  }
};

// 1 - cos(d) is taken as 2 sin(d / 2)^2, which keeps its digits near the mode.
template <class V>
struct VonMises {
  V x, loc, concentration;
  using Parts = Terms<Term<LogScaledI0, 2>>;
  using SlopeParts = Terms<Term<CircularVariance, 2, 2, kFor<2>>>;

  STEPPE_FORMULA_INLINE V log_prob(V log_i0) const {
    const V s = sin((x - loc) * V(0.5));
    return fma(concentration * s, s * V(-2), -log_i0 - V(2 * kLogRootTwoPi));
  }
  STEPPE_FORMULA_INLINE V slope(int k, V variance) const {
    if (k != 2) return concentration * sin(k == 0 ? loc - x : x - loc);
    const V s = sin((x - loc) * V(0.5));
    return fma(s, s * V(-2), variance);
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

#pragma once

#include "steppe/backend/math/density_forms.h"

// The families of extreme values and of tails, in the form that densities.h describes.
namespace steppe::detail::math {

template <class V, class D = V>
struct Gumbel {
  V x, loc;
  D scale;
  using Parts = Terms<Term<Log, 2>>;
  using SlopeParts = Terms<>;

  STEPPE_FORMULA_INLINE V log_prob(V log_scale) const {
    const V fall = (loc - x) / scale;
    return select(fall == V(INFINITY), V(-INFINITY), fall - exp(fall) - log_scale);
  }
  STEPPE_FORMULA_INLINE V slope(int k) const {
    const V fall = (loc - x) / scale, pull = expm1(fall);
    return (k == 0 ? pull : k == 1 ? -pull : fma(pull, fall, V(-1))) / scale;
  }
};

template <class V, class D = V>
struct Weibull {
  V x;
  D scale;
  V shape;
  using Parts = Terms<Term<Log, 1>, Term<Log, 2>>;
  using SlopeParts = Terms<>;

  STEPPE_FORMULA_INLINE V log_prob(V log_scale, V log_shape) const {
    const V log_z = log(x / scale);
    const V inside = weighted(shape - V(1), log_z) - exp(shape * log_z) + (log_shape - log_scale);
    return select(log_z == V(INFINITY), V(-INFINITY), inside);
  }
  STEPPE_FORMULA_INLINE V slope(int k) const {
    const V log_z = log(x / scale), pull = expm1(shape * log_z);
    if (k == 2) return fma(-log_z, pull, V(1) / shape);
    return k == 0 ? fma(-shape, pull, V(-1)) / x : shape * pull / scale;
  }
};

template <class V, class D = V>
struct Pareto {
  V x;
  D scale;
  V alpha;
  using Parts = Terms<Term<Log, 1>, Term<Log, 2>>;
  using SlopeParts = Terms<>;

  STEPPE_FORMULA_INLINE V log_prob(V log_scale, V log_alpha) const {
    const V inside = fma(-alpha - V(1), log1p((x - scale) / scale), log_alpha - log_scale);
    return select(x < scale, V(-INFINITY), inside);
  }
  STEPPE_FORMULA_INLINE V slope(int k) const {
    if (k == 2) return V(1) / alpha - log1p((x - scale) / scale);
    return k == 0 ? (-alpha - V(1)) / x : alpha / scale;
  }
};

// A shape of 0 is the exponential distribution, which both formulas pass through smoothly.
template <class V, class D = V>
struct GeneralizedPareto {
  V x, loc;
  D scale;
  V shape;
  using Parts = Terms<Term<Log, 2>>;
  using SlopeParts = Terms<>;

  STEPPE_FORMULA_INLINE V log_prob(V log_scale) const {
    const V z = (x - loc) / scale, u = weighted(shape, z);
    const V hazard = select(is_tiny(u), z, log1p(u) / shape);
    const V inside = -log_scale - weighted(shape + V(1), hazard);
    return select((z < V(0)) | (u < V(-1)), V(-INFINITY), inside);
  }
  STEPPE_FORMULA_INLINE V slope(int k) const {
    const V z = (x - loc) / scale, u = shape * z, damped_z = z / (u + V(1));
    if (k == 2) return fma(shape + V(1), damped_z, V(-1)) / scale;
    if (k != 3) return (k == 0 ? -shape - V(1) : shape + V(1)) / (scale * (u + V(1)));
    // log1p(u) is s + s^2 / 2 + ..., and its first term cancels analytically.
    const V s = shape * damped_z;
    const auto is_near = abs(s) < V(0.0625);
    const V series =
        power_series(select(is_near, s, V(0)), 1.0 / 2, 1.0 / 3, 1.0 / 4, 1.0 / 5, 1.0 / 6, 1.0 / 7,
                     1.0 / 8, 1.0 / 9, 1.0 / 10, 1.0 / 11, 1.0 / 12, 1.0 / 13, 1.0 / 14);
    const V far = select(is_near, V(1), shape);
    return select(is_near, damped_z * damped_z * series, (log1p(u) - s) / (far * far)) - damped_z;
  }
};

}  // namespace steppe::detail::math

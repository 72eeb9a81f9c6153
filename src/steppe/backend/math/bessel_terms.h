#pragma once

#include "steppe/backend/math/value.h"

// What the von Mises density needs of the Bessel functions I0 and I1. The series have only positive
// terms, and are plain arithmetic, so they also run over tensors.
namespace steppe::detail::math {

inline constexpr double kBesselFarFrom = 20;

// A series whose first term is 1, and the same with term k multiplied by k.
template <class V>
struct WeightedSeries {
  V sum, weighted_sum;
};

// Term k is the one before it times t / k^2 for I0 near zero, and for I0's asymptotic form times
// t (2k - 1)^2 / 8k.
template <bool kFar, int k = 1, class V>
STEPPE_FORMULA_INLINE WeightedSeries<V> bessel_series(V t) {
  const V ratio = t * V(kFar ? (2.0 * k - 1) * (2 * k - 1) / (8 * k) : 1.0 / (k * k));
  if constexpr (k == (kFar ? 26 : 36)) {
    return {ratio + V(1), fma(ratio, V(k), V(k - 1))};
  } else {
    const WeightedSeries<V> rest = bessel_series<kFar, k + 1>(t);
    return {fma(ratio, rest.sum, V(1)), fma(ratio, rest.weighted_sum, V(k - 1))};
  }
}

// log(I0(x)) - x, for a positive x.
template <class V>
STEPPE_FORMULA_CALLED V log_scaled_i0(V x) {
  const auto is_near = x < V(kBesselFarFrom);
  const V small = select(is_near, zero_if_tiny(x), V(0)), large = select(is_near, V(1), x);
  const V near = bessel_series<false>(small * small * V(0.25)).sum * exp(-small);
  const V far = bessel_series<true>(select(is_near, V(0), V(1) / large)).sum;
  return log(select(is_near, near, far / (sqrt(large) * V(2.50662827463100050242))));
}

// 1 - I1(x) / I0(x), which is minus the slope of log_scaled_i0.
template <class V>
STEPPE_FORMULA_CALLED V circular_variance(V x) {
  const auto is_near = x < V(kBesselFarFrom);
  const V small = select(is_near, x, V(1)), large = select(is_near, V(kBesselFarFrom), x);
  const WeightedSeries<V> near = bessel_series<false>(small * small * V(0.25));
  const WeightedSeries<V> far = bessel_series<true>(V(1) / large);
  return select(is_near, V(1) - near.weighted_sum * V(2) / (near.sum * small),
                (far.weighted_sum / far.sum + V(0.5)) / large);
}

}  // namespace steppe::detail::math

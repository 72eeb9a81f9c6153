#pragma once

#include "steppe/backend/math/density_terms.h"

// Forms that several densities share, and that neither overflow nor cancel.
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

}  // namespace steppe::detail::math

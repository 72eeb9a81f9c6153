#pragma once

#include <cstdint>

#include "steppe/backend/math/bessel_terms.h"
#include "steppe/backend/math/special.h"

// The costly parts of densities. Each reads one or two operands, so a back end can work it out once
// for each distinct value of those, however often they repeat.
namespace steppe::detail::math {

// X(name, its value for the operands a and b). A gradient's terms must exist as ops too.
#define STEPPE_TERMS(X)                                                                          \
  X(Log, log(a))                                                                                 \
  X(LogOfRest, log1p(-a))                                                                        \
  X(LogOfChance, log(clamp_probs(a, epsilon_of(a))))                                             \
  X(LogOfMiss, log1p(-clamp_probs(a, epsilon_of(a))))                                            \
  X(LogOfChanceInTrials, log(clamp_probs(a, least_chance(a, b))))                                \
  X(LogOfMissInTrials, log_of_miss(a, least_chance(a, b)))                                       \
  X(LogOfGap, log(a - b))                                                                        \
  X(LogOfLikelier, log_of_likelier(a))                                                           \
  X(LogGamma, log_gamma(a))                                                                      \
  X(LogFactorial, log_gamma(a + V(1)))                                                           \
  X(LogBeta, log_gamma(a) + log_gamma(b) - log_gamma(a + b))                                     \
  X(LogChoose, log_gamma(a + V(1)) - log_gamma(b + V(1)) - log_gamma(a - b + V(1)))              \
  X(LogMultichoose, log_multichoose(a, b))                                                       \
  X(LogBetaOfHalves, log_gamma(a* V(0.5)) + log_gamma(b * V(0.5)) - log_gamma((a + b) * V(0.5))) \
  X(LogScaledI0, log_scaled_i0(a))                                                               \
  X(CircularVariance, circular_variance(a))                                                      \
  X(LogOfTiltedPeak, log_of_tilted_peak(a))                                                      \
  X(TiltedMean, tilted_mean(a))                                                                  \
  X(StudentWidth, a* sqrt(b))                                                                    \
  X(StudentPeak, student_peak(a))                                                                \
  X(StudentPeakSlope, student_peak_slope(a))                                                     \
  X(Psi, psi(a))                                                                                 \
  X(PsiOfSum, psi(a + b))                                                                        \
  X(PsiOfHalf, psi(a* V(0.5)))                                                                   \
  X(PsiOfMean, psi((a + b) * V(0.5)))                                                            \
  X(FactorialSlope, psi(a + V(1)))                                                               \
  X(FactorialSlopeOfGap, psi(a - b + V(1)))

// Not scoped, which keeps the lists of terms readable.
enum TermKind : std::uint8_t {
#define STEPPE_ENUMERATOR(name, formula) name,
  STEPPE_TERMS(STEPPE_ENUMERATOR)
#undef STEPPE_ENUMERATOR
};

template <class V>
STEPPE_FORMULA_INLINE V epsilon_of(V /*x*/) {
  return V(kIsSingle<V> ? 0x1p-23 : 0x1p-52);
}

// As in PyTorch, a probability keeps away from 0 and 1, which a sigmoid soon reaches.
template <class V>
STEPPE_FORMULA_INLINE V clamp_probs(V probs, V least) {
  return select(probs < least, least, select(V(1) - probs < least, V(1) - least, probs));
}

// One rounding step, but less among so many trials that it would add to their mean.
template <class V>
STEPPE_FORMULA_INLINE V least_chance(V probs, V total) {
  constexpr double kManyTrials = 8192;
  return epsilon_of(probs) * V(kManyTrials) / select(total > V(kManyTrials), total, V(kManyTrials));
}

// log(1 - clamp_probs(probs, least)), where 1 - least may round to 1.
template <class V>
STEPPE_FORMULA_INLINE V log_of_miss(V probs, V least) {
  const auto is_sure = V(1) - probs < least;
  return select(is_sure, log(least), log1p(-select(is_sure | (probs < least), least, probs)));
}

// The terms of a slope nearly cancel around the mode of a family whose `size` is large. From
// kSingleFrom in float32, this takes the `careful` form, which is NaN where it does not apply.
// Tensors, which have no `Element`, are widened to float64 instead.
template <int kSingleFrom = 64, class V, class Careful>
STEPPE_FORMULA_INLINE V refined_slope(V direct, [[maybe_unused]] V size,
                                      [[maybe_unused]] Careful careful) {
  if constexpr (requires { typename V::Element; }) {
    const auto is_large = size >= V(kIsSingle<V> ? kSingleFrom : 1024);
    if (any(is_large)) [[unlikely]] {
      const V better = careful();
      return select(is_large & isfinite(better), better, direct);
    }
  }
  return direct;
}

// The logarithm of the larger of the two probabilities that these log odds stand for.
template <class V>
STEPPE_FORMULA_INLINE V log_of_likelier(V logits) {
  return -log1p(exp(-abs(logits)));
}

// log(choose(total + x - 1, x)).
template <class V>
STEPPE_FORMULA_INLINE V log_multichoose(V total, V x) {
  return select(x == V(0), V(0), log_gamma(total + x) - log_gamma(total) - log_gamma(x + V(1)));
}

// These two are of the density from 0 to 1 that is proportional to exp(tilt x).
template <class V>
STEPPE_FORMULA_INLINE V log_of_tilted_peak(V tilt) {
  return select(is_tiny(tilt), V(0), log(abs(tilt) / -expm1(-abs(tilt))));
}

template <class V>
STEPPE_FORMULA_INLINE V tilted_mean(V tilt) {
  const auto is_near = abs(tilt) < V(0.5);
  const V near = select(is_near, tilt, V(0)), far = select(is_near, V(1), abs(tilt));
  const V rise = power_series(near * near, 1.0 / 12, -1.0 / 720, 1.0 / 30240, -1.0 / 1209600,
                              1.0 / 47900160, -691.0 / 1307674368000, 1.0 / 74724249600);
  const V to_peak = V(1) / far + exp(-far) / expm1(-far);
  return select(is_near, fma(near, rise, V(0.5)), select(tilt < V(0), to_peak, V(1) - to_peak));
}

// The log density of Student's t at zero. For a large df, the two lgammas cancel analytically.
template <class V>
STEPPE_FORMULA_INLINE V student_peak(V df) {
  const V half = df * V(0.5), next = half + V(0.5);
  const V near = log_gamma(next) - log_gamma(half) - log(half) * V(0.5);
  const V far =
      fma(half, log1p(V(1) / df), V(-0.5)) + (stirling_error(next) - stirling_error(half));
  return select(half < V(kAsymptoticFrom), near, far) - V(kLogRootTwoPi);
}

// The slope along df falls as its square, so it needs care sooner than the others.
inline constexpr int kLargeDf = 16;

template <class V>
STEPPE_FORMULA_INLINE V student_peak_slope(V df) {
  const V direct = (psi(df * V(0.5) + V(0.5)) - psi(df * V(0.5)) - V(1) / df) * V(0.5);
  return refined_slope<kLargeDf>(direct, df, [=] {
    const V t = V(1) / df / df;
    return t * power_series(t, 1.0 / 4, -1.0 / 8, 1.0 / 4);
  });
}

template <TermKind kKind, class V>
STEPPE_FORMULA_INLINE V evaluate_term(V a, [[maybe_unused]] V b) {
#define STEPPE_CASE(name, formula) \
  if constexpr (kKind == TermKind::name) return formula;
  STEPPE_TERMS(STEPPE_CASE)
#undef STEPPE_CASE
}

// A term of the operands kA and kB. Of a gradient, only the slopes along the operands in the bit
// set kSlopes read it.
template <TermKind kKind, int kA, int kB = kA, unsigned kSlopes = ~0U>
struct Term {
  static constexpr TermKind kind = kKind;
  static constexpr int a = kA, b = kB;
  static constexpr unsigned slopes = kSlopes;
};

template <class... Each>
struct Terms {};

inline constexpr int kMaxTerms = 5;

}  // namespace steppe::detail::math

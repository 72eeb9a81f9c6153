#include "steppe/ops/density/divergence.h"

#include "steppe/ops/detail/pointwise.h"
#include "steppe/ops/elementwise/elementwise.h"
#include "steppe/ops/elementwise/special.h"
#include "steppe/ops/elementwise/weighted.h"

namespace steppe::detail {
namespace {

// clang-format off
constexpr Pointwise kTrigammaRest{"trigamma_rest", Formula::trigamma_rest, Promotion::ToFloat,
  "TrigammaRestBackward0", {kFirst},
  [](Backward& b) {
    const Tensor a = b.saved(0);
    b.give(0, b.grad() * (polygamma(2, a) + 1 / a / a));
  }};

constexpr Pointwise kDigammaRest{"digamma_rest", Formula::digamma_rest, Promotion::ToFloat,
  "DigammaRestBackward0", {kFirst},
  [](Backward& b) { b.give(0, b.grad() * kTrigammaRest({b.saved(0)})); }};

constexpr Pointwise kLgammaRest{"lgamma_rest", Formula::lgamma_rest, Promotion::ToFloat,
  "LgammaRestBackward0", {kFirst},
  [](Backward& b) { b.give(0, b.grad() * digamma_rest(b.saved(0))); }};

// The ratio counts for p only where p has mass and q has too, so that the gradient stays finite.
constexpr Pointwise kDivergenceTerm{"kl_divergence", Formula::divergence_term, Promotion::ToFloat,
  "DivergenceBackward0", {kFirst | kThird, kNothing, kFirst},
  [](Backward& b) {
    if (b.wants(0)) {
      const Tensor log_ratio = b.saved(2), counts = (b.saved(0) > 0) & isfinite(log_ratio);
      b.give(0, b.grad() * where(counts, -1 - log_ratio, -1));
    }
    b.give(1, b.grad());
    if (b.wants(2)) b.give(2, -weighted_mul(b.saved(0), b.grad()));
  }};
// clang-format on

}  // namespace

Tensor lgamma_rest(const Tensor& a) { return kLgammaRest({a}); }
Tensor digamma_rest(const Tensor& a) { return kDigammaRest({a}); }

Tensor divergence_terms(const Tensor& p, const Tensor& q, const Tensor& log_ratio) {
  return kDivergenceTerm({p, q, log_ratio});
}

}  // namespace steppe::detail

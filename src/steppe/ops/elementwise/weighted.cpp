#include "steppe/ops/elementwise/weighted.h"

#include "steppe/ops/detail/pointwise.h"
#include "steppe/ops/elementwise/elementwise.h"

namespace steppe::detail {
namespace {

// clang-format off
constexpr Pointwise kWeightedMul{"mul", Formula::weighted_mul, Promotion::ToFloat, "MulBackward0",
  {kSecond, kFirst},
  [](Backward& b) {
    if (b.wants(0)) b.give(0, weighted_mul(b.grad(), b.saved(1)));
    if (b.wants(1)) b.give(1, weighted_mul(b.grad(), b.saved(0)));
  }};

constexpr Pointwise kWeightedDiv{"div", Formula::weighted_div, Promotion::ToFloat, "DivBackward0",
  {kSecond, kBoth},
  [](Backward& b) {
    const Tensor x = b.saved(1);
    if (b.wants(0)) b.give(0, weighted_div(b.grad(), x));
    if (!b.wants(1)) return;
    b.give(1, weighted_mul(-b.grad(), weighted_div(weighted_div(b.saved(0), x), x)));
  }};

constexpr Pointwise kMassTimes{"mul", Formula::weighted_mul, Promotion::ToFloat, "MulBackward0",
  {kBoth, kFirst},
  [](Backward& b) {
    const Tensor mass = b.saved(0);
    if (b.wants(0)) {
      const Tensor x = b.saved(1);
      b.give(0, weighted_mul(b.grad(), where((mass == 0) & isinf(x), 0, x)));
    }
    if (b.wants(1)) b.give(1, weighted_mul(b.grad(), mass));
  }};
// clang-format on

}  // namespace

Tensor weighted_mul(const Tensor& weight, const Tensor& x) { return kWeightedMul({weight, x}); }
Tensor weighted_div(const Tensor& weight, const Tensor& x) { return kWeightedDiv({weight, x}); }
Tensor mass_times(const Tensor& mass, const Tensor& x) { return kMassTimes({mass, x}); }

}  // namespace steppe::detail

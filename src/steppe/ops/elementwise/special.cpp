// The special functions, each beside its gradient.
#include "steppe/ops/elementwise/special.h"

#include <cmath>
#include <numbers>

#include "steppe/dispatch/allocate.h"
#include "steppe/ops/density/density.h"
#include "steppe/ops/detail/erf_gradient.h"
#include "steppe/ops/detail/layer_parts.h"
#include "steppe/ops/detail/overwrite.h"
#include "steppe/ops/detail/pointwise.h"
#include "steppe/ops/detail/prelude.h"
#include "steppe/ops/elementwise/weighted.h"
#include "steppe/ops/shape/copy.h"
#include "steppe/ops/shape/factory.h"
#include "steppe/ops/shape/view.h"

namespace steppe {

namespace {

constexpr double kErfSlope = 2 * std::numbers::inv_sqrtpi;
constexpr double kRootTwoPi = std::numbers::sqrt2 / std::numbers::inv_sqrtpi;

// The kernel's time grows with the order, and the factorial of the next one overflows.
constexpr std::int64_t kHighestOrder = 170;

Tensor any_polygamma(std::int64_t n, const Tensor& input, const Tensor* target = nullptr);

// A number or an integer tensor must not take its own precision into a function such as log.
Tensor saved_like_grad(const Backward& b, std::size_t index) {
  return to(b.saved(index), b.grad().dtype());
}

template <int kSign>
void give_gamma_density(Backward& b) {
  if (b.wants(0)) {
    fail<ErrorKind::NotImplemented>(kSign > 0 ? "igamma" : "igammac",
                                    ": the derivative for input is not implemented");
  }
  const Tensor log_density = gamma_log_prob(b.saved(1), saved_like_grad(b, 0), 1, false);
  b.give(1, weighted_mul(b.grad(), exp(log_density)) * kSign);
}

// Far to the right the two terms cancel, and the asymptotic series takes over.
Tensor erfcx_slope(const Tensor& x) {
  const Tensor is_far = x > (x.dtype() == DType::Float64 ? 100 : 10);
  const Tensor near = where(is_far, 0, x), u = -0.5 / square(where(is_far, x, 1));
  return where(is_far, u * (1 + u * (3 + u * (15 + u * 105))) * kErfSlope,
               near * erfcx(near) * 2 - kErfSlope);
}

// For input * log(other + kShift).
template <int kShift>
void give_weighted_log(Backward& b) {
  const Tensor weight = b.saved(0);
  const Tensor other = saved_like_grad(b, 1);
  if (b.wants(0)) {
    const Tensor slope = kShift == 0 ? xlogy(b.grad(), other) : xlog1py(b.grad(), other);
    b.give(0, where((weight == 0) & (other <= -kShift), 0, slope));
  }
  if (b.wants(1)) b.give(1, weighted_div(b.grad() * weight, kShift == 0 ? other : other + kShift));
}

// clang-format off
constexpr Pointwise kLgamma{"lgamma", Formula::lgamma, Promotion::ToFloat, "LgammaBackward0",
  {kFirst}, [](Backward& b) { b.give(0, b.grad() * digamma(b.saved(0))); }};
constexpr Pointwise kDigamma{"digamma", Formula::digamma, Promotion::ToFloat, "DigammaBackward0",
  {kFirst}, [](Backward& b) { b.give(0, b.grad() * any_polygamma(1, b.saved(0))); }};
constexpr Pointwise kTrigamma{"polygamma", Formula::trigamma, Promotion::ToFloat,
  "PolygammaBackward0", {kFirst},
  [](Backward& b) { b.give(0, b.grad() * any_polygamma(2, b.saved(0))); }};
constexpr Pointwise kPolygamma{"polygamma", Formula::polygamma, Promotion::ToFloat,
  "PolygammaBackward0", {kBoth},
  [](Backward& b) {
    b.give(0, b.grad() * any_polygamma(item(b.saved(1)).to_int() + 1, b.saved(0)));
  }};

constexpr Pointwise kIgamma{"igamma", Formula::gammainc, Promotion::ToFloat, "IgammaBackward0",
  {kNothing, kBoth}, give_gamma_density<1>};
constexpr Pointwise kIgammac{"igammac", Formula::gammaincc, Promotion::ToFloat, "IgammacBackward0",
  {kNothing, kBoth}, give_gamma_density<-1>};

constexpr Pointwise kErfc{"erfc", Formula::erfc, Promotion::ToFloat, "ErfcBackward0", {kFirst},
  [](Backward& b) { b.give(0, erf_gradient(-b.grad(), b.saved(0))); }};
constexpr Pointwise kErfinv{"erfinv", Formula::erfinv, Promotion::ToFloat, "ErfinvBackward0",
  {kFirst}, [](Backward& b) { b.give(0, b.grad() * exp(square(erfinv(b.saved(0)))) / kErfSlope); }};

constexpr Pointwise kNdtri{"ndtri", Formula::ndtri, Promotion::ToFloat, "SpecialNdtriBackward0",
  {kResult},
  [](Backward& b) {
    b.give(0, weighted_mul(b.grad(), exp(square(b.saved(0)) * 0.5) * kRootTwoPi));
  }};

constexpr Pointwise kErfcx{"erfcx", Formula::erfcx, Promotion::ToFloat, "SpecialErfcxBackward0",
  {kFirst}, [](Backward& b) { b.give(0, b.grad() * erfcx_slope(widened(b.saved(0)))); }};
// The density over the distribution function, in a form that holds in both tails.
constexpr Pointwise kLogNdtr{"log_ndtr", Formula::log_ndtr, Promotion::ToFloat,
  "SpecialLogNdtrBackward0", {kFirst},
  [](Backward& b) {
    const Tensor x = widened(b.saved(0)), is_left = x < 0;
    const Tensor left = where(is_left, x, 0), right = where(is_left, 0, x);
    const Tensor ratio = where(is_left, 2 / erfcx(left * -std::sqrt(0.5)),
                               exp(square(right) * -0.5 - log_ndtr(right)));
    b.give(0, b.grad() * ratio / kRootTwoPi);
  }};
constexpr Pointwise kZeta{"zeta", Formula::zeta, Promotion::ToFloat, "SpecialZetaBackward0",
  {kNothing, kBoth},
  [](Backward& b) {
    if (b.wants(0)) {
      fail<ErrorKind::NotImplemented>("zeta: the derivative for input is not implemented");
    }
    const Tensor s = saved_like_grad(b, 0);
    b.give(1, -b.grad() * s * zeta(s + 1, b.saved(1)));
  }};

constexpr Pointwise kXlogy{"xlogy", Formula::xlogy, Promotion::ToFloat, "XlogyBackward0",
  {kBoth, kBoth}, give_weighted_log<0>};
constexpr Pointwise kXlog1py{"xlog1py", Formula::xlog1py, Promotion::ToFloat,
  "SpecialXlog1PyBackward0", {kBoth, kBoth}, give_weighted_log<1>};
// clang-format on

Tensor any_polygamma(std::int64_t n, const Tensor& input, const Tensor* target) {
  if (n >= 2) return kPolygamma.into_or_new(target, {input, number(n)});
  return (n == 0 ? kDigamma : kTrigamma).into_or_new(target, {input});
}

std::int64_t checked_order(std::int64_t n) {
  if (n < 0 || n > kHighestOrder) {
    fail("polygamma: expected n from 0 to ", kHighestOrder, ", but got ", n);
  }
  return n;
}

}  // namespace

Tensor lgamma(const Tensor& input) { return kLgamma({input}); }
Tensor lgamma_(const Tensor& input) { return kLgamma.into(input, {input}); }
Tensor digamma(const Tensor& input) { return kDigamma({input}); }
Tensor digamma_(const Tensor& input) { return kDigamma.into(input, {input}); }

Tensor polygamma(std::int64_t n, const Tensor& input) {
  return any_polygamma(checked_order(n), input);
}
Tensor polygamma_(const Tensor& input, std::int64_t n) {
  return any_polygamma(checked_order(n), input, &input);
}

Tensor igamma(const Tensor& input, const Tensor& other) { return kIgamma({input, other}); }
Tensor igammac(const Tensor& input, const Tensor& other) { return kIgammac({input, other}); }
Tensor igamma_(const Tensor& input, const Tensor& other) {
  return kIgamma.into(input, {input, other});
}
Tensor igammac_(const Tensor& input, const Tensor& other) {
  return kIgammac.into(input, {input, other});
}

Tensor erfc(const Tensor& input) { return kErfc({input}); }
Tensor erfc_(const Tensor& input) { return kErfc.into(input, {input}); }
Tensor erfinv(const Tensor& input) { return kErfinv({input}); }
Tensor erfinv_(const Tensor& input) { return kErfinv.into(input, {input}); }
Tensor ndtri(const Tensor& input) { return kNdtri({input}); }

Tensor xlogy(const TensorOrScalar& input, const TensorOrScalar& other) {
  return kXlogy({input.tensor(), other.tensor()});
}
Tensor xlogy_(const Tensor& input, const TensorOrScalar& other) {
  return kXlogy.into(input, {input, other.tensor()});
}
Tensor xlog1py(const TensorOrScalar& input, const TensorOrScalar& other) {
  return kXlog1py({input.tensor(), other.tensor()});
}

Tensor erfcx(const Tensor& input) { return kErfcx({input}); }
Tensor log_ndtr(const Tensor& input) { return kLogNdtr({input}); }
Tensor zeta(const TensorOrScalar& input, const TensorOrScalar& other) {
  return kZeta({input.tensor(), other.tensor()});
}

Tensor mvlgamma(const Tensor& input, std::int64_t p) {
  if (p < 1) fail("mvlgamma: expected p of at least 1, but got ", p);
  if (input.dtype() == DType::Bool) fail("mvlgamma: not defined for bool tensors");
  const DType dtype = result_type(input, 1.0);
  const Tensor x = to(input, compute_type(dtype));
  const auto n = static_cast<double>(p);
  Dims column(input.dim() + 1, 1);
  column[0] = p;
  const Tensor steps = arange(0.0, n / 2, 0.5, {.dtype = x.dtype(), .device = x.device()});
  const Tensor total = sum(lgamma(x - view(steps, column)), {0});
  return to(total + n * (n - 1) / 4 * std::log(std::numbers::pi), dtype);
}
Tensor mvlgamma_(const Tensor& input, std::int64_t p) {
  return overwrite("mvlgamma_", input, {}, [p](const Tensor& x) { return mvlgamma(x, p); });
}

}  // namespace steppe

// Elementwise ops of one tensor, each beside its gradient.
#include <limits>
#include <numbers>

#include "steppe/ops/detail/complex_support.h"
#include "steppe/ops/detail/erf_gradient.h"
#include "steppe/ops/detail/layer_parts.h"
#include "steppe/ops/detail/pointwise.h"
#include "steppe/ops/detail/prelude.h"
#include "steppe/ops/detail/window.h"
#include "steppe/ops/elementwise/exports.h"
#include "steppe/ops/elementwise/weighted.h"
#include "steppe/ops/shape/copy.h"

namespace steppe {

namespace {

// Fused gradients of activations. They take (grad, result), and are ops so that they have
// gradients.
// clang-format off
extern const Pointwise kReluGradient;
const Pointwise kReluGradient{"relu_backward", Formula::relu_backward, Promotion::Common,
  "ThresholdBackwardBackward0", {kSecond, kNothing},
  [](Backward& b) {
    if (b.wants(0)) b.give(0, kReluGradient({b.grad(), b.saved(1)}));
    if (b.wants(1)) b.give(1, zero_gradient(b.input_type(1)));
  }};

extern const Pointwise kSigmoidGradient;
const Pointwise kSigmoidGradient{"sigmoid_backward", Formula::sigmoid_backward, Promotion::Common,
  "SigmoidBackwardBackward0", {kSecond, kBoth},
  [](Backward& b) {
    if (b.wants(0)) b.give(0, kSigmoidGradient({b.grad(), b.saved(1)}));
    if (b.wants(1)) b.give(1, b.grad() * b.saved(0) * sub(1, b.saved(1), 2));
  }};
// clang-format on

void give_zero(Backward& b) { b.give(0, zero_gradient(b.input_type(0))); }

// An integer is already whole.
Tensor rounded(const Pointwise& op, const Tensor& input) {
  return is_integer(input.dtype()) ? clone(input) : op({input});
}
Tensor round_in_place(const Pointwise& op, const Tensor& input) {
  return is_integer(input.dtype()) ? copy_(input, input) : op.into(input, {input});
}

}  // namespace

// clang-format off
constexpr Pointwise kNeg{"neg", Formula::neg, Promotion::NoBool, "NegBackward0", {},
  [](Backward& b) { b.give(0, -b.grad()); }};
Tensor neg(const Tensor& input) { return kNeg({input}); }
Tensor neg_(const Tensor& input) { return kNeg.into(input, {input}); }

constexpr Pointwise kAbs{"abs", Formula::abs, Promotion::NoBool, "AbsBackward0", {kFirst},
  [](Backward& b) { b.give(0, b.grad() * sign(b.saved(0))); }};
Tensor abs(const Tensor& input) { return is_complex(input.dtype()) ? complex_abs(input) : kAbs({input}); }
Tensor abs_(const Tensor& input) { return kAbs.into(input, {check_real("abs_", input)}); }

constexpr Pointwise kSign{"sign", Formula::sign, Promotion::Common, "SignBackward0", {}, give_zero};
Tensor sign(const Tensor& input) { return kSign({input}); }
Tensor sign_(const Tensor& input) { return kSign.into(input, {input}); }

constexpr Pointwise kSquare{"square", Formula::square, Promotion::NoBool,
  "SquareBackward0", {kFirst},
  [](Backward& b) {
    const Tensor x = b.saved(0);
    b.give(0, weighted_mul(b.grad(), x + x));
  }};
Tensor square(const Tensor& input) { return kSquare({input}); }
Tensor square_(const Tensor& input) { return kSquare.into(input, {input}); }

constexpr Pointwise kRelu{"relu", Formula::relu, Promotion::NoBool, "ReluBackward0", {kResult},
  [](Backward& b) { b.give(0, kReluGradient({b.grad(), b.saved(0)})); }};
Tensor relu(const Tensor& input) { return kRelu({input}); }
Tensor relu_(const Tensor& input) { return kRelu.into(input, {input}); }

constexpr Pointwise kReciprocal{"reciprocal", Formula::reciprocal, Promotion::ToFloat,
  "ReciprocalBackward0", {kResult},
  [](Backward& b) { b.give(0, weighted_mul(-b.grad(), square(b.saved(0)))); }};
Tensor reciprocal(const Tensor& input) { return kReciprocal({input}); }
Tensor reciprocal_(const Tensor& input) { return kReciprocal.into(input, {input}); }

constexpr Pointwise kSqrt{"sqrt", Formula::sqrt, Promotion::ToFloat, "SqrtBackward0", {kResult},
  [](Backward& b) {
    const Tensor y = b.saved(0);
    b.give(0, weighted_div(b.grad(), y + y));
  }};
Tensor sqrt(const Tensor& input) { return kSqrt({input}); }
Tensor sqrt_(const Tensor& input) { return kSqrt.into(input, {input}); }

constexpr Pointwise kRsqrt{"rsqrt", Formula::rsqrt, Promotion::ToFloat, "RsqrtBackward0", {kResult},
  [](Backward& b) {
    const Tensor y = b.saved(0);
    b.give(0, weighted_mul(b.grad() * -0.5, square(y) * y));
  }};
Tensor rsqrt(const Tensor& input) { return kRsqrt({input}); }
Tensor rsqrt_(const Tensor& input) { return kRsqrt.into(input, {input}); }

constexpr Pointwise kExp{"exp", Formula::exp, Promotion::ToFloat, "ExpBackward0", {kResult},
  [](Backward& b) { b.give(0, weighted_mul(b.grad(), b.saved(0))); }};
Tensor exp(const Tensor& input) { return kExp({input}); }
Tensor exp_(const Tensor& input) { return kExp.into(input, {input}); }

constexpr Pointwise kExp2{"exp2", Formula::exp2, Promotion::ToFloat, "Exp2Backward0", {kResult},
  [](Backward& b) { b.give(0, b.grad() * b.saved(0) * std::numbers::ln2); }};
Tensor exp2(const Tensor& input) { return kExp2({input}); }
Tensor exp2_(const Tensor& input) { return kExp2.into(input, {input}); }

constexpr Pointwise kExpm1{"expm1", Formula::expm1, Promotion::ToFloat, "Expm1Backward0", {kResult},
  [](Backward& b) { b.give(0, weighted_mul(b.grad(), b.saved(0) + 1)); }};
Tensor expm1(const Tensor& input) { return kExpm1({input}); }
Tensor expm1_(const Tensor& input) { return kExpm1.into(input, {input}); }

constexpr Pointwise kLog{"log", Formula::log, Promotion::ToFloat, "LogBackward0", {kFirst},
  [](Backward& b) { b.give(0, weighted_div(b.grad(), b.saved(0))); }};
Tensor log(const Tensor& input) { return kLog({input}); }
Tensor log_(const Tensor& input) { return kLog.into(input, {input}); }

constexpr Pointwise kLog1P{"log1p", Formula::log1p, Promotion::ToFloat, "Log1PBackward0", {kFirst},
  [](Backward& b) { b.give(0, weighted_div(b.grad(), b.saved(0) + 1)); }};
Tensor log1p(const Tensor& input) { return kLog1P({input}); }
Tensor log1p_(const Tensor& input) { return kLog1P.into(input, {input}); }

constexpr Pointwise kLog2{"log2", Formula::log2, Promotion::ToFloat, "Log2Backward0", {kFirst},
  [](Backward& b) { b.give(0, weighted_div(b.grad(), b.saved(0) * std::numbers::ln2)); }};
Tensor log2(const Tensor& input) { return kLog2({input}); }
Tensor log2_(const Tensor& input) { return kLog2.into(input, {input}); }

constexpr Pointwise kLog10{"log10", Formula::log10, Promotion::ToFloat, "Log10Backward0", {kFirst},
  [](Backward& b) { b.give(0, weighted_div(b.grad(), b.saved(0) * std::numbers::ln10)); }};
Tensor log10(const Tensor& input) { return kLog10({input}); }
Tensor log10_(const Tensor& input) { return kLog10.into(input, {input}); }

constexpr Pointwise kSigmoid{"sigmoid", Formula::sigmoid, Promotion::ToFloat,
  "SigmoidBackward0", {kResult},
  [](Backward& b) { b.give(0, kSigmoidGradient({b.grad(), b.saved(0)})); }};
Tensor sigmoid(const Tensor& input) { return kSigmoid({input}); }
Tensor sigmoid_(const Tensor& input) { return kSigmoid.into(input, {input}); }

constexpr Pointwise kErf{"erf", Formula::erf, Promotion::ToFloat, "ErfBackward0", {kFirst},
  [](Backward& b) { b.give(0, erf_gradient(b.grad(), b.saved(0))); }};
Tensor erf(const Tensor& input) { return kErf({input}); }
Tensor erf_(const Tensor& input) { return kErf.into(input, {input}); }

constexpr Pointwise kFloor{"floor", Formula::floor, Promotion::NoBool, "FloorBackward0", {},
  give_zero};
Tensor floor(const Tensor& input) { return rounded(kFloor, input); }
Tensor floor_(const Tensor& input) { return round_in_place(kFloor, input); }

constexpr Pointwise kCeil{"ceil", Formula::ceil, Promotion::NoBool, "CeilBackward0", {},
  give_zero};
Tensor ceil(const Tensor& input) { return rounded(kCeil, input); }
Tensor ceil_(const Tensor& input) { return round_in_place(kCeil, input); }

constexpr Pointwise kRound{"round", Formula::round, Promotion::NoBool, "RoundBackward0", {},
  give_zero};
Tensor round(const Tensor& input) { return rounded(kRound, input); }
Tensor round_(const Tensor& input) { return round_in_place(kRound, input); }

constexpr Pointwise kTrunc{"trunc", Formula::trunc, Promotion::NoBool, "TruncBackward0", {},
  give_zero};
Tensor trunc(const Tensor& input) { return rounded(kTrunc, input); }
Tensor trunc_(const Tensor& input) { return round_in_place(kTrunc, input); }

constexpr Pointwise kFrac{"frac", Formula::frac, Promotion::Common, "FracBackward0", {},
  [](Backward& b) { b.give(0, b.grad()); }};
Tensor frac(const Tensor& input) { return kFrac({check_floating("frac", input)}); }
Tensor frac_(const Tensor& input) { return kFrac.into(input, {check_floating("frac_", input)}); }

constexpr Pointwise kLogit{"logit", Formula::logit, Promotion::ToFloat, "LogitBackward0", {kFirst},
  [](Backward& b) {
    const Tensor x = b.saved(0), variance = x * (1 - x);
    constexpr double kNaN = std::numeric_limits<double>::quiet_NaN();
    b.give(0, where(variance < 0, kNaN, weighted_div(b.grad(), variance)));
  }};
// clang-format on

Tensor logit(const Tensor& input, std::optional<double> eps) {
  if (!eps || *eps < 0) return kLogit({input});
  // An input that lies on a bound keeps its gradient, which clamp would drop.
  const Tensor x = widened(is_differentiable(input.dtype()) ? input : to(input, default_dtype()));
  const Tensor bounded = where(x < *eps, *eps, where(x > 1 - *eps, 1 - *eps, x));
  return to(kLogit({bounded}), is_half(input.dtype()) ? input.dtype() : x.dtype());
}
Tensor logit_(const Tensor& input, std::optional<double> eps) {
  if (!eps || !is_floating(input.dtype())) return kLogit.into(input, {input});
  return copy_(input, logit(*eps < 0 ? clone(input) : input, eps));
}

std::span<const Export> detail::unary_exports() {
  static constexpr Export kExports[] = {
      {"neg", neg, neg_, "The negative of each element."},
      {"abs", abs, abs_, "The magnitude of each element."},
      {"sign", sign, sign_, "-1, 0 or 1, by the sign of each element."},
      {"square", square, square_, "The square of each element."},
      {"relu", relu, relu_, "Each element, with negative ones replaced by zero."},
      {"reciprocal", reciprocal, reciprocal_, "1 / x for each element."},
      {"sqrt", sqrt, sqrt_, "The square root of each element."},
      {"rsqrt", rsqrt, rsqrt_, "1 / sqrt(x) for each element."},
      {"exp", exp, exp_, "e to the power of each element."},
      {"exp2", exp2, exp2_, "2 to the power of each element."},
      {"expm1", expm1, expm1_, "exp(x) - 1, accurate near zero."},
      {"log", log, log_, "The natural logarithm of each element."},
      {"log1p", log1p, log1p_, "log(1 + x), accurate near zero."},
      {"log2", log2, log2_, "The base-2 logarithm of each element."},
      {"log10", log10, log10_, "The base-10 logarithm of each element."},
      {"sigmoid", sigmoid, sigmoid_, "1 / (1 + exp(-x)) for each element."},
      {"erf", erf, erf_, "The error function of each element."},
      {"floor", floor, floor_, "Each element, rounded down."},
      {"ceil", ceil, ceil_, "Each element, rounded up."},
      {"round", round, round_, "Each element, rounded to the nearest integer, with ties to even."},
      {"trunc", trunc, trunc_, "Each element, rounded towards zero."},
      {"frac", frac, frac_, "x - trunc(x) for each element."},
  };
  return kExports;
}

}  // namespace steppe

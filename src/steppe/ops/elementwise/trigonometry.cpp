// The rarer elementwise ops: formulas beside their gradients, then compositions.
#include "steppe/ops/elementwise/math.h"

#include <limits>
#include <numbers>

#include "steppe/core/number_range.h"
#include "steppe/dispatch/allocate.h"
#include "steppe/graph/graph.h"
#include "steppe/ops/detail/layer_parts.h"
#include "steppe/ops/elementwise/weighted.h"
#include "steppe/ops/shape/view.h"

namespace steppe {

using namespace detail;

namespace {

constexpr std::uint8_t kBoth = kFirst | kSecond;
constexpr double kInfinity = std::numeric_limits<double>::infinity();
constexpr double kDegree = std::numbers::pi / 180;

Tensor one_less_square(const Tensor& x) { return (1 - x) * (1 + x); }

// In terms of the result, as tan's gradient is.
Tensor tan_curvature(const Tensor& y, double /*unused*/) { return y + y; }
Tensor atan_curvature(const Tensor& x, double /*unused*/) {
  const Tensor slope = 1 / (square(x) + 1);
  return x * slope * slope * -2;
}

// A tie shares the gradient. A NaN gets none, unless it is the first of two.
template <Tensor (*wins)(const TensorOrScalar&, const TensorOrScalar&)>
void give_to_number(Backward& b) {
  const Tensor input = b.saved(0), other = b.saved(1);
  const Tensor tied = input == other, first = wins(input, other) | isnan(other);
  const Tensor shared = where(tied, b.grad() * 0.5, b.grad());
  if (b.wants(0)) b.give(0, where(first | tied, shared, 0));
  if (b.wants(1)) b.give(1, where(first, 0, shared));
}

// clang-format off
constexpr Pointwise kFmax{"fmax", Formula::fmax, Promotion::Common, "FmaxBackward0",
  {kBoth, kBoth}, give_to_number<gt>};
constexpr Pointwise kFmin{"fmin", Formula::fmin, Promotion::Common, "FminBackward0",
  {kBoth, kBoth}, give_to_number<lt>};

constexpr Pointwise kFrac{"frac", Formula::frac, Promotion::Common, "FracBackward0", {},
  [](Backward& b) { b.give(0, b.grad()); }};

constexpr Pointwise kAddcmul{"addcmul", Formula::add_scaled, Promotion::Common, "AddcmulBackward0",
  {kNothing, kThird, kSecond},
  [](Backward& b) {
    b.give(0, b.grad());
    if (b.wants(1)) b.give(1, b.grad() * b.saved(2));
    if (b.wants(2)) b.give(2, b.grad() * b.saved(1));
  }};

constexpr Pointwise kAddcdiv{"addcdiv", Formula::add_quotient, Promotion::Common,
  "AddcdivBackward0", {kNothing, kThird, kSecond | kThird},
  [](Backward& b) {
    b.give(0, b.grad());
    if (b.wants(1)) b.give(1, b.grad() / b.saved(2));
    if (b.wants(2)) b.give(2, -b.grad() * (b.saved(1) / b.saved(2) / b.saved(2)));
  }};

constexpr Pointwise kLogit{"logit", Formula::logit, Promotion::ToFloat, "LogitBackward0", {kFirst},
  [](Backward& b) {
    const Tensor x = b.saved(0), variance = x * (1 - x);
    constexpr double kNaN = std::numeric_limits<double>::quiet_NaN();
    b.give(0, where(variance < 0, kNaN, weighted_div(b.grad(), variance)));
  }};

// At the origin, these two have a gradient of zero.
Tensor nonzero_radius(const Tensor& a, const Tensor& b) {
  const Tensor radius = hypot(a, b);
  return where(radius == 0, 1, radius);
}

constexpr Pointwise kAtan2{"atan2", Formula::atan2, Promotion::ToFloat, "Atan2Backward0",
  {kBoth, kBoth},
  [](Backward& b) {
    const Tensor y = b.saved(0), x = b.saved(1), radius = nonzero_radius(y, x);
    if (b.wants(0)) b.give(0, b.grad() * (x / radius / radius));
    if (b.wants(1)) b.give(1, -b.grad() * (y / radius / radius));
  }};

constexpr Pointwise kHypot{"hypot", Formula::hypot, Promotion::ToFloat, "HypotBackward0",
  {kBoth, kBoth},
  [](Backward& b) {
    const Tensor radius = nonzero_radius(b.saved(0), b.saved(1));
    for (const int i : {0, 1}) {
      if (b.wants(i)) b.give(i, b.grad() * (b.saved(i) / radius));
    }
  }};

constexpr Pointwise kCopysign{"copysign", Formula::copysign, Promotion::ToFloat,
  "CopysignBackward0", {kBoth, kNothing},
  [](Backward& b) {
    if (b.wants(0)) b.give(0, b.grad() * sign(b.saved(0)) * copysign(1, b.saved(1)));
    if (b.wants(1)) b.give(1, zero_gradient(b.input_type(1)));
  }};

constexpr Pointwise kLogaddexp{"logaddexp", Formula::logaddexp, Promotion::ToFloat,
  "LogaddexpBackward0", {kBoth, kBoth},
  [](Backward& b) {
    for (const int i : {0, 1}) {
      if (!b.wants(i)) continue;
      // A term of -inf has no share, even of a sum of -inf.
      const Tensor own = b.saved(i), other = b.saved(1 - i);
      b.give(i, b.grad() * sigmoid(where(own == -kInfinity, -kInfinity, own - other)));
    }
  }};

constexpr Pointwise kLerp{"lerp", Formula::lerp, Promotion::Common, "LerpBackward0",
  {kThird, kThird, kBoth},
  [](Backward& b) {
    if (b.wants(0)) b.give(0, b.grad() - b.grad() * b.saved(2));
    if (b.wants(1)) b.give(1, b.grad() * b.saved(2));
    if (b.wants(2)) b.give(2, b.grad() * (b.saved(1) - b.saved(0)));
  }};
// clang-format on

constexpr Pointwise kNanToNum =
    chained<Formula::nan_to_num_backward>("nan_to_num", Formula::nan_to_num, "NanToNumBackward0");
constexpr Pointwise kLeftShift{"bitwise_left_shift", Formula::left_shift, Promotion::Bits};
constexpr Pointwise kRightShift{"bitwise_right_shift", Formula::right_shift, Promotion::Bits};

void check_lerp(const Tensor& input, const Tensor& end, const Tensor& weight) {
  check_floating("lerp", input);
  if (end.dtype() != input.dtype() || (weight.dim() > 0 && weight.dtype() != input.dtype())) {
    fail("lerp: expected an end and a weight of the input's dtype ", input.dtype(), ", but got ",
         end.dtype() != input.dtype() ? end.dtype() : weight.dtype());
  }
}

// The factors of addcmul and addcdiv, in the dtype of the sum.
struct Factors {
  Factors(const Tensor& input, const Tensor& tensor1, const Tensor& tensor2)
      : dtype(common_dtype({input, tensor1, tensor2})),
        first(to(tensor1, dtype)),
        second(to(tensor2, dtype)) {}

  DType dtype;
  Tensor first, second;
};

// A narrow product may overflow where its scaled value does not, so it is made in float32.
Tensor widened(const Tensor& x) { return is_half(x.dtype()) ? to(x, DType::Float32) : x; }

Tensor add_term(const Tensor& input, const Factors& factors, bool divide, Scalar value,
                bool in_place) {
  // A formula has no room for a fourth argument, so any other value takes a second pass.
  if (value.to_double() == 1) {
    const Pointwise& op = divide ? kAddcdiv : kAddcmul;
    return in_place ? op.into(input, {input, factors.first, factors.second})
                    : op({input, factors.first, factors.second});
  }
  const auto operand = [&](const Tensor& x) {
    // The gradient will read the factors after the input has changed.
    return in_place && wants_grad(factors.first, factors.second) && may_overlap(input, x)
               ? clone(widened(x))
               : widened(x);
  };
  const Tensor a = operand(factors.first), b = operand(factors.second);
  const Tensor term = divide ? a / b : a * b;
  if (!is_floating(factors.dtype)) value = value.to_int();
  return in_place ? add_(input, term, value) : to(add(input, term, value), factors.dtype);
}

Factors divisible(const Tensor& input, const Tensor& tensor1, const Tensor& tensor2) {
  if (!is_floating(tensor1.dtype()) && !is_floating(tensor2.dtype())) {
    fail("addcdiv: expected a floating dividend or divisor, but got ", tensor1.dtype(), " and ",
         tensor2.dtype());
  }
  return {input, tensor1, tensor2};
}

Tensor floating(const Tensor& input) {
  return is_floating(input.dtype()) ? input : to(input, default_dtype());
}

}  // namespace

// The gradient is an expression in `grad` and in `saved`, which is the input or the result.
#define STEPPE_UNARY(name, Name, reads, gradient)                                             \
  static constexpr Pointwise k##Name{                                                         \
      #name, Formula::name, Promotion::ToFloat, #Name "Backward0", {reads}, [](Backward& b) { \
        const Tensor &grad = b.grad(), saved = b.saved(0);                                    \
        b.give(0, gradient);                                                                  \
      }};                                                                                     \
  Tensor name(const Tensor& input) { return k##Name({input}); }                               \
  Tensor name##_(const Tensor& input) { return k##Name.into(input, {input}); }

// clang-format off
STEPPE_UNARY(tan, Tan, kResult, (chain<Formula::tan_backward, tan_curvature>(grad, saved)))
STEPPE_UNARY(asin, Asin, kFirst, grad * rsqrt(one_less_square(saved)))
STEPPE_UNARY(acos, Acos, kFirst, grad * -rsqrt(one_less_square(saved)))
STEPPE_UNARY(atan, Atan, kFirst, (chain<Formula::atan_backward, atan_curvature>(grad, saved)))
STEPPE_UNARY(sinh, Sinh, kFirst, grad * cosh(saved))
STEPPE_UNARY(cosh, Cosh, kFirst, grad * sinh(saved))
STEPPE_UNARY(asinh, Asinh, kFirst, grad / hypot(saved, 1))
STEPPE_UNARY(acosh, Acosh, kFirst, grad * rsqrt((saved - 1) * (saved + 1)))
STEPPE_UNARY(atanh, Atanh, kFirst, grad / one_less_square(saved))
STEPPE_UNARY(exp2, Exp2, kResult, grad * saved * std::numbers::ln2)
// clang-format on

#define STEPPE_BINARY(name, op)                                           \
  Tensor name(const TensorOrScalar& input, const TensorOrScalar& other) { \
    return (op)({input.tensor(), other.tensor()});                        \
  }                                                                       \
  Tensor name##_(const Tensor& input, const TensorOrScalar& other) {      \
    return (op).into(input, {input, other.tensor()});                     \
  }

STEPPE_BINARY(atan2, kAtan2)
STEPPE_BINARY(hypot, kHypot)
STEPPE_BINARY(copysign, kCopysign)
STEPPE_BINARY(bitwise_left_shift, kLeftShift)
STEPPE_BINARY(bitwise_right_shift, kRightShift)

Tensor logaddexp(const TensorOrScalar& input, const TensorOrScalar& other) {
  return kLogaddexp({input.tensor(), other.tensor()});
}

Tensor logit(const Tensor& input, std::optional<double> eps) {
  if (!eps || *eps < 0) return kLogit({input});
  // An input that lies on a bound keeps its gradient, which clamp would drop.
  const Tensor x = widened(floating(input));
  const Tensor bounded = where(x < *eps, *eps, where(x > 1 - *eps, 1 - *eps, x));
  return to(kLogit({bounded}), is_half(input.dtype()) ? input.dtype() : x.dtype());
}
Tensor logit_(const Tensor& input, std::optional<double> eps) {
  if (!eps || !is_floating(input.dtype())) return kLogit.into(input, {input});
  return copy_(input, logit(*eps < 0 ? clone(input) : input, eps));
}

Tensor lerp(const Tensor& input, const Tensor& end, const TensorOrScalar& weight) {
  check_lerp(input, end, weight.tensor());
  return kLerp({input, end, weight.tensor()});
}
Tensor lerp_(const Tensor& input, const Tensor& end, const TensorOrScalar& weight) {
  check_lerp(input, end, weight.tensor());
  return kLerp.into(input, {input, end, weight.tensor()});
}

Tensor addcmul(const Tensor& input, const Tensor& tensor1, const Tensor& tensor2, Scalar value) {
  return add_term(input, {input, tensor1, tensor2}, false, value, false);
}
Tensor addcmul_(const Tensor& input, const Tensor& tensor1, const Tensor& tensor2, Scalar value) {
  return add_term(input, {input, tensor1, tensor2}, false, value, true);
}
Tensor addcdiv(const Tensor& input, const Tensor& tensor1, const Tensor& tensor2, Scalar value) {
  return add_term(input, divisible(input, tensor1, tensor2), true, value, false);
}
Tensor addcdiv_(const Tensor& input, const Tensor& tensor1, const Tensor& tensor2, Scalar value) {
  return add_term(input, divisible(input, tensor1, tensor2), true, value, true);
}

Tensor frac(const Tensor& input) { return kFrac({check_floating("frac", input)}); }
Tensor frac_(const Tensor& input) { return kFrac.into(input, {check_floating("frac_", input)}); }

Tensor deg2rad(const Tensor& input) { return input * kDegree; }
Tensor deg2rad_(const Tensor& input) { return mul_(input, kDegree); }
Tensor rad2deg(const Tensor& input) { return input * (1 / kDegree); }
Tensor rad2deg_(const Tensor& input) { return mul_(input, 1 / kDegree); }

Tensor fmax(const Tensor& input, const Tensor& other) { return kFmax({input, other}); }
Tensor fmin(const Tensor& input, const Tensor& other) { return kFmin({input, other}); }

Tensor nan_to_num(const Tensor& input, std::optional<double> nan, std::optional<double> posinf,
                  std::optional<double> neginf) {
  if (!is_floating(input.dtype())) return clone(input);
  const double limit = largest_finite(input.dtype());
  if (posinf.value_or(limit) == -neginf.value_or(-limit)) {
    return kNanToNum({input, number(nan.value_or(0)), number(posinf.value_or(limit))});
  }
  const Tensor numbers = where(isnan(input), nan.value_or(0), input);
  const Tensor capped = where(isposinf(input), posinf.value_or(limit), numbers);
  return where(isneginf(input), neginf.value_or(-limit), capped);
}
Tensor nan_to_num_(const Tensor& input, std::optional<double> nan, std::optional<double> posinf,
                   std::optional<double> neginf) {
  return copy_(input, nan_to_num(wants_grad(input) ? clone(input) : input, nan, posinf, neginf));
}

Tensor signbit(const Tensor& input) {
  return is_floating(input.dtype()) ? copysign(1, detach(input)) < 0 : input < 0;
}
Tensor isposinf(const Tensor& input) { return input == kInfinity; }
Tensor isneginf(const Tensor& input) { return input == -kInfinity; }

}  // namespace steppe

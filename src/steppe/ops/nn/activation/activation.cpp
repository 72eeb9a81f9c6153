// Each activation is one formula, and its gradient another. Second derivatives are written in ops.
#include "steppe/ops/nn/activation/activation.h"

#include <limits>

#include "steppe/backend/math/formulas.h"
#include "steppe/core/number_range.h"
#include "steppe/dispatch/allocate.h"
#include "steppe/ops/detail/layer_parts.h"
#include "steppe/ops/detail/prelude.h"
#include "steppe/ops/nn/activation/softmax.h"
#include "steppe/ops/shape/view.h"

namespace steppe {

namespace {

Tensor sigmoid_slope(const Tensor& x) { return sigmoid(x) * sigmoid(-x); }

Tensor elu_curvature(const Tensor& x, double alpha) {
  return exp(where(x > 0, -std::numeric_limits<double>::infinity(), x)) * alpha;
}
Tensor selu_curvature(const Tensor& x, double /*unused*/) {
  return elu_curvature(x, math::kSeluDepth);
}
Tensor celu_curvature(const Tensor& x, double alpha) {
  return exp(where(x > 0, -std::numeric_limits<double>::infinity(), x / alpha)) / alpha;
}
Tensor gelu_curvature(const Tensor& x, double /*unused*/) {
  const Tensor squared = square(x);
  return exp(squared * -0.5) * (2 - squared) * math::kNormalPeak;
}
Tensor gelu_tanh_curvature(const Tensor& x, double /*unused*/) {
  const Tensor cubic = square(x) * math::kGeluCubic;
  const Tensor inner = x * (cubic + math::kGeluLinear), slope = cubic * 3 + math::kGeluLinear;
  return sigmoid_slope(inner) * (slope * 2 + cubic * 6 - x * tanh(inner * 0.5) * square(slope));
}
Tensor silu_curvature(const Tensor& x, double /*unused*/) {
  return sigmoid_slope(x) * (2 - x * tanh(x * 0.5));
}
Tensor mish_curvature(const Tensor& x, double /*unused*/) {
  const Tensor gate = tanh(softplus(x)), rate = sigmoid(x);
  return (1 - square(gate)) * rate * (2 + x * (1 - rate - gate * rate * 2));
}
Tensor softplus_curvature(const Tensor& x, double limit) {
  return where(x > limit, 0, sigmoid_slope(x));
}
Tensor logsigmoid_curvature(const Tensor& x, double /*unused*/) { return -sigmoid_slope(x); }
Tensor softsign_curvature(const Tensor& x, double /*unused*/) {
  return sign(x) * -2 / pow(abs(x) + 1, 3);
}
Tensor hardswish_curvature(const Tensor& x, double /*unused*/) {
  return to(abs(x) < 3, x.dtype()) / 3;
}

constexpr Pointwise kRelu6 =
    chained<Formula::relu6_backward>("relu6", Formula::relu6, "Relu6Backward0");
constexpr Pointwise kLeakyRelu =
    chained<Formula::leaky_relu_backward>("leaky_relu", Formula::leaky_relu, "LeakyReluBackward0");
constexpr Pointwise kHardtanh =
    chained<Formula::hardtanh_backward>("hardtanh", Formula::hardtanh, "HardtanhBackward0");
constexpr Pointwise kThreshold =
    chained<Formula::threshold_backward>("threshold", Formula::threshold, "ThresholdBackward0");
constexpr Pointwise kElu =
    chained<Formula::elu_backward, elu_curvature>("elu", Formula::elu, "EluBackward0");
constexpr Pointwise kCelu =
    chained<Formula::celu_backward, celu_curvature>("celu", Formula::celu, "CeluBackward0");
constexpr Pointwise kSelu =
    chained<Formula::selu_backward, selu_curvature>("selu", Formula::selu, "SeluBackward0");
constexpr Pointwise kGelu =
    chained<Formula::gelu_backward, gelu_curvature>("gelu", Formula::gelu, "GeluBackward0");
constexpr Pointwise kGeluTanh = chained<Formula::gelu_tanh_backward, gelu_tanh_curvature>(
    "gelu_tanh", Formula::gelu_tanh, "GeluTanhBackward0");
constexpr Pointwise kSilu =
    chained<Formula::silu_backward, silu_curvature>("silu", Formula::silu, "SiluBackward0");
constexpr Pointwise kMish =
    chained<Formula::mish_backward, mish_curvature>("mish", Formula::mish, "MishBackward0");
constexpr Pointwise kLogSigmoid = chained<Formula::logsigmoid_backward, logsigmoid_curvature>(
    "logsigmoid", Formula::logsigmoid, "LogSigmoidBackward0");
constexpr Pointwise kSoftsign = chained<Formula::softsign_backward, softsign_curvature>(
    "softsign", Formula::softsign, "SoftsignBackward0");
constexpr Pointwise kHardsigmoid = chained<Formula::hardsigmoid_backward>(
    "hardsigmoid", Formula::hardsigmoid, "HardsigmoidBackward0");
constexpr Pointwise kHardswish = chained<Formula::hardswish_backward, hardswish_curvature>(
    "hardswish", Formula::hardswish, "HardswishBackward0");
constexpr Pointwise kHardshrink =
    chained<Formula::shrink_backward>("hardshrink", Formula::hardshrink, "HardshrinkBackward0");
constexpr Pointwise kSoftshrink =
    chained<Formula::shrink_backward>("softshrink", Formula::softshrink, "SoftshrinkBackward0");

// Half precision is computed in float32, where 0.3 would not equal its own rounding.
Tensor shrink_bound(const Tensor& input, double lambd) {
  return is_half(input.dtype()) ? to(number(lambd), input.dtype()) : number(lambd);
}

// clang-format off
constexpr Pointwise kSoftplus{"softplus", Formula::softplus, Promotion::Common,
  "SoftplusBackward0", {kFirst | kSecond | kThird},
  [](Backward& b) {
    const Tensor x = b.saved(0), beta = b.saved(1);
    // The sigmoid's tail would magnify the rounding of a 16-bit product.
    const Tensor scaled = item(beta).to_double() == 1 ? x : to(x, compute_type(x.dtype())) * beta;
    b.give(0, chain<Formula::softplus_backward, softplus_curvature>(b.grad(), scaled, b.saved(2)));
  }};

// In place, these read the side of the kink from the result, and so need no copy of the input.
constexpr Pointwise kRelu6InPlace{"relu6", Formula::relu6, Promotion::NoBool,
  "Relu6Backward1", {kResult}, kRelu6.gradient};
constexpr Pointwise kLeakyReluInPlace{"leaky_relu", Formula::leaky_relu, Promotion::Common,
  "LeakyReluBackward1", {kResult | kSecond},
  [](Backward& b) {
    b.give(0, chain<Formula::leaky_relu_backward, straight>(b.grad(), b.saved(0), b.saved(2)));
  }};
// clang-format on

// A setting does not promote an integer input.
Tensor setting_for(const char* op, const Tensor& input, Scalar value) {
  return is_floating(input.dtype()) ? number(value) : number_as(op, value, input.dtype());
}

// Nor does a bound, but clamp takes one that is out of range.
Scalar bound_for(const Tensor& input, Scalar value) {
  return is_floating(input.dtype()) ? value : item(number_as("hardtanh", value, DType::Int64));
}

Tensor celu_alpha(double alpha) {
  if (alpha == 0) fail("celu: ZeroDivisionError: alpha cannot be 0");
  return number(alpha);
}

void check_bounds(const Tensor& input, Scalar min_val, Scalar max_val) {
  if (is_floating(input.dtype())) {
    for (const Scalar bound : {min_val, max_val}) check_range("hardtanh", bound, input.dtype());
  }
  if (min_val.to_double() > max_val.to_double()) {
    fail<ErrorKind::Value>("hardtanh: min_val ", min_val, " is greater than max_val ", max_val);
  }
}

// A formula has room for one bound beside the gradient and the input. Other ranges take clamp.
bool has_one_bound(const Tensor& input, Scalar min_val, Scalar max_val) {
  return is_floating(input.dtype()) && min_val.to_double() == -max_val.to_double();
}

}  // namespace

Tensor selu(const Tensor& input) { return kSelu({check_floating("selu", input)}); }
Tensor selu_(const Tensor& input) { return kSelu.into(input, {check_floating("selu", input)}); }
Tensor silu(const Tensor& input) { return kSilu({check_floating("silu", input)}); }
Tensor silu_(const Tensor& input) { return kSilu.into(input, {check_floating("silu", input)}); }
Tensor mish(const Tensor& input) { return kMish({check_floating("mish", input)}); }
Tensor mish_(const Tensor& input) { return kMish.into(input, {check_floating("mish", input)}); }
Tensor hardsigmoid(const Tensor& input) {
  return kHardsigmoid({check_floating("hardsigmoid", input)});
}
Tensor hardsigmoid_(const Tensor& input) {
  return kHardsigmoid.into(input, {check_floating("hardsigmoid", input)});
}
Tensor hardswish(const Tensor& input) { return kHardswish({check_floating("hardswish", input)}); }
Tensor hardswish_(const Tensor& input) {
  return kHardswish.into(input, {check_floating("hardswish", input)});
}

Tensor relu6(const Tensor& input) { return kRelu6({input}); }
Tensor relu6_(const Tensor& input) { return kRelu6InPlace.into(input, {input}); }

Tensor leaky_relu(const Tensor& input, double negative_slope) {
  return kLeakyRelu({check_floating("leaky_relu", input), number(negative_slope)});
}
Tensor leaky_relu_(const Tensor& input, double negative_slope) {
  const Pointwise& op = negative_slope >= 0 ? kLeakyReluInPlace : kLeakyRelu;
  return op.into(input, {check_floating("leaky_relu", input), number(negative_slope)});
}

Tensor hardtanh(const Tensor& input, Scalar min_val, Scalar max_val) {
  check_bounds(input, min_val, max_val);
  if (has_one_bound(input, min_val, max_val)) return kHardtanh({input, number(max_val)});
  return clamp(input, bound_for(input, min_val), bound_for(input, max_val));
}
Tensor hardtanh_(const Tensor& input, Scalar min_val, Scalar max_val) {
  check_bounds(input, min_val, max_val);
  if (has_one_bound(input, min_val, max_val)) {
    return kHardtanh.into(input, {input, number(max_val)});
  }
  return clamp_(input, bound_for(input, min_val), bound_for(input, max_val));
}

Tensor threshold(const Tensor& input, Scalar limit, Scalar value) {
  check_range("threshold", value, input.dtype());
  return kThreshold(
      {input, setting_for("threshold", input, limit), setting_for("threshold", input, value)});
}
Tensor threshold_(const Tensor& input, Scalar limit, Scalar value) {
  check_range("threshold", value, input.dtype());
  return kThreshold.into(input, {input, setting_for("threshold", input, limit),
                                 setting_for("threshold", input, value)});
}

Tensor elu(const Tensor& input, double alpha) {
  return kElu({check_floating("elu", input), number(alpha)});
}
Tensor elu_(const Tensor& input, double alpha) {
  return kElu.into(input, {check_floating("elu", input), number(alpha)});
}

Tensor celu(const Tensor& input, double alpha) {
  return kCelu({check_floating("celu", input), celu_alpha(alpha)});
}
Tensor celu_(const Tensor& input, double alpha) {
  return kCelu.into(input, {check_floating("celu", input), celu_alpha(alpha)});
}

Tensor gelu(const Tensor& input, GeluForm form) {
  return (form == GeluForm::Tanh ? kGeluTanh : kGelu)({check_floating("gelu", input)});
}

Tensor softplus(const Tensor& input, double beta, double limit) {
  return kSoftplus({check_floating("softplus", input), number(beta), number(limit)});
}

Tensor logsigmoid(const Tensor& input) {
  return contiguous(kLogSigmoid({check_floating("logsigmoid", input)}));
}

Tensor softsign(const Tensor& input) {
  return kSoftsign({is_integer(input.dtype()) ? to(input, default_dtype()) : input});
}

Tensor hardshrink(const Tensor& input, double lambd) {
  return kHardshrink({input, shrink_bound(check_floating("hardshrink", input), lambd)});
}

Tensor softshrink(const Tensor& input, double lambd) {
  if (!(lambd >= 0)) fail("softshrink: expected lambd of 0 or more, but got ", lambd);
  return kSoftshrink({input, shrink_bound(check_floating("softshrink", input), lambd)});
}

Tensor tanhshrink(const Tensor& input) { return input - tanh(input); }

Tensor glu(const Tensor& input, std::int64_t dim) {
  if (input.dim() == 0) fail("glu: expected a dimension to halve, but got a 0-d tensor");
  const std::int64_t size = input.size(wrap_dim("glu", dim, input.dim()));
  if (size % 2 != 0) fail("glu: expected an even size along dimension ", dim, ", but got ", size);
  check_floating("glu", input);
  return narrow(input, dim, 0, size / 2) * sigmoid(narrow(input, dim, size / 2, size / 2));
}

Tensor softmin(const Tensor& input, std::int64_t dim, std::optional<DType> dtype) {
  return softmax(-input, dim, dtype);
}

}  // namespace steppe

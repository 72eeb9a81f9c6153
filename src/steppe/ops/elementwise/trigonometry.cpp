// Trigonometric and hyperbolic functions, each beside its gradient.
#include <numbers>

#include "steppe/ops/detail/layer_parts.h"
#include "steppe/ops/detail/pointwise.h"
#include "steppe/ops/detail/prelude.h"
#include "steppe/ops/elementwise/exports.h"

namespace steppe {

namespace {

constexpr double kDegree = std::numbers::pi / 180;

Tensor one_less_square(const Tensor& x) { return (1 - x) * (1 + x); }

// In terms of the result, as tan's gradient is.
Tensor tan_curvature(const Tensor& y, double /*unused*/) { return y + y; }
Tensor atan_curvature(const Tensor& x, double /*unused*/) {
  const Tensor slope = 1 / (square(x) + 1);
  return x * slope * slope * -2;
}

// At the origin, atan2 and hypot have a gradient of zero.
Tensor nonzero_radius(const Tensor& a, const Tensor& b) {
  const Tensor radius = hypot(a, b);
  return where(radius == 0, 1, radius);
}

// Takes (grad, result), and is an op so that it has a gradient.
// clang-format off
extern const Pointwise kTanhGradient;
const Pointwise kTanhGradient{"tanh_backward", Formula::tanh_backward, Promotion::Common,
  "TanhBackwardBackward0", {kSecond, kBoth},
  [](Backward& b) {
    if (b.wants(0)) b.give(0, kTanhGradient({b.grad(), b.saved(1)}));
    if (b.wants(1)) b.give(1, b.grad() * b.saved(0) * b.saved(1) * -2);
  }};
// clang-format on

}  // namespace

// clang-format off
constexpr Pointwise kSin{"sin", Formula::sin, Promotion::ToFloat, "SinBackward0", {kFirst},
  [](Backward& b) { b.give(0, b.grad() * cos(b.saved(0))); }};
Tensor sin(const Tensor& input) { return kSin({input}); }
Tensor sin_(const Tensor& input) { return kSin.into(input, {input}); }

constexpr Pointwise kCos{"cos", Formula::cos, Promotion::ToFloat, "CosBackward0", {kFirst},
  [](Backward& b) { b.give(0, b.grad() * -sin(b.saved(0))); }};
Tensor cos(const Tensor& input) { return kCos({input}); }
Tensor cos_(const Tensor& input) { return kCos.into(input, {input}); }

constexpr Pointwise kTan{"tan", Formula::tan, Promotion::ToFloat, "TanBackward0", {kResult},
  [](Backward& b) {
    b.give(0, chain<Formula::tan_backward, tan_curvature>(b.grad(), b.saved(0)));
  }};
Tensor tan(const Tensor& input) { return kTan({input}); }
Tensor tan_(const Tensor& input) { return kTan.into(input, {input}); }

constexpr Pointwise kAsin{"asin", Formula::asin, Promotion::ToFloat, "AsinBackward0", {kFirst},
  [](Backward& b) { b.give(0, b.grad() * rsqrt(one_less_square(b.saved(0)))); }};
Tensor asin(const Tensor& input) { return kAsin({input}); }
Tensor asin_(const Tensor& input) { return kAsin.into(input, {input}); }

constexpr Pointwise kAcos{"acos", Formula::acos, Promotion::ToFloat, "AcosBackward0", {kFirst},
  [](Backward& b) { b.give(0, b.grad() * -rsqrt(one_less_square(b.saved(0)))); }};
Tensor acos(const Tensor& input) { return kAcos({input}); }
Tensor acos_(const Tensor& input) { return kAcos.into(input, {input}); }

constexpr Pointwise kAtan{"atan", Formula::atan, Promotion::ToFloat, "AtanBackward0", {kFirst},
  [](Backward& b) {
    b.give(0, chain<Formula::atan_backward, atan_curvature>(b.grad(), b.saved(0)));
  }};
Tensor atan(const Tensor& input) { return kAtan({input}); }
Tensor atan_(const Tensor& input) { return kAtan.into(input, {input}); }

constexpr Pointwise kSinh{"sinh", Formula::sinh, Promotion::ToFloat, "SinhBackward0", {kFirst},
  [](Backward& b) { b.give(0, b.grad() * cosh(b.saved(0))); }};
Tensor sinh(const Tensor& input) { return kSinh({input}); }
Tensor sinh_(const Tensor& input) { return kSinh.into(input, {input}); }

constexpr Pointwise kCosh{"cosh", Formula::cosh, Promotion::ToFloat, "CoshBackward0", {kFirst},
  [](Backward& b) { b.give(0, b.grad() * sinh(b.saved(0))); }};
Tensor cosh(const Tensor& input) { return kCosh({input}); }
Tensor cosh_(const Tensor& input) { return kCosh.into(input, {input}); }

constexpr Pointwise kTanh{"tanh", Formula::tanh, Promotion::ToFloat, "TanhBackward0", {kResult},
  [](Backward& b) { b.give(0, kTanhGradient({b.grad(), b.saved(0)})); }};
Tensor tanh(const Tensor& input) { return kTanh({input}); }
Tensor tanh_(const Tensor& input) { return kTanh.into(input, {input}); }

constexpr Pointwise kAsinh{"asinh", Formula::asinh, Promotion::ToFloat, "AsinhBackward0", {kFirst},
  [](Backward& b) {
    const Tensor x = b.saved(0);
    b.give(0, b.grad() / (is_complex(x.dtype()) ? sqrt(square(x) + 1) : hypot(x, 1)));
  }};
Tensor asinh(const Tensor& input) { return kAsinh({input}); }
Tensor asinh_(const Tensor& input) { return kAsinh.into(input, {input}); }

constexpr Pointwise kAcosh{"acosh", Formula::acosh, Promotion::ToFloat, "AcoshBackward0", {kFirst},
  [](Backward& b) {
    const Tensor x = b.saved(0);
    // The root of the product would take the wrong branch left of the imaginary axis.
    if (is_complex(x.dtype())) return b.give(0, b.grad() * rsqrt(x - 1) * rsqrt(x + 1));
    b.give(0, b.grad() * rsqrt((x - 1) * (x + 1)));
  }};
Tensor acosh(const Tensor& input) { return kAcosh({input}); }
Tensor acosh_(const Tensor& input) { return kAcosh.into(input, {input}); }

constexpr Pointwise kAtanh{"atanh", Formula::atanh, Promotion::ToFloat, "AtanhBackward0", {kFirst},
  [](Backward& b) { b.give(0, b.grad() / one_less_square(b.saved(0))); }};
Tensor atanh(const Tensor& input) { return kAtanh({input}); }
Tensor atanh_(const Tensor& input) { return kAtanh.into(input, {input}); }

constexpr Pointwise kAtan2{"atan2", Formula::atan2, Promotion::ToFloat, "Atan2Backward0",
  {kBoth, kBoth},
  [](Backward& b) {
    const Tensor y = b.saved(0), x = b.saved(1), radius = nonzero_radius(y, x);
    if (b.wants(0)) b.give(0, b.grad() * (x / radius / radius));
    if (b.wants(1)) b.give(1, -b.grad() * (y / radius / radius));
  }};
Tensor atan2(const TensorOrScalar& input, const TensorOrScalar& other) {
  return kAtan2({input.tensor(), other.tensor()});
}
Tensor atan2_(const Tensor& input, const TensorOrScalar& other) {
  return kAtan2.into(input, {input, other.tensor()});
}

constexpr Pointwise kHypot{"hypot", Formula::hypot, Promotion::ToFloat, "HypotBackward0",
  {kBoth, kBoth},
  [](Backward& b) {
    const Tensor radius = nonzero_radius(b.saved(0), b.saved(1));
    for (const int i : {0, 1}) {
      if (b.wants(i)) b.give(i, b.grad() * (b.saved(i) / radius));
    }
  }};
Tensor hypot(const TensorOrScalar& input, const TensorOrScalar& other) {
  return kHypot({input.tensor(), other.tensor()});
}
Tensor hypot_(const Tensor& input, const TensorOrScalar& other) {
  return kHypot.into(input, {input, other.tensor()});
}
// clang-format on

Tensor deg2rad(const Tensor& input) { return input * kDegree; }
Tensor deg2rad_(const Tensor& input) { return mul_(input, kDegree); }
Tensor rad2deg(const Tensor& input) { return input * (1 / kDegree); }
Tensor rad2deg_(const Tensor& input) { return mul_(input, 1 / kDegree); }

std::span<const Export> detail::trigonometry_exports() {
  static constexpr Export kExports[] = {
      {"sin", sin, sin_, "The sine of each element."},
      {"cos", cos, cos_, "The cosine of each element."},
      {"tan", tan, tan_, "The tangent of each element."},
      {"asin", asin, asin_, "The inverse sine of each element."},
      {"acos", acos, acos_, "The inverse cosine of each element."},
      {"atan", atan, atan_, "The inverse tangent of each element."},
      {"sinh", sinh, sinh_, "The hyperbolic sine of each element."},
      {"cosh", cosh, cosh_, "The hyperbolic cosine of each element."},
      {"tanh", tanh, tanh_, "The hyperbolic tangent of each element."},
      {"asinh", asinh, asinh_, "The inverse hyperbolic sine of each element."},
      {"acosh", acosh, acosh_, "The inverse hyperbolic cosine of each element."},
      {"atanh", atanh, atanh_, "The inverse hyperbolic tangent of each element."},
      {"deg2rad", deg2rad, deg2rad_, "Each element, from degrees to radians."},
      {"rad2deg", rad2deg, rad2deg_, "Each element, from radians to degrees."},
      {"atan2", atan2, atan2_, "The angle of the point (other, input), from -pi to pi."},
      {"hypot", hypot, hypot_, "sqrt(input ** 2 + other ** 2), without overflow."},
  };
  return kExports;
}

}  // namespace steppe

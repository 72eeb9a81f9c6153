#include "steppe/ops/elementwise/digits.h"

#include <cmath>

#include "steppe/dispatch/allocate.h"
#include "steppe/ops/detail/layer_parts.h"
#include "steppe/ops/detail/overwrite.h"
#include "steppe/ops/detail/pointwise.h"
#include "steppe/ops/detail/prelude.h"
#include "steppe/ops/elementwise/elementwise.h"
#include "steppe/ops/shape/copy.h"
#include "steppe/ops/shape/view.h"

namespace steppe {

namespace {

Tensor scale_by_power_of_two(const Tensor& input, const Tensor& exponent);

// clang-format off
constexpr Pointwise kRoundScaled{"round", Formula::round_scaled, Promotion::Common,
  "RoundBackward1", {}, [](Backward& b) { b.give(0, zero_gradient(b.input_type(0))); }};
constexpr Pointwise kLdexp{"ldexp", Formula::ldexp, Promotion::ToFloat, "LdexpBackward0", {kSecond},
  [](Backward& b) { b.give(0, scale_by_power_of_two(b.grad(), b.saved(1))); }};
constexpr Pointwise kExponent{"frexp", Formula::frexp_exponent, Promotion::Common};
constexpr Pointwise kNextafter{"nextafter", Formula::nextafter, Promotion::Common,
  "NextafterBackward0", {kBoth, kNothing},
  [](Backward& b) {
    if (b.wants(0)) b.give(0, where(b.saved(0) != b.saved(1), b.grad(), 0));
    if (b.wants(1)) b.give(1, zero_gradient(b.input_type(1)));
  }};
constexpr Pointwise kGcd{"gcd", Formula::gcd, Promotion::Bits};
// clang-format on

// The exponent holds whole numbers, and has no gradient.
Tensor scale_by_power_of_two(const Tensor& input, const Tensor& exponent) {
  return kLdexp({input, exponent});
}

Tensor round_to(const Tensor* target, const Tensor& input, std::int64_t decimals) {
  check_floating("round with decimals", input);
  const double scale = std::pow(10.0, std::fabs(static_cast<double>(decimals)));
  return kRoundScaled.into_or_new(
      target, {input, number(decimals < 0 ? 1.0 : scale), number(decimals < 0 ? scale : 1.0)});
}

Tensor step_toward(const Tensor* target, const Tensor& input, const Tensor& other) {
  const DType dtype = common_dtype({input, other});
  if (!is_floating(dtype)) {
    fail<ErrorKind::NotImplemented>("nextafter: expected floating tensors, but got ", dtype);
  }
  const int digits = dtype == DType::BFloat16  ? 8
                     : dtype == DType::Float16 ? 11
                     : dtype == DType::Float32 ? 24
                                               : 53;
  return kNextafter.into_or_new(target, {to(input, dtype), to(other, dtype), number(digits)});
}

Tensor common_divisor(const Tensor* target, const Tensor& input, const Tensor& other) {
  if (common_dtype({input, other}) == DType::Bool) {
    fail<ErrorKind::NotImplemented>("gcd, lcm: not defined for bool tensors");
  }
  return kGcd.into_or_new(target, {input, other});
}

}  // namespace

Tensor round(const Tensor& input, std::int64_t decimals) {
  return decimals == 0 ? round(input) : round_to(nullptr, input, decimals);
}
Tensor round_(const Tensor& input, std::int64_t decimals) {
  return decimals == 0 ? round_(input) : round_to(&input, input, decimals);
}

Tensor ldexp(const Tensor& input, const Tensor& other) {
  if (!is_floating(other.dtype())) return scale_by_power_of_two(input, other);
  const DType dtype = common_dtype({input, other});
  return to(widened(to(input, dtype)) * exp2(widened(to(other, dtype))), dtype);
}
Tensor ldexp_(const Tensor& input, const Tensor& other) {
  return overwrite("ldexp_", input, {other}, [&](const Tensor& x) { return ldexp(x, other); });
}

std::pair<Tensor, Tensor> frexp(const Tensor& input) {
  const Tensor exponent = kExponent({check_floating("frexp", input)});
  return {scale_by_power_of_two(input, -exponent), to(exponent, DType::Int32)};
}

Tensor nextafter(const Tensor& input, const Tensor& other) {
  return step_toward(nullptr, input, other);
}
Tensor nextafter_(const Tensor& input, const Tensor& other) {
  return step_toward(&input, input, other);
}

Tensor gcd(const Tensor& input, const Tensor& other) {
  return common_divisor(nullptr, input, other);
}
Tensor gcd_(const Tensor& input, const Tensor& other) {
  return common_divisor(&input, input, other);
}

Tensor lcm(const Tensor& input, const Tensor& other) {
  return abs(trunc_divide(input, maximum(gcd(input, other), 1)) * other);
}
Tensor lcm_(const Tensor& input, const Tensor& other) {
  return overwrite("lcm_", input, {}, [&](const Tensor& x) { return lcm(x, other); });
}

}  // namespace steppe

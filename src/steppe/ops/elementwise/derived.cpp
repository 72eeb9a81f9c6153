#include "steppe/ops/elementwise/derived.h"

#include <numbers>

#include "steppe/ops/detail/layer_parts.h"
#include "steppe/ops/detail/overwrite.h"
#include "steppe/ops/detail/pointwise.h"
#include "steppe/ops/detail/prelude.h"
#include "steppe/ops/shape/copy.h"
#include "steppe/ops/shape/view.h"

namespace steppe {

namespace {

// clang-format off
constexpr Pointwise kLogaddexp2{"logaddexp2", Formula::logaddexp2, Promotion::ToFloat,
  "Logaddexp2Backward0", {kBoth, kBoth},
  [](Backward& b) {
    const Tensor lead = (widened(b.saved(0)) - widened(b.saved(1))) * std::numbers::ln2;
    if (b.wants(0)) b.give(0, b.grad() * sigmoid(lead));
    if (b.wants(1)) b.give(1, b.grad() * sigmoid(-lead));
  }};
constexpr Pointwise kHeaviside{"heaviside", Formula::heaviside, Promotion::Common,
  "HeavisideBackward0", {},
  [](Backward&) { fail<ErrorKind::NotImplemented>("heaviside: it has no derivative"); }};
// clang-format on

const Tensor& check_step_values(const Tensor& input, const Tensor& values) {
  if (values.dtype() != input.dtype()) {
    fail("heaviside: expected values of the input's dtype ", input.dtype(), ", but got ",
         values.dtype());
  }
  return values;
}

Tensor compare_in_place(const char* name, Formula formula, decltype(&eq) compare,
                        const Tensor& input, const Tensor& other) {
  const DType dtype = common_dtype({input, other});
  // Narrower dtypes need the care that `compare` takes, and a gradient must be cut off.
  if (dtype == input.dtype() && (is_float32_or_64(dtype) || dtype == DType::Int64) &&
      !input.requires_grad()) {
    return Pointwise(name, formula, Promotion::Common).into(input, {input, other});
  }
  return overwrite(join({name, "_"}).c_str(), input, {},
                   [&](const Tensor& x) { return compare(x, other); });
}

Tensor as_double(const Tensor& x) {
  return x.impl().is_number ? x : to(x, promote_types(x.dtype(), DType::Float64));
}

}  // namespace

Tensor positive(const Tensor& input) {
  if (input.dtype() == DType::Bool) fail("positive: not defined for bool tensors");
  return input;
}

Tensor rsub(const Tensor& input, const TensorOrScalar& other, Scalar alpha) {
  return sub(other, input, alpha);
}

Tensor float_power(const TensorOrScalar& input, const TensorOrScalar& exponent) {
  if (input.tensor().impl().is_number && exponent.tensor().impl().is_number) {
    fail<ErrorKind::Type>("float_power: expected input or exponent to be a tensor");
  }
  return pow(as_double(input.tensor()), as_double(exponent.tensor()));
}
Tensor float_power_(const Tensor& input, const TensorOrScalar& exponent) {
  if (input.dtype() != promote_types(input.dtype(), DType::Float64)) {
    fail("float_power_: expected a float64 target, but got ", input.dtype());
  }
  return pow_(input, as_double(exponent.tensor()));
}

Tensor logaddexp2(const Tensor& input, const Tensor& other) { return kLogaddexp2({input, other}); }

Tensor heaviside(const Tensor& input, const Tensor& values) {
  return kHeaviside({input, check_step_values(input, values)});
}
Tensor heaviside_(const Tensor& input, const Tensor& values) {
  return kHeaviside.into(input, {input, check_step_values(input, values)});
}

Tensor eq_(const Tensor& input, const TensorOrScalar& other) {
  return compare_in_place("eq", Formula::eq, eq, input, other.tensor());
}
Tensor ne_(const Tensor& input, const TensorOrScalar& other) {
  return compare_in_place("ne", Formula::ne, ne, input, other.tensor());
}
Tensor lt_(const Tensor& input, const TensorOrScalar& other) {
  return compare_in_place("lt", Formula::lt, lt, input, other.tensor());
}
Tensor le_(const Tensor& input, const TensorOrScalar& other) {
  return compare_in_place("le", Formula::le, le, input, other.tensor());
}
Tensor gt_(const Tensor& input, const TensorOrScalar& other) {
  return compare_in_place("gt", Formula::gt, gt, input, other.tensor());
}
Tensor ge_(const Tensor& input, const TensorOrScalar& other) {
  return compare_in_place("ge", Formula::ge, ge, input, other.tensor());
}
Tensor logical_and_(const Tensor& input, const Tensor& other) {
  if (input.dtype() == DType::Bool) return bitwise_and_(input, to(other, DType::Bool));
  return overwrite("logical_and_", input, {},
                   [&](const Tensor& x) { return logical_and(x, other); });
}
Tensor logical_or_(const Tensor& input, const Tensor& other) {
  if (input.dtype() == DType::Bool) return bitwise_or_(input, to(other, DType::Bool));
  return overwrite("logical_or_", input, {}, [&](const Tensor& x) { return logical_or(x, other); });
}
Tensor logical_xor_(const Tensor& input, const Tensor& other) {
  if (input.dtype() == DType::Bool) return bitwise_xor_(input, to(other, DType::Bool));
  return overwrite("logical_xor_", input, {},
                   [&](const Tensor& x) { return logical_xor(x, other); });
}
Tensor logical_not_(const Tensor& input) {
  return overwrite("logical_not_", input, {}, [](const Tensor& x) { return logical_not(x); });
}

}  // namespace steppe

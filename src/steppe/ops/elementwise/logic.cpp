// Comparisons, logical and bitwise ops, and selection by a mask.
#include <cmath>

#include "steppe/core/number_range.h"
#include "steppe/dispatch/allocate.h"
#include "steppe/dispatch/grad_mode.h"
#include "steppe/ops/detail/fill_value.h"
#include "steppe/ops/detail/pointwise.h"
#include "steppe/ops/elementwise/elementwise.h"
#include "steppe/ops/shape/copy.h"
#include "steppe/ops/shape/factory.h"

namespace steppe {

using namespace detail;

namespace {

// clang-format off
constexpr Pointwise kWhere{"where", Formula::where, Promotion::Selected, "WhereBackward0",
  {kNothing, kFirst, kFirst},
  [](Backward& b) {
    if (b.wants(1)) b.give(1, where(b.saved(0), b.grad(), 0));
    if (b.wants(2)) b.give(2, where(b.saved(0), 0, b.grad()));
  }};
// clang-format on

constexpr Pointwise kMaskedFill{"masked_fill",
                                kWhere.formula,
                                kWhere.promotion,
                                "MaskedFillBackward0",
                                {kNothing, kFirst, kFirst},
                                kWhere.gradient};
constexpr Pointwise kBitwiseNot{"bitwise_not", Formula::bitwise_not, Promotion::Bits};
constexpr Pointwise kIsInf{"isinf", Formula::isinf, Promotion::ToBool};
constexpr Pointwise kIsFinite{"isfinite", Formula::isfinite, Promotion::ToBool};

Tensor compare(const char* name, Formula formula, const Tensor& a, const Tensor& b) {
  const Pointwise op{name, formula, Promotion::ToBool};
  const DType dtype = common_dtype({a, b});
  // Half precision is computed in float32, where 0.1 would not equal its own rounding.
  if (is_half(dtype)) return op({to(a, dtype), to(b, dtype)});
  if (dtype != DType::UInt8) return op({a, b});
  // On bytes, -1 or 300 would wrap around.
  const auto fits = [](const Tensor& side) {
    if (!side.impl().is_number) return is_bool_or_uint8(side.dtype());
    return item(side).to_int() >= 0 && item(side).to_int() <= UINT8_MAX;
  };
  return fits(a) && fits(b) ? op({a, b}) : op({to(a, DType::Int64), to(b, DType::Int64)});
}

Tensor truth(const Tensor& input) { return to(input, DType::Bool); }

// The value in the input's dtype, which the result keeps.
Tensor fill_value(const Tensor& input, const Tensor& mask, const Tensor& value) {
  if (mask.dtype() != DType::Bool)
    fail("masked_fill: expected a bool mask, but got ", mask.dtype());
  if (value.dim() != 0) {
    fail("masked_fill: expected a number or a 0-d tensor, but got shape ", value.sizes());
  }
  if (!value.impl().is_number) {
    check_fill_tensor("masked_fill", value, input.dtype());
    return to(value, input.dtype());
  }
  Tensor converted = number_as("masked_fill", item(value), input.dtype());
  converted.impl().is_number = false;  // a float number would promote to the default dtype
  return converted;
}

// A number that `where` may choose must fit the result. As in PyTorch, half precision rounds it.
void check_choice(const Tensor& choice, const Tensor& rival) {
  if (!choice.impl().is_number) return;
  const Scalar value = load_scalar(choice.data_ptr(), choice.dtype());
  if (std::fabs(value.to_double()) <= INT8_MAX) return;
  const DType dtype = common_dtype({choice, rival});
  if (!is_half(dtype)) check_range("where", value, dtype);
}

}  // namespace

#define STEPPE_COMPARISON(name, formula, first, second)                           \
  Tensor name(const TensorOrScalar& input, const TensorOrScalar& other) {         \
    return compare(#name, Formula::formula, (first).tensor(), (second).tensor()); \
  }

STEPPE_COMPARISON(eq, eq, input, other)
STEPPE_COMPARISON(ne, ne, input, other)
STEPPE_COMPARISON(lt, lt, input, other)
STEPPE_COMPARISON(le, le, input, other)
STEPPE_COMPARISON(gt, gt, input, other)
STEPPE_COMPARISON(ge, ge, input, other)

#define STEPPE_BITWISE(name)                                                                      \
  Tensor name(const TensorOrScalar& input, const TensorOrScalar& other) {                         \
    return Pointwise{#name, Formula::name, Promotion::Bits}({input.tensor(), other.tensor()});    \
  }                                                                                               \
  Tensor name##_(const Tensor& input, const TensorOrScalar& other) {                              \
    return Pointwise{#name, Formula::name, Promotion::Bits}.into(input, {input, other.tensor()}); \
  }

STEPPE_BITWISE(bitwise_and)
STEPPE_BITWISE(bitwise_or)
STEPPE_BITWISE(bitwise_xor)

Tensor bitwise_not(const Tensor& input) {
  return input.dtype() == DType::Bool ? logical_not(input) : kBitwiseNot({input});
}
Tensor bitwise_not_(const Tensor& input) {
  return input.dtype() == DType::Bool ? bitwise_xor_(input, true)
                                      : kBitwiseNot.into(input, {input});
}

Tensor logical_not(const Tensor& input) { return input == false; }
Tensor logical_and(const Tensor& input, const Tensor& other) { return truth(input) & truth(other); }
Tensor logical_or(const Tensor& input, const Tensor& other) { return truth(input) | truth(other); }
Tensor logical_xor(const Tensor& input, const Tensor& other) { return truth(input) ^ truth(other); }

Tensor isnan(const Tensor& input) {
  return is_floating(input.dtype()) ? ne(input, input) : zeros_like(input, {.dtype = DType::Bool});
}
Tensor isinf(const Tensor& input) {
  return is_floating(input.dtype()) ? kIsInf({input}) : zeros_like(input, {.dtype = DType::Bool});
}
Tensor isfinite(const Tensor& input) {
  return is_floating(input.dtype()) ? kIsFinite({input}) : ones_like(input, {.dtype = DType::Bool});
}

Tensor isclose(const Tensor& input, const Tensor& other, double rtol, double atol, bool equal_nan) {
  if (input.dtype() != other.dtype()) {
    fail("isclose: dtypes ", input.dtype(), " and ", other.dtype(), " do not match");
  }
  if (!(rtol >= 0 && atol >= 0)) {
    fail("isclose: rtol and atol must not be negative, but got ", rtol, " and ", atol);
  }
  const NoGrad no_grad;
  const DType dtype = is_floating(input.dtype()) ? input.dtype() : default_dtype();
  const Tensor reference = to(other, dtype);
  const Tensor error = abs(to(input, dtype) - reference);
  const Tensor close =
      (input == other) | (isfinite(error) & (error <= abs(reference) * rtol + atol));
  return equal_nan ? close | (isnan(input) & isnan(other)) : close;
}

Tensor where(const Tensor& condition, const TensorOrScalar& input, const TensorOrScalar& other) {
  if (!is_bool_or_uint8(condition.dtype())) {
    fail("where: expected a bool condition, but got ", condition.dtype());
  }
  check_choice(input.tensor(), other.tensor());
  check_choice(other.tensor(), input.tensor());
  return kWhere({condition, input.tensor(), other.tensor()});
}

Tensor masked_fill(const Tensor& input, const Tensor& mask, const TensorOrScalar& value) {
  return contiguous(kMaskedFill({mask, fill_value(input, mask, value.tensor()), input}));
}
Tensor masked_fill_(const Tensor& input, const Tensor& mask, const TensorOrScalar& value) {
  return kMaskedFill.into(input, {mask, fill_value(input, mask, value.tensor()), input});
}

}  // namespace steppe

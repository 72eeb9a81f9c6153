// Comparisons, logical and bitwise ops, and selection by a mask.
#include <cmath>

#include "steppe/core/number_range.h"
#include "steppe/dispatch/allocate.h"
#include "steppe/dispatch/grad_mode.h"
#include "steppe/ops/detail/complex_support.h"
#include "steppe/ops/detail/fill_value.h"
#include "steppe/ops/detail/pointwise.h"
#include "steppe/ops/detail/prelude.h"
#include "steppe/ops/elementwise/complex.h"
#include "steppe/ops/elementwise/derived.h"
#include "steppe/ops/elementwise/exports.h"
#include "steppe/ops/shape/copy.h"
#include "steppe/ops/shape/factory.h"
#include "steppe/ops/shape/view.h"

namespace steppe {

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
constexpr Pointwise kBitwiseAnd{"bitwise_and", Formula::bitwise_and, Promotion::Bits};
constexpr Pointwise kBitwiseOr{"bitwise_or", Formula::bitwise_or, Promotion::Bits};
constexpr Pointwise kBitwiseXor{"bitwise_xor", Formula::bitwise_xor, Promotion::Bits};
constexpr Pointwise kLeftShift{"bitwise_left_shift", Formula::left_shift, Promotion::Bits};
constexpr Pointwise kRightShift{"bitwise_right_shift", Formula::right_shift, Promotion::Bits};
constexpr Pointwise kEq{"eq", Formula::eq, Promotion::ToBool};
constexpr Pointwise kNe{"ne", Formula::ne, Promotion::ToBool};
constexpr Pointwise kLt{"lt", Formula::lt, Promotion::ToBool};
constexpr Pointwise kLe{"le", Formula::le, Promotion::ToBool};
constexpr Pointwise kGt{"gt", Formula::gt, Promotion::ToBool};
constexpr Pointwise kGe{"ge", Formula::ge, Promotion::ToBool};
constexpr Pointwise kIsInf{"isinf", Formula::isinf, Promotion::ToBool};
constexpr Pointwise kIsFinite{"isfinite", Formula::isfinite, Promotion::ToBool};

Tensor compare(const Pointwise& op, const Tensor& a, const Tensor& b) {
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
  const Scalar value = load_scalar(choice.impl().data(), choice.dtype());
  if (std::fabs(value.real()) <= INT8_MAX) return;
  const DType dtype = common_dtype({choice, rival});
  if (!is_half(dtype)) check_range("where", value, dtype);
}

}  // namespace

Tensor eq(const TensorOrScalar& input, const TensorOrScalar& other) {
  return compare(kEq, input.tensor(), other.tensor());
}
Tensor ne(const TensorOrScalar& input, const TensorOrScalar& other) {
  return compare(kNe, input.tensor(), other.tensor());
}
Tensor lt(const TensorOrScalar& input, const TensorOrScalar& other) {
  return compare(kLt, input.tensor(), other.tensor());
}
Tensor le(const TensorOrScalar& input, const TensorOrScalar& other) {
  return compare(kLe, input.tensor(), other.tensor());
}
Tensor gt(const TensorOrScalar& input, const TensorOrScalar& other) {
  return compare(kGt, input.tensor(), other.tensor());
}
Tensor ge(const TensorOrScalar& input, const TensorOrScalar& other) {
  return compare(kGe, input.tensor(), other.tensor());
}

Tensor bitwise_and(const TensorOrScalar& input, const TensorOrScalar& other) {
  return kBitwiseAnd({input.tensor(), other.tensor()});
}
Tensor bitwise_and_(const Tensor& input, const TensorOrScalar& other) {
  return kBitwiseAnd.into(input, {input, other.tensor()});
}

Tensor bitwise_or(const TensorOrScalar& input, const TensorOrScalar& other) {
  return kBitwiseOr({input.tensor(), other.tensor()});
}
Tensor bitwise_or_(const Tensor& input, const TensorOrScalar& other) {
  return kBitwiseOr.into(input, {input, other.tensor()});
}

Tensor bitwise_xor(const TensorOrScalar& input, const TensorOrScalar& other) {
  return kBitwiseXor({input.tensor(), other.tensor()});
}
Tensor bitwise_xor_(const Tensor& input, const TensorOrScalar& other) {
  return kBitwiseXor.into(input, {input, other.tensor()});
}

Tensor bitwise_left_shift(const TensorOrScalar& input, const TensorOrScalar& other) {
  return kLeftShift({input.tensor(), other.tensor()});
}
Tensor bitwise_left_shift_(const Tensor& input, const TensorOrScalar& other) {
  return kLeftShift.into(input, {input, other.tensor()});
}

Tensor bitwise_right_shift(const TensorOrScalar& input, const TensorOrScalar& other) {
  return kRightShift({input.tensor(), other.tensor()});
}
Tensor bitwise_right_shift_(const Tensor& input, const TensorOrScalar& other) {
  return kRightShift.into(input, {input, other.tensor()});
}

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
  return is_differentiable(input.dtype()) ? ne(input, input)
                                          : zeros_like(input, {.dtype = DType::Bool});
}
Tensor isinf(const Tensor& input) {
  if (is_complex(input.dtype())) return isinf(real(input)) | isinf(imag(input));
  return is_floating(input.dtype()) ? kIsInf({input}) : zeros_like(input, {.dtype = DType::Bool});
}
Tensor isfinite(const Tensor& input) {
  if (is_complex(input.dtype())) return isfinite(real(input)) & isfinite(imag(input));
  return is_floating(input.dtype()) ? kIsFinite({input}) : ones_like(input, {.dtype = DType::Bool});
}
Tensor isposinf(const Tensor& input) { return check_real("isposinf", input) == kInfinity; }
Tensor isneginf(const Tensor& input) { return check_real("isneginf", input) == -kInfinity; }
Tensor signbit(const Tensor& input) {
  return is_floating(input.dtype()) ? copysign(1, detach(input)) < 0 : input < 0;
}

Tensor isclose(const Tensor& input, const Tensor& other, double rtol, double atol, bool equal_nan) {
  if (input.dtype() != other.dtype()) {
    fail("isclose: dtypes ", input.dtype(), " and ", other.dtype(), " do not match");
  }
  if (!(rtol >= 0 && atol >= 0)) {
    fail("isclose: rtol and atol must not be negative, but got ", rtol, " and ", atol);
  }
  const NoGrad no_grad;
  const DType dtype = is_differentiable(input.dtype()) ? input.dtype() : default_dtype();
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

std::span<const Export> detail::logic_exports() {
  static constexpr Export kExports[] = {
      {"bitwise_not", bitwise_not, bitwise_not_, "Each element, with its bits inverted."},
      {"bitwise_and", bitwise_and, bitwise_and_, "input & other."},
      {"bitwise_or", bitwise_or, bitwise_or_, "input | other."},
      {"bitwise_xor", bitwise_xor, bitwise_xor_, "input ^ other."},
      {"bitwise_left_shift", bitwise_left_shift, bitwise_left_shift_, "input << other."},
      {"bitwise_right_shift", bitwise_right_shift, bitwise_right_shift_, "input >> other."},
      {"eq", eq, eq_, "input == other."},
      {"ne", ne, ne_, "input != other."},
      {"lt", lt, lt_, "input < other."},
      {"le", le, le_, "input <= other."},
      {"gt", gt, gt_, "input > other."},
      {"ge", ge, ge_, "input >= other."},
      {"logical_not", logical_not, logical_not_, "Whether each element is zero."},
      {"logical_and", logical_and, "Whether both elements are non-zero."},
      {"logical_or", logical_or, "Whether either element is non-zero."},
      {"logical_xor", logical_xor, "Whether exactly one element is non-zero."},
      {"isnan", isnan, nullptr, "Whether each element is NaN."},
      {"isinf", isinf, nullptr, "Whether each element is infinite."},
      {"isfinite", isfinite, nullptr, "Whether each element is neither NaN nor infinite."},
      {"isposinf", isposinf, nullptr, "Whether each element is positive infinity."},
      {"isneginf", isneginf, nullptr, "Whether each element is negative infinity."},
      {"signbit", signbit, nullptr, "Whether each element has its sign bit set."},
  };
  return kExports;
}

}  // namespace steppe

// lerp, addcmul and addcdiv, each beside its gradient.

#include "steppe/graph/graph.h"
#include "steppe/ops/detail/layer_parts.h"
#include "steppe/ops/detail/pointwise.h"
#include "steppe/ops/detail/prelude.h"
#include "steppe/ops/elementwise/elementwise.h"
#include "steppe/ops/elementwise/weighted.h"
#include "steppe/ops/shape/copy.h"

namespace steppe {

namespace {

// grad * (1 - weight). Taking grad * weight from grad would cancel where the weight is near 1.
Tensor times_complement(const Tensor& grad, const Tensor& weight) {
  if (weight.impl().is_number) {
    const Scalar value = item(weight);
    const double rest = 1 - value.real();
    return grad * (value.is_complex() ? Scalar::complex(rest, -value.imag()) : Scalar(rest));
  }
  return grad * (1 - to(weight, promote_types(weight.dtype(), grad.dtype())));
}

// clang-format off
constexpr Pointwise kAddcmul{"addcmul", Formula::add_scaled, Promotion::Common, "AddcmulBackward0",
  {kNothing, kThird, kSecond},
  [](Backward& b) {
    b.give(0, b.grad());
    if (b.wants(1)) b.give(1, weighted_mul(b.grad(), b.saved(2)));
    if (b.wants(2)) b.give(2, weighted_mul(b.grad(), b.saved(1)));
  }};

constexpr Pointwise kAddcdiv{"addcdiv", Formula::add_quotient, Promotion::Common,
  "AddcdivBackward0", {kNothing, kThird, kSecond | kThird},
  [](Backward& b) {
    b.give(0, b.grad());
    if (b.wants(1)) b.give(1, weighted_div(b.grad(), b.saved(2)));
    if (b.wants(2)) b.give(2, weighted_mul(-b.grad(), b.saved(1) / b.saved(2) / b.saved(2)));
  }};

constexpr Pointwise kLerp{"lerp", Formula::lerp, Promotion::Common, "LerpBackward0",
  {kThird, kThird, kBoth},
  [](Backward& b) {
    if (b.wants(0)) b.give(0, times_complement(b.grad(), b.saved(2)));
    if (b.wants(1)) b.give(1, b.grad() * b.saved(2));
    if (b.wants(2)) b.give(2, b.grad() * (b.saved(1) - b.saved(0)));
  }};
// clang-format on

void check_lerp(const Tensor& input, const Tensor& end, const Tensor& weight) {
  if (!is_complex(input.dtype())) check_floating("lerp", input);
  if (end.dtype() != input.dtype() || (weight.dim() > 0 && weight.dtype() != input.dtype())) {
    fail("lerp: expected an end and a weight of the input's dtype ", input.dtype(), ", but got ",
         end.dtype() != input.dtype() ? end.dtype() : weight.dtype());
  }
}

// The factors of addcmul and addcdiv, in the dtype of the sum.
struct TermFactors {
  TermFactors(const Tensor& input, const Tensor& tensor1, const Tensor& tensor2)
      : dtype(common_dtype({input, tensor1, tensor2})),
        first(to(tensor1, dtype)),
        second(to(tensor2, dtype)) {}

  DType dtype;
  Tensor first, second;
};

Tensor add_term(const Tensor& input, const TermFactors& factors, bool divide, Scalar value,
                bool in_place) {
  // A formula has no room for a fourth argument, so any other value takes a second pass.
  if (value.real() == 1 && value.imag() == 0) {
    const Pointwise& op = divide ? kAddcdiv : kAddcmul;
    return in_place ? op.into(input, {input, factors.first, factors.second})
                    : op({input, factors.first, factors.second});
  }
  // A narrow product may overflow where its scaled value does not, so it is made in float32.
  const auto operand = [&](const Tensor& x) {
    // The gradient will read the factors after the input has changed.
    return in_place && wants_grad(factors.first, factors.second) && may_overlap(input, x)
               ? clone(widened(x))
               : widened(x);
  };
  const Tensor a = operand(factors.first), b = operand(factors.second);
  const Tensor term = divide ? a / b : a * b;
  if (!is_differentiable(factors.dtype)) value = value.to_int();
  return in_place ? add_(input, term, value) : to(add(input, term, value), factors.dtype);
}

TermFactors divisible(const Tensor& input, const Tensor& tensor1, const Tensor& tensor2) {
  if (!is_differentiable(tensor1.dtype()) && !is_differentiable(tensor2.dtype())) {
    fail("addcdiv: expected a floating dividend or divisor, but got ", tensor1.dtype(), " and ",
         tensor2.dtype());
  }
  return {input, tensor1, tensor2};
}

}  // namespace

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

}  // namespace steppe

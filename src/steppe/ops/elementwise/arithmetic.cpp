// Elementwise arithmetic on two arguments, each beside its gradient.

#include "steppe/core/number_range.h"
#include "steppe/dispatch/allocate.h"
#include "steppe/graph/graph.h"
#include "steppe/ops/detail/pointwise.h"
#include "steppe/ops/detail/prelude.h"
#include "steppe/ops/detail/window.h"
#include "steppe/ops/elementwise/complex.h"
#include "steppe/ops/elementwise/exports.h"
#include "steppe/ops/elementwise/weighted.h"
#include "steppe/ops/reduce/reduce.h"
#include "steppe/ops/shape/copy.h"

namespace steppe {

namespace {

// A number or an integer tensor must not take its own precision into a function such as log.
Tensor saved_as_grad(const Backward& b, std::size_t index) {
  const Tensor converted = to(b.saved(index), b.grad().dtype());
  return converted.impl().is_number ? clone(converted) : converted;
}

void give_zeros(Backward& b) {
  for (const int i : {0, 1}) {
    if (b.wants(i)) b.give(i, zero_gradient(b.input_type(i)));
  }
}

// clang-format off
constexpr Pointwise kAdd{"add", Formula::add, Promotion::Common, "AddBackward0", {},
  [](Backward& b) {
    b.give(0, b.grad());
    b.give(1, b.grad());
  }};

constexpr Pointwise kSub{"sub", Formula::sub, Promotion::NoBool, "SubBackward0", {},
  [](Backward& b) {
    b.give(0, b.grad());
    if (b.wants(1)) b.give(1, -sum_to_size(b.grad(), b.input_sizes(1)));
  }};

constexpr Pointwise kAddScaled{"add", Formula::add_scaled, Promotion::Common, "AddBackward0",
  {kNothing, kThird},
  [](Backward& b) {
    b.give(0, b.grad());
    if (b.wants(1)) b.give(1, b.grad() * b.saved(2));
  }};

constexpr Pointwise kMul{"mul", Formula::mul, Promotion::Common, "MulBackward0", {kSecond, kFirst},
  [](Backward& b) {
    if (b.wants(0)) b.give(0, weighted_mul(b.grad(), b.saved(1)));
    if (b.wants(1)) b.give(1, weighted_mul(b.grad(), b.saved(0)));
  }};

constexpr Pointwise kDiv{"div", Formula::div, Promotion::ToFloat, "DivBackward0", {kSecond, kBoth},
  [](Backward& b) {
    const Tensor divisor = b.saved(1);
    if (b.wants(0)) b.give(0, weighted_div(b.grad(), divisor));
    if (b.wants(1)) b.give(1, weighted_mul(-b.grad(), b.saved(0) / divisor / divisor));
  }};

constexpr Pointwise kFloorDivide{"floor_divide", Formula::floor_divide, Promotion::NoBool,
  "DivBackward2", {}, give_zeros};
constexpr Pointwise kTruncDivide{"div", Formula::trunc_divide, Promotion::NoBool,
  "DivBackward2", {}, give_zeros};

constexpr Pointwise kRemainder{"remainder", Formula::remainder, Promotion::NoBool,
  "RemainderBackward0", {kNothing, kBoth},
  [](Backward& b) {
    b.give(0, b.grad());
    if (b.wants(1)) b.give(1, -b.grad() * floor_divide(b.saved(0), b.saved(1)));
  }};

constexpr Pointwise kFmod{"fmod", Formula::fmod, Promotion::NoBool,
  "FmodBackward0", {kNothing, kBoth},
  [](Backward& b) {
    b.give(0, b.grad());
    if (b.wants(1)) b.give(1, -b.grad() * trunc_divide(b.saved(0), b.saved(1)));
  }};

constexpr Pointwise kPow{"pow", Formula::pow, Promotion::NoBool, "PowBackward1", {kBoth, kBoth},
  [](Backward& b) {
    const Tensor base = saved_as_grad(b, 0);
    const Tensor exponent = b.saved(1);
    if (b.wants(0) && exponent.impl().is_number && !is_complex(exponent.dtype())) {
      const double power = item(exponent).to_double();
      b.give(0, power == 0 ? zero_gradient(b.input_type(0))
                           : weighted_mul(b.grad(), pow(base, power - 1) * power));
    } else if (b.wants(0)) {
      const Tensor power = saved_as_grad(b, 1);
      b.give(0, where(power == 0, 0, weighted_mul(b.grad(), pow(base, power - 1) * power)));
    }
    if (b.wants(1)) {
      const Tensor slope = pow(base, exponent) * log(base);
      b.give(1, b.grad() * where((base == 0) & (real(exponent) >= 0), 0, slope));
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
// clang-format on

void check_subtractable(const Tensor& a, const Tensor& b) {
  if (a.dtype() == DType::Bool || b.dtype() == DType::Bool) {
    fail<ErrorKind::NotImplemented>(
        "sub: not defined for bool. Use ^ or logical_xor, or ~ to invert.");
  }
}

Tensor subtract(const Pointwise& op, const Tensor* target, const Tensor& a, const Tensor& b) {
  check_subtractable(a, b);
  return op.into_or_new(target, {a, b});
}

Tensor divide_whole(const Pointwise& op, const Tensor* target, const Tensor& a, const Tensor& b) {
  if (const DType dtype = common_dtype({a, b}); is_integer(dtype) && a.numel() > 0) {
    const bool nonzero = b.device().is_meta() || item(b.impl().is_number ? b : all(b)).to_bool();
    if (!nonzero) fail(op.name, ": ZeroDivisionError: integer division by zero");
  }
  return op.into_or_new(target, {a, b});
}

// The common powers have cheaper, exactly rounded forms.
Tensor raise(const Pointwise& op, const Tensor* target, const Tensor& base,
             const Tensor& exponent) {
  if (exponent.impl().is_number && !base.impl().is_number && !is_complex(exponent.dtype())) {
    const double power = item(exponent).to_double();
    const DType dtype = common_dtype({base, exponent});
    if (power < 0 && !is_differentiable(dtype)) {
      fail("pow: integers to negative integer powers are not allowed, but got ", item(exponent));
    }
    if (dtype == base.dtype()) {
      if (power == 1) return target ? mul_(base, 1) : clone(base);
      if (power == 2) return target ? square_(base) : square(base);
      if (power == 0.5) return target ? sqrt_(base) : sqrt(base);
      // The gradient of rsqrt cubes its result, and so triples the rounding of a 16-bit one.
      const bool is_coarse = is_half(dtype) && wants_grad(base);
      if (power == -0.5 && !is_coarse) return target ? rsqrt_(base) : rsqrt(base);
      if (power == -1) return target ? reciprocal_(base) : reciprocal(base);
      if (power == 3 && !target && !is_half(dtype)) return square(base) * base;
    }
  }
  // As in PyTorch, the powers of a number are contiguous whatever the exponent's layout.
  return op.into_or_new(target, {base, base.impl().is_number ? contiguous(exponent) : exponent});
}

Tensor add_scaled(const Tensor* target, const Tensor& a, const Tensor& b, Scalar alpha,
                  bool negate) {
  if (negate) check_subtractable(a, b);
  const DType dtype = common_dtype({a, b});
  if (alpha.is_complex()) {
    if (!is_complex(dtype)) {
      fail(negate ? "sub" : "add", ": for ", dtype, " tensors, alpha must not be complex, but got ",
           alpha);
    }
    if (negate) alpha = Scalar::complex(-alpha.real(), -alpha.imag());
    return kAddScaled.into_or_new(target, {a, b, number(alpha)});
  }
  if (alpha.is_floating() && !is_differentiable(dtype)) {
    fail(negate ? "sub" : "add", ": for ", dtype, " tensors, alpha must not be a float, but got ",
         alpha);
  }
  if (alpha.to_double() == 1) return (negate ? kSub : kAdd).into_or_new(target, {a, b});
  if (is_integer(dtype)) check_range(negate ? "sub" : "add", alpha, dtype);
  if (dtype == DType::Bool) alpha = alpha.to_bool();
  if (negate)
    alpha = alpha.is_floating() ? Scalar(-alpha.to_double())
                                : Scalar(-static_cast<std::uint64_t>(alpha.to_int()));
  return kAddScaled.into_or_new(target, {a, b, number(alpha)});
}

}  // namespace

TensorOrScalar::TensorOrScalar(Scalar value) : number_(number(value)) {}

DType result_type(const TensorOrScalar& input, const TensorOrScalar& other) {
  return common_dtype({input.tensor(), other.tensor()});
}

Tensor add(const TensorOrScalar& input, const TensorOrScalar& other) {
  return kAdd({input.tensor(), other.tensor()});
}
Tensor add_(const Tensor& input, const TensorOrScalar& other) {
  return kAdd.into(input, {input, other.tensor()});
}

Tensor sub(const TensorOrScalar& input, const TensorOrScalar& other) {
  return subtract(kSub, nullptr, input.tensor(), other.tensor());
}
Tensor sub_(const Tensor& input, const TensorOrScalar& other) {
  return subtract(kSub, &input, input, other.tensor());
}

Tensor mul(const TensorOrScalar& input, const TensorOrScalar& other) {
  return kMul({input.tensor(), other.tensor()});
}
Tensor mul_(const Tensor& input, const TensorOrScalar& other) {
  return kMul.into(input, {input, other.tensor()});
}

Tensor div(const TensorOrScalar& input, const TensorOrScalar& other) {
  return kDiv({input.tensor(), other.tensor()});
}
Tensor div_(const Tensor& input, const TensorOrScalar& other) {
  return kDiv.into(input, {input, other.tensor()});
}

Tensor floor_divide(const TensorOrScalar& input, const TensorOrScalar& other) {
  return divide_whole(kFloorDivide, nullptr, input.tensor(), other.tensor());
}
Tensor floor_divide_(const Tensor& input, const TensorOrScalar& other) {
  return divide_whole(kFloorDivide, &input, input, other.tensor());
}

Tensor trunc_divide(const TensorOrScalar& input, const TensorOrScalar& other) {
  return divide_whole(kTruncDivide, nullptr, input.tensor(), other.tensor());
}
Tensor trunc_divide_(const Tensor& input, const TensorOrScalar& other) {
  return divide_whole(kTruncDivide, &input, input, other.tensor());
}

Tensor remainder(const TensorOrScalar& input, const TensorOrScalar& other) {
  return divide_whole(kRemainder, nullptr, input.tensor(), other.tensor());
}
Tensor remainder_(const Tensor& input, const TensorOrScalar& other) {
  return divide_whole(kRemainder, &input, input, other.tensor());
}

Tensor fmod(const TensorOrScalar& input, const TensorOrScalar& other) {
  return divide_whole(kFmod, nullptr, input.tensor(), other.tensor());
}
Tensor fmod_(const Tensor& input, const TensorOrScalar& other) {
  return divide_whole(kFmod, &input, input, other.tensor());
}

Tensor pow(const TensorOrScalar& input, const TensorOrScalar& other) {
  return raise(kPow, nullptr, input.tensor(), other.tensor());
}
Tensor pow_(const Tensor& input, const TensorOrScalar& other) {
  return raise(kPow, &input, input, other.tensor());
}

Tensor add(const TensorOrScalar& input, const TensorOrScalar& other, Scalar alpha) {
  return add_scaled(nullptr, input.tensor(), other.tensor(), alpha, false);
}
Tensor add_(const Tensor& input, const TensorOrScalar& other, Scalar alpha) {
  return add_scaled(&input, input, other.tensor(), alpha, false);
}
Tensor sub(const TensorOrScalar& input, const TensorOrScalar& other, Scalar alpha) {
  return add_scaled(nullptr, input.tensor(), other.tensor(), alpha, true);
}
Tensor sub_(const Tensor& input, const TensorOrScalar& other, Scalar alpha) {
  return add_scaled(&input, input, other.tensor(), alpha, true);
}

Tensor copysign(const TensorOrScalar& input, const TensorOrScalar& other) {
  return kCopysign({input.tensor(), other.tensor()});
}
Tensor copysign_(const Tensor& input, const TensorOrScalar& other) {
  return kCopysign.into(input, {input, other.tensor()});
}

Tensor logaddexp(const TensorOrScalar& input, const TensorOrScalar& other) {
  return kLogaddexp({input.tensor(), other.tensor()});
}

std::span<const Export> detail::arithmetic_exports() {
  static constexpr Export kExports[] = {
      {"add", add, add_, "input + other."},
      {"sub", sub, sub_, "input - other."},
      {"mul", mul, mul_, "input * other."},
      {"div", div, div_, "input / other."},
      {"floor_divide", floor_divide, floor_divide_, "input // other."},
      {"remainder", remainder, remainder_, "input % other, which has the sign of `other`."},
      {"fmod", fmod, fmod_, "The remainder of a division, with the sign of `input`."},
      {"pow", pow, pow_, "input ** exponent.", "exponent"},
      {"copysign", copysign, copysign_, "The magnitude of `input`, with the sign of `other`."},
      {"logaddexp", logaddexp, nullptr, "log(exp(input) + exp(other)), without overflow."},
  };
  return kExports;
}

}  // namespace steppe

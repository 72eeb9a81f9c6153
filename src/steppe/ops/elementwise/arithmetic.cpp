// Elementwise arithmetic on two or three arguments, each beside its gradient.

#include "steppe/core/number_range.h"
#include "steppe/dispatch/allocate.h"
#include "steppe/ops/detail/pointwise.h"
#include "steppe/ops/detail/window.h"
#include "steppe/ops/elementwise/elementwise.h"
#include "steppe/ops/elementwise/math.h"
#include "steppe/ops/elementwise/weighted.h"
#include "steppe/ops/reduce/reduce.h"
#include "steppe/ops/shape/copy.h"

namespace steppe {

using namespace detail;

namespace {

constexpr std::uint8_t kBoth = kFirst | kSecond;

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

// Says where the first of two values is chosen.
using Wins = Tensor (*)(const TensorOrScalar&, const TensorOrScalar&);

// The part of `grad` that goes to `value` in a choice between it and `rival`. A tie shares it.
Tensor share(Wins wins, const Tensor& grad, const Tensor& value, const Tensor& rival) {
  return where(wins(rival, value), 0, where(value == rival, grad * 0.5, grad));
}

template <Wins wins>
void give_to_extreme(Backward& b) {
  for (const int i : {0, 1}) {
    if (b.wants(i)) b.give(i, share(wins, b.grad(), b.saved(i), b.saved(1 - i)));
  }
}

// The same for a bound of clamp. An input that lies on a constant bound gets nothing, as in relu.
template <Wins wins>
void give_to_bounded(Backward& b) {
  const Tensor bound = b.saved(1);
  if (!bound.impl().is_number) return give_to_extreme<wins>(b);
  b.give(0, where(wins(b.saved(0), bound), b.grad(), 0));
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
    if (b.wants(0) && exponent.impl().is_number) {
      const double power = item(exponent).to_double();
      b.give(0, power == 0 ? zero_gradient(b.input_type(0))
                           : weighted_mul(b.grad(), pow(base, power - 1) * power));
    } else if (b.wants(0)) {
      const Tensor power = saved_as_grad(b, 1);
      b.give(0, where(power == 0, 0, weighted_mul(b.grad(), pow(base, power - 1) * power)));
    }
    if (b.wants(1)) {
      const Tensor slope = pow(base, exponent) * log(base);
      b.give(1, b.grad() * where((base == 0) & (exponent >= 0), 0, slope));
    }
  }};

constexpr Pointwise kMaximum{"maximum", Formula::maximum, Promotion::Common, "MaximumBackward0",
  {kBoth, kBoth}, give_to_extreme<gt>};
constexpr Pointwise kMinimum{"minimum", Formula::minimum, Promotion::Common, "MinimumBackward0",
  {kBoth, kBoth}, give_to_extreme<lt>};

constexpr Pointwise kClampMin{"clamp", Formula::maximum, Promotion::NoBool, "ClampBackward1",
  {kBoth, kBoth}, give_to_bounded<gt>};
constexpr Pointwise kClampMax{"clamp", Formula::minimum, Promotion::NoBool, "ClampBackward1",
  {kBoth, kBoth}, give_to_bounded<lt>};
constexpr Pointwise kClamp{"clamp", Formula::clamp, Promotion::NoBool, "ClampBackward1",
  {kBoth | kThird, kBoth | kThird, kBoth | kThird},
  [](Backward& b) {
    const Tensor input = b.saved(0);
    const Tensor low = b.saved(1);
    const Tensor high = b.saved(2);
    if (low.impl().is_number && high.impl().is_number) {
      b.give(0, where((input > low) & (input < high), b.grad(), 0));
      return;
    }
    const Tensor raised = maximum(input, low);
    // Equal bounds share nothing: an input that lies on them takes all, or else the bound it passes.
    const Tensor pinned = (low == high) & (input <= low);
    const Tensor raised_grad = share(lt, b.grad(), raised, high);
    const auto part = [&](const Tensor& takes_all, const Tensor& own, const Tensor& rival) {
      return where(pinned, where(takes_all, b.grad(), 0), share(gt, raised_grad, own, rival));
    };
    if (b.wants(0)) b.give(0, part(input == low, input, low));
    if (b.wants(1)) b.give(1, part(input < low, low, input));
    if (b.wants(2)) b.give(2, where(pinned, 0, share(lt, b.grad(), high, raised)));
  }};
// clang-format on

// Runs `op` into `target`, or into a new tensor if there is none.
Tensor run(const Pointwise& op, const Tensor* target, TensorRefs arguments) {
  return target ? op.into(*target, arguments) : op(arguments);
}

Tensor plain(const Pointwise& op, const Tensor* target, const Tensor& a, const Tensor& b) {
  return run(op, target, {a, b});
}

void check_subtractable(const Tensor& a, const Tensor& b) {
  if (a.dtype() == DType::Bool || b.dtype() == DType::Bool) {
    fail<ErrorKind::NotImplemented>(
        "sub: not defined for bool. Use ^ or logical_xor, or ~ to invert.");
  }
}

Tensor subtract(const Pointwise& op, const Tensor* target, const Tensor& a, const Tensor& b) {
  check_subtractable(a, b);
  return run(op, target, {a, b});
}

Tensor divide_whole(const Pointwise& op, const Tensor* target, const Tensor& a, const Tensor& b) {
  if (const DType dtype = common_dtype({a, b}); is_integer(dtype) && a.numel() > 0) {
    const bool nonzero = b.impl().is_number ? item(b).to_bool() : item(all(b)).to_bool();
    if (!nonzero) fail(op.name, ": ZeroDivisionError: integer division by zero");
  }
  return run(op, target, {a, b});
}

// The common powers have cheaper, exactly rounded forms.
Tensor raise(const Pointwise& op, const Tensor* target, const Tensor& base,
             const Tensor& exponent) {
  if (exponent.impl().is_number && !base.impl().is_number) {
    const double power = item(exponent).to_double();
    const DType dtype = common_dtype({base, exponent});
    if (power < 0 && !is_floating(dtype)) {
      fail("pow: integers to negative integer powers are not allowed, but got ", item(exponent));
    }
    if (dtype == base.dtype()) {
      if (power == 1) return target ? mul_(base, 1) : clone(base);
      if (power == 2) return target ? square_(base) : square(base);
      if (power == 0.5) return target ? sqrt_(base) : sqrt(base);
      if (power == -0.5) return target ? rsqrt_(base) : rsqrt(base);
      if (power == -1) return target ? reciprocal_(base) : reciprocal(base);
      if (power == 3 && !target && !is_half(dtype)) return square(base) * base;
    }
  }
  // As in PyTorch, the powers of a number are contiguous whatever the exponent's layout.
  return run(op, target, {base, base.impl().is_number ? contiguous(exponent) : exponent});
}

Tensor add_scaled(const Tensor* target, const Tensor& a, const Tensor& b, Scalar alpha,
                  bool negate) {
  if (negate) check_subtractable(a, b);
  const DType dtype = common_dtype({a, b});
  if (alpha.is_floating() && !is_floating(dtype)) {
    fail(negate ? "sub" : "add", ": for ", dtype, " tensors, alpha must not be a float, but got ",
         alpha);
  }
  if (alpha.to_double() == 1) return run(negate ? kSub : kAdd, target, {a, b});
  if (dtype == DType::Bool) alpha = alpha.to_bool();
  if (negate)
    alpha = alpha.is_floating() ? Scalar(-alpha.to_double())
                                : Scalar(-static_cast<std::uint64_t>(alpha.to_int()));
  return run(kAddScaled, target, {a, b, number(alpha)});
}

// A bound that no value of an integer dtype can pass has no effect. Any other must fit.
void check_limit(const Tensor& input, const Tensor& limit, bool is_low) {
  if (!limit.defined() || !limit.impl().is_number) return;
  const Scalar value = item(limit);
  const DType dtype = common_dtype({input, limit});
  if (is_integer(dtype) && (is_low ? value.to_int() <= 0 : value.to_int() >= 0)) return;
  if (dtype == DType::UInt8 && value.to_int() < 0) {  // which a fill would wrap around
    fail("clamp: the value ", value, " cannot be converted to uint8 without overflow");
  }
  check_range("clamp", value, dtype);
}

Tensor bound(const Tensor* target, const Tensor& input, const Tensor& low, const Tensor& high) {
  if (!low.defined() && !high.defined()) fail("clamp: at least one of min and max must be given");
  check_limit(input, low, true);
  check_limit(input, high, false);
  if (!high.defined()) return run(kClampMin, target, {input, low});
  if (!low.defined()) return run(kClampMax, target, {input, high});
  return run(kClamp, target, {input, low, high});
}

}  // namespace

TensorOrScalar::TensorOrScalar(Scalar value) : number_(number(value)) {}

DType result_type(const TensorOrScalar& input, const TensorOrScalar& other) {
  return common_dtype({input.tensor(), other.tensor()});
}

#define STEPPE_BINARY(name, op, runner)                                   \
  Tensor name(const TensorOrScalar& input, const TensorOrScalar& other) { \
    return runner(op, nullptr, input.tensor(), other.tensor());           \
  }                                                                       \
  Tensor name##_(const Tensor& input, const TensorOrScalar& other) {      \
    return runner(op, &input, input, other.tensor());                     \
  }

STEPPE_BINARY(add, kAdd, plain)
STEPPE_BINARY(sub, kSub, subtract)
STEPPE_BINARY(mul, kMul, plain)
STEPPE_BINARY(div, kDiv, plain)
STEPPE_BINARY(floor_divide, kFloorDivide, divide_whole)
STEPPE_BINARY(trunc_divide, kTruncDivide, divide_whole)
STEPPE_BINARY(remainder, kRemainder, divide_whole)
STEPPE_BINARY(fmod, kFmod, divide_whole)
STEPPE_BINARY(pow, kPow, raise)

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

Tensor maximum(const TensorOrScalar& input, const TensorOrScalar& other) {
  return kMaximum({input.tensor(), other.tensor()});
}
Tensor minimum(const TensorOrScalar& input, const TensorOrScalar& other) {
  return kMinimum({input.tensor(), other.tensor()});
}

Tensor clamp(const Tensor& input, const TensorOrScalar& min, const TensorOrScalar& max) {
  return bound(nullptr, input, min.tensor(), max.tensor());
}
Tensor clamp_(const Tensor& input, const TensorOrScalar& min, const TensorOrScalar& max) {
  return bound(&input, input, min.tensor(), max.tensor());
}

}  // namespace steppe

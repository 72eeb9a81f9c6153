// Ops that choose among values or bound them, each beside its gradient.

#include "steppe/core/number_range.h"
#include "steppe/dispatch/allocate.h"
#include "steppe/graph/graph.h"
#include "steppe/ops/detail/layer_parts.h"
#include "steppe/ops/detail/pointwise.h"
#include "steppe/ops/detail/prelude.h"
#include "steppe/ops/elementwise/complex.h"
#include "steppe/ops/elementwise/exports.h"
#include "steppe/ops/shape/copy.h"

namespace steppe {

namespace {

// Says where the first of two values is chosen.
using Wins = Tensor (*)(const TensorOrScalar&, const TensorOrScalar&);

// The part of `grad` that goes to `value` in a choice between it and `rival`. A tie shares it.
Tensor share_of(Wins wins, const Tensor& grad, const Tensor& value, const Tensor& rival) {
  return where(wins(rival, value), 0, where(value == rival, grad * 0.5, grad));
}

template <Wins wins>
void give_to_extreme(Backward& b) {
  for (const int i : {0, 1}) {
    if (b.wants(i)) b.give(i, share_of(wins, b.grad(), b.saved(i), b.saved(1 - i)));
  }
}

// The same for a bound of clamp. An input that lies on a constant bound gets nothing, as in relu.
template <Wins wins>
void give_to_bounded(Backward& b) {
  const Tensor bound = b.saved(1);
  if (!bound.impl().is_number) return give_to_extreme<wins>(b);
  b.give(0, where(wins(b.saved(0), bound), b.grad(), 0));
}

// A tie shares the gradient. A NaN gets none, unless it is the first of two.
template <Wins wins>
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
    const Tensor raised_grad = share_of(lt, b.grad(), raised, high);
    const auto part = [&](const Tensor& takes_all, const Tensor& own, const Tensor& rival) {
      return where(pinned, where(takes_all, b.grad(), 0), share_of(gt, raised_grad, own, rival));
    };
    if (b.wants(0)) b.give(0, part(input == low, input, low));
    if (b.wants(1)) b.give(1, part(input < low, low, input));
    if (b.wants(2)) b.give(2, where(pinned, 0, share_of(lt, b.grad(), high, raised)));
  }};
// clang-format on

constexpr Pointwise kNanToNum =
    chained<Formula::nan_to_num_backward>("nan_to_num", Formula::nan_to_num, "NanToNumBackward0");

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

Tensor clamp_into(const Tensor* target, const Tensor& input, const Tensor& low,
                  const Tensor& high) {
  if (!low.defined() && !high.defined()) fail("clamp: at least one of min and max must be given");
  check_limit(input, low, true);
  check_limit(input, high, false);
  if (!high.defined()) return kClampMin.into_or_new(target, {input, low});
  if (!low.defined()) return kClampMax.into_or_new(target, {input, high});
  return kClamp.into_or_new(target, {input, low, high});
}

}  // namespace

Tensor maximum(const TensorOrScalar& input, const TensorOrScalar& other) {
  return kMaximum({input.tensor(), other.tensor()});
}
Tensor minimum(const TensorOrScalar& input, const TensorOrScalar& other) {
  return kMinimum({input.tensor(), other.tensor()});
}

Tensor fmax(const Tensor& input, const Tensor& other) { return kFmax({input, other}); }
Tensor fmin(const Tensor& input, const Tensor& other) { return kFmin({input, other}); }

Tensor clamp(const Tensor& input, const TensorOrScalar& min, const TensorOrScalar& max) {
  return clamp_into(nullptr, input, min.tensor(), max.tensor());
}
Tensor clamp_(const Tensor& input, const TensorOrScalar& min, const TensorOrScalar& max) {
  return clamp_into(&input, input, min.tensor(), max.tensor());
}

Tensor nan_to_num(const Tensor& input, std::optional<double> nan, std::optional<double> posinf,
                  std::optional<double> neginf) {
  if (is_complex(input.dtype())) {
    return complex(nan_to_num(real(input), nan, posinf, neginf),
                   nan_to_num(imag(input), nan, posinf, neginf));
  }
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

std::span<const Export> detail::clamp_exports() {
  static constexpr Export kExports[] = {
      {"maximum", maximum, nullptr, "The larger of each pair, or NaN if either is."},
      {"minimum", minimum, nullptr, "The smaller of each pair, or NaN if either is."},
      {"fmax", fmax, "The larger of each pair, passing over a NaN."},
      {"fmin", fmin, "The smaller of each pair, passing over a NaN."},
  };
  return kExports;
}

}  // namespace steppe

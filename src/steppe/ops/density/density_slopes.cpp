// Runs the kernels' own formulas with tensors as their value type.
#include "steppe/ops/density/density_slopes.h"

#include "steppe/backend/math/densities.h"
#include "steppe/dispatch/allocate.h"
#include "steppe/ops/density/divergence.h"
#include "steppe/ops/elementwise/special.h"
#include "steppe/ops/shape/copy.h"
#include "steppe/ops/shape/factory.h"

namespace steppe::detail {
namespace {

// Apart, so that these overloads hide no op. The formulas find them through their arguments.
namespace in_ops {

struct Value {
  Value() = default;
  explicit Value(Tensor values) : tensor(std::move(values)) {}
  explicit Value(double constant) : tensor(number(constant)) {}

  Tensor tensor;
};

#define STEPPE_VALUE_OPERATOR(symbol) \
  Value operator symbol(const Value& a, const Value& b) { return Value(a.tensor symbol b.tensor); }
STEPPE_VALUE_OPERATOR(+)
STEPPE_VALUE_OPERATOR(-)
STEPPE_VALUE_OPERATOR(*)
STEPPE_VALUE_OPERATOR(/)
STEPPE_VALUE_OPERATOR(&)
STEPPE_VALUE_OPERATOR(|)
STEPPE_VALUE_OPERATOR(==)
STEPPE_VALUE_OPERATOR(<=)
STEPPE_VALUE_OPERATOR(<)
STEPPE_VALUE_OPERATOR(>)
#undef STEPPE_VALUE_OPERATOR

#define STEPPE_VALUE_FUNCTION(name, op) \
  Value name(const Value& x) { return Value(steppe::op(x.tensor)); }
STEPPE_VALUE_FUNCTION(operator-, neg)
STEPPE_VALUE_FUNCTION(abs, abs)
STEPPE_VALUE_FUNCTION(sqrt, sqrt)
STEPPE_VALUE_FUNCTION(exp, exp)
STEPPE_VALUE_FUNCTION(expm1, expm1)
STEPPE_VALUE_FUNCTION(sin, sin)
STEPPE_VALUE_FUNCTION(log, log)
STEPPE_VALUE_FUNCTION(log1p, log1p)
STEPPE_VALUE_FUNCTION(psi, digamma)
STEPPE_VALUE_FUNCTION(psi_rest, detail::digamma_rest)
STEPPE_VALUE_FUNCTION(logistic, sigmoid)
#undef STEPPE_VALUE_FUNCTION

Value fma(const Value& a, const Value& b, const Value& c) { return a * b + c; }

Value select(const Value& condition, const Value& a, const Value& b) {
  return Value(where(condition.tensor, a.tensor, b.tensor));
}

// Without abs, whose slope at 0 would spoil the next derivative there.
Value log_of_likelier(const Value& logits) {
  const Value lesser = select(logits < Value(0), logits, -logits);
  return -log1p(exp(lesser));
}

Value epsilon_of(const Value& x) {
  const DType dtype = x.tensor.dtype();
  return Value(full({}, dtype == DType::Float64 ? 0x1p-52 : 0x1p-23, {.dtype = dtype}));
}

}  // namespace in_ops

// Differences of digammas cancel, and tensors cannot skip the kernels' careful forms lane by lane.
DType slope_dtype(Density density, DType dtype) {
  switch (density) {
    case Density::Gamma:
    case Density::Beta:
    case Density::StudentT:
    case Density::InverseGamma:
    case Density::FisherSnedecor:
    case Density::NegativeBinomial:
    case Density::NegativeBinomialOfLogits: return DType::Float64;
    default: return compute_type(dtype);
  }
}

template <class Family, class... Each>
void give_family_slopes(Backward& b, DType dtype, math::Terms<Each...> /*terms*/) {
  using in_ops::Value;
  constexpr int kCount = math::kOperandCount<Family, Value>;
  Value operands[kCount];
  unsigned wanted = 0;
  for (int k = 0; k < kCount; ++k) {
    const Tensor converted = to(b.saved(k), dtype);
    // A number would take the default dtype into an op with a constant.
    operands[k] = Value(converted.impl().is_number ? clone(converted) : converted);
    if (b.wants(k)) wanted |= 1U << k;
  }
  const auto family = math::gather_operands<Family, Value>([&](int k) { return operands[k]; });
  const auto give = [&](const auto&... terms) {
    const Tensor has_weight = b.grad() != 0;
    for (int k = 0; k < kCount; ++k) {
      if (!b.wants(k)) continue;
      const Tensor slope = family.slope(k, terms...).tensor;
      b.give(k, b.grad() * where(has_weight | isfinite(slope), slope, 0));
    }
  };
  give(Each::slopes & wanted ? math::evaluate_term<Each::kind>(operands[Each::a], operands[Each::b])
                             : Value()...);
}

}  // namespace

Tensor circular_variance(const Tensor& concentration) {
  const in_ops::Value wide(to(concentration, DType::Float64));
  return to(math::circular_variance(wide).tensor, concentration.dtype());
}

Tensor tilted_mean(const Tensor& logits) {
  return to(math::tilted_mean(in_ops::Value(to(logits, DType::Float64))).tensor, logits.dtype());
}

void give_composed_slopes(Density density, Backward& b) {
  using in_ops::Value;
  const DType dtype = slope_dtype(density, b.grad().dtype());
  switch (density) {
#define STEPPE_CASE(name) \
  case Density::name:     \
    return give_family_slopes<math::name<Value>>(b, dtype, math::name<Value>::SlopeParts());
    STEPPE_DENSITIES(STEPPE_CASE)
#undef STEPPE_CASE
  }
}

}  // namespace steppe::detail

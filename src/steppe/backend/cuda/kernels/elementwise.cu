// Kernel::elementwise. One kernel holds all the formulas of an arity, and branches to one of them
// for a whole batch of values: that costs nothing beside the memory traffic, and builds far faster.
#include "steppe/backend/calls/elementwise.h"
#include "steppe/backend/cuda/kernels/map.h"
#include "steppe/backend/cuda/kernels/number.h"
#include "steppe/backend/math/formulas.h"

namespace steppe::detail::gpu {
namespace {

template <Domain kDomain>
constexpr bool kHasFloats = has_floats(kDomain);

template <class T, int kArguments>
struct AnyFormula {
  using Value = T;
  static constexpr int kArity = kArguments;

  template <int kCount, int kWidth>
  STEPPE_DEVICE void operator()(T (&values)[kArity][kCount][kWidth]) const {
    switch (formula) {
#define STEPPE_FORMULA(name, arity, domain, ...) \
  case Formula::name:                            \
    return evaluate<Formula::name, arity, Domain::domain>(values);
#include "steppe/backend/math/formulas.def"
    }
  }

  template <Formula kFormula, int kNeeded, Domain kDomain, int kCount, int kWidth>
  STEPPE_DEVICE static void evaluate(T (&values)[kArity][kCount][kWidth]) {
    using V = Number<T>;
    using Body = math::Body<kFormula>;
    if constexpr (kNeeded == kArity &&
                  (V::kFloating ? kHasFloats<kDomain> : kDomain != Domain::Floats)) {
      STEPPE_FOR(i, kCount) STEPPE_FOR(j, kWidth) {
        T& first = values[0][i][j];
        if constexpr (kArity == 1) {
          first = Body::apply(V(first)).value;
        } else if constexpr (kArity == 2) {
          first = Body::apply(V(first), V(values[1][i][j])).value;
        } else {
          first = Body::apply(V(first), V(values[1][i][j]), V(values[2][i][j])).value;
        }
      }
    }
  }

  Formula formula;
};

}  // namespace

void apply(Formula formula, DType dtype, const View& result, std::span<const View> inputs) {
  if (result.numel() == 0) return;
  SmallVector<Staged, kMaxArity> staged;
  View ready[kMaxArity];
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    ready[i] = staged.emplace_back(readable_beside(result, inputs[i].broadcast_to(result.sizes)));
  }
  with_compute_type(dtype, [&]<class T>(T) {
    switch (inputs.size()) {
      case 1: return map(AnyFormula<T, 1>{formula}, result, ready);
      case 2: return map(AnyFormula<T, 2>{formula}, result, ready);
      default: return map(AnyFormula<T, 3>{formula}, result, ready);
    }
  });
}

void entry::elementwise(const CallOf<kernel::Elementwise>& call) {
  const auto& params = call.params;
  SmallVector<View, kMaxArity> inputs;
  for (const Operand& input : call.in.arguments) inputs.emplace_back(input);
  apply(params.formula, params.dtype, call.out.result, inputs);
}

}  // namespace steppe::detail::gpu

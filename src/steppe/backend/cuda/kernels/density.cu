// Kernel::density_forward. Terms are worked out in each thread, where they hide behind the loads.
// A bad operand is reported at the next synchronisation. The gradient is composed of ops.
#include "steppe/backend/calls/density.h"
#include "steppe/backend/cuda/kernels/map.h"
#include "steppe/backend/cuda/kernels/number.h"
#include "steppe/backend/math/densities.h"

namespace steppe::detail::gpu {
namespace {

constexpr int kInputs = 3;

// A map has no room for a fourth input, so such a family comes centred. This is the place of its
// location among the operands, or for any other family a place beyond the inputs.
__host__ __device__ constexpr int centred_by(Density density) {
  return density == Density::GeneralizedPareto ? 1 : density == Density::StudentT ? 2 : kInputs;
}

template <class Family, class V, class... Each>
STEPPE_DEVICE V evaluate(const V (&operands)[kMaxDensityOperands], math::Terms<Each...>) {
  return math::gather_operands<Family, V>([&](int k) { return operands[k]; })
      .log_prob(math::evaluate_term<Each::kind>(operands[Each::a], operands[Each::b])...);
}

template <class V>
STEPPE_FORMULA_CALLED V any_log_prob(Density density, V x, V first, V second) {
  const int loc = centred_by(density);
  const V operands[] = {x, loc == 1 ? V(0) : first,
                        loc == 1   ? first
                        : loc == 2 ? V(0)
                                   : second,
                        second};
  switch (density) {
#define STEPPE_CASE(name) \
  case Density::name: return evaluate<math::name<V>>(operands, typename math::name<V>::Parts());
    STEPPE_DENSITIES(STEPPE_CASE)
#undef STEPPE_CASE
  }
  return x;
}

template <class T>
struct AnyDensity {
  using Value = T;
  static constexpr int kArity = kInputs;

  template <int kCount, int kWidth>
  STEPPE_DEVICE void operator()(T (&values)[kArity][kCount][kWidth]) const {
    using V = Number<T>;
    STEPPE_FOR(i, kCount) STEPPE_FOR(j, kWidth) {
      const V first(values[1][i][j]), second(values[2][i][j]);
      STEPPE_FOR(k, kArity) {
        if (k < checked && !is_in(ranges[k], V(values[k][i][j]), first, second)) {
          check_index(-1, static_cast<int64_t>(density), 0, sink);
        }
      }
      if (has_value)
        values[0][i][j] = any_log_prob(density, V(values[0][i][j]), first, second).value;
    }
  }

  Density density;
  bool has_value;
  int checked;  // how many of the inputs
  Range ranges[kArity];
  FaultSink sink;
};

}  // namespace

void entry::density_forward(const CallOf<kernel::DensityForward>& call) {
  const auto& params = call.params;
  const DensityInfo& info = info_of(params.density);
  const bool has_value = call.in.operands[0].present();
  const double zero = 0;
  Dims sizes;
  for (const Operand& input : call.in.operands) {
    if (input.present()) broadcast_into(info.name, sizes, input.size_list());
  }
  const auto temporary = [&](DType dtype) {
    return Staged(dtype, sizes, contiguous_strides(sizes));
  };
  const Staged result = has_value ? Staged(call.out.log_prob) : temporary(params.dtype);
  if (result.numel() == 0) return;

  const int loc = centred_by(params.density);
  if (info.operand_count > kInputs && loc == kInputs) refuse(call.kernel, "distribution");
  View inputs[kInputs];
  Range ranges[kInputs];
  for (int k = 0; k < kInputs; ++k) {
    const int operand = k < loc ? k : k + 1;
    const bool exists = operand < info.operand_count && call.in.operands[operand].present();
    inputs[k] = exists ? View(call.in.operands[operand]) : host_number(zero);
    ranges[k] = exists ? info.operands[operand].range : Range::Real;
  }
  SmallVector<Staged, kInputs + 1> staged;
  if (loc < kInputs) {
    const View centred = staged.emplace_back(temporary(compute_type(params.dtype)));
    apply(Formula::sub, centred, inputs[0], call.in.operands[loc]);
    inputs[0] = centred;
    if (ranges[0] == Range::FromLoc) ranges[0] = Range::NotNegative;
  }
  for (View& input : inputs) {
    input = staged.emplace_back(readable_beside(result, input.broadcast_to(sizes)));
  }
  const auto run = [&]<class T>(T) {
    map(AnyDensity<T>{params.density,
                      has_value,
                      params.validate ? kInputs : 0,
                      {ranges[0], ranges[1], ranges[2]},
                      fault_sink(call.kernel)},
        result, inputs);
  };
  params.dtype == DType::Float64 ? run(0.0) : run(0.0F);
}

}  // namespace steppe::detail::gpu

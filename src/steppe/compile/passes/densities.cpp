// Gathers the calls that belong to one density: the check of its parameters, the density itself,
// its gradient, and the sums of those. They all run in the density's place, so a later call joins
// only if its inputs are ready there and nothing has touched its outputs.
#include "steppe/backend/math/densities.h"

#include <algorithm>
#include <array>
#include <map>
#include <optional>

#include "steppe/backend/calls/density.h"
#include "steppe/backend/calls/fused_density.h"
#include "steppe/backend/calls/reduce.h"
#include "steppe/backend/loop_plan.h"
#include "steppe/compile/passes/passes.h"

namespace steppe::detail {
namespace {

using DensityPlaces = FusedDensityParams;

struct TermOperands {
  int a, b;
  unsigned slopes;
};

template <class... Each>
std::vector<TermOperands> list_terms(math::Terms<Each...> /*terms*/) {
  return {{Each::a, Each::b, Each::slopes}...};
}

std::vector<TermOperands> terms_of(Density density, bool of_slopes) {
  switch (density) {
#define STEPPE_CASE(name)                                           \
  case Density::name:                                               \
    return of_slopes ? list_terms(math::name<double>::SlopeParts()) \
                     : list_terms(math::name<double>::Parts());
    STEPPE_DENSITIES(STEPPE_CASE)
#undef STEPPE_CASE
  }
  return {};
}

// The operands of a fused call, still in the shape that they were recorded in.
struct DensityGroup {
  // The loops over a dense result, and then over the outputs and the inputs.
  LoopPlan loops() const {
    SmallVector<Operand, 16> operands{operand_of(model, nullptr)};
    for (const Access& output : outputs) operands.push_back(operand_of(output, nullptr));
    for (const Access& input : inputs) operands.push_back(operand_of(input, nullptr));
    return LoopPlan(operands);
  }

  // Whether it is a matrix with rows that repay a call each.
  bool fits_kernel() const {
    const LoopPlan plan = loops();
    if (plan.rank() > 2 || plan.size(0) < kLongRow) return false;
    for (int r = 0; r < DensityPlaces::kResults; ++r) {
      if (is_present(outputs[r]) && plan.stride(0, 1 + r) != 1) return false;
      // A sum that shrinks neither dimension is a copy.
      const int sum = 1 + DensityPlaces::kResults + r;
      if (plan.stride(0, sum) != 0 && (plan.rank() == 1 || plan.stride(1, sum) != 0)) return false;
    }
    // The other kernels read a large transposed input in tiles.
    for (int k = 1 + std::ssize(outputs); plan.rank() == 2 && k < plan.operand_count(); ++k) {
      if (plan.stride(0, k) >= kShortRow) return false;
    }
    return true;
  }

  bool has_operands_of(const Call& call, int first) const {
    for (int k = first; k < info_of(params.density).operand_count; ++k) {
      const Access& other = call.inputs[k];
      if (!broadcasts_to(other.sizes, model.sizes) ||
          broadcast_to(other, model.sizes) != broadcast_to(inputs[k], model.sizes)) {
        return false;
      }
    }
    return true;
  }

  int index;  // of the call that it replaces
  DensityParams params;
  Access model;
  std::array<Access, 2 * DensityPlaces::kResults> outputs = {};
  std::array<Access, DensityPlaces::kFirstTerm> inputs = {};
  std::array<double, DensityPlaces::kResults> divisors = {};
};

// The first output of a density's call, if it is one that the fused kernel could write.
const Access* large_output_of(const Call& call) {
  if (call.kernel != Kernel::density_forward && call.kernel != Kernel::density_backward) {
    return nullptr;
  }
  const auto first = std::ranges::find_if(call.outputs, is_present);
  const bool suits = first != call.outputs.end() && numel_of(*first) > kTinyCount &&
                     is_float32_or_64(first->dtype);
  return suits ? &*first : nullptr;
}

class DensityFuser {
 public:
  explicit DensityFuser(Trace& trace)
      : trace_(trace),
        usage_(find_usage(trace)),
        states_(trace.buffers.size()),
        removed_(trace.calls.size()) {}

  int run() {
    for (int i = 0; i < std::ssize(trace_.calls); ++i) {
      const Call& call = trace_.calls[i];
      const int group = visit(call, i);
      for_each_access(call, [&](const Access& access) { ++states_[access.buffer].mentions; });
      for (const Access& output : call.outputs) {
        if (!is_present(output)) continue;
        states_[output.buffer].written = group < 0 ? i : groups_[group].index;
        states_[output.buffer].group = group;
        // A check may not move past a write that its error would have prevented.
        if (trace_.buffers[output.buffer].role == Buffer::Role::Bound) barrier_ = i;
      }
      if (can_throw(call) && call.kernel != Kernel::density_forward) barrier_ = i;
    }
    for (const DensityGroup& group : groups_) trace_.calls[group.index] = lower(group);
    remove_calls(trace_, removed_);
    return static_cast<int>(groups_.size());
  }

 private:
  // Of a buffer, up to the present call.
  struct State {
    int written = Usage::kNever;
    int group = -1;  // that wrote it last
    int mentions = 0;
  };
  // A family, and where its first parameter starts.
  using Key = std::tuple<Density, int, std::int64_t>;

  static Key key_of(Density density, const Call& call) {
    return {density, call.inputs[1].buffer, call.inputs[1].offset};
  }

  // Returns the group that the call has started or joined, or -1.
  int visit(const Call& call, int index) {
    if (call.kernel == Kernel::reduce) return join_sum(call, index);
    const Access* model = large_output_of(call);
    if (call.kernel == Kernel::density_forward) {
      const DensityParams params = params_of<kernel::DensityForward>(call);
      if (!is_present(call.inputs[0])) checks_[key_of(params.density, call)] = index;
      return model ? start_density({index, params, *model}, call) : -1;
    }
    if (!model) return -1;
    DensityGroup alone{index, params_of<kernel::DensityBackward>(call), *model};
    if (const int group = join_gradient(alone, call); group >= 0) return group;
    set_gradient(alone, call);
    return add(alone);
  }

  int add(const DensityGroup& group) {
    if (!group.fits_kernel()) return -1;
    groups_.push_back(group);
    return static_cast<int>(groups_.size()) - 1;
  }

  // Replaces a group with a larger one, which has taken in this call.
  int grow(int group, const DensityGroup& larger, int index) {
    const Call& call = trace_.calls[index];
    const auto is_untouched = [&](const Access& output) {
      return !is_present(output) || (usage_[output.buffer].first == index &&
                                     trace_.buffers[output.buffer].role != Buffer::Role::Bound);
    };
    if (!std::ranges::all_of(call.outputs, is_untouched) || !larger.fits_kernel()) return -1;
    groups_[group] = larger;
    removed_[index] = true;
    return group;
  }

  bool has_inputs_ready(const Call& call, int index) const {
    return std::ranges::all_of(call.inputs, [&](const Access& input) {
      return !is_present(input) || states_[input.buffer].written < index;
    });
  }

  int start_density(DensityGroup group, const Call& call) {
    group.outputs[0] = group.model;
    std::ranges::copy(call.inputs, group.inputs.begin());
    const int added = add(group);
    if (added < 0) return -1;
    const Key key = key_of(group.params.density, call);
    awaiting_gradient_[key].push_back(added);
    if (const auto check = checks_.find(key); check != checks_.end() && group.params.validate) {
      const Call& earlier = trace_.calls[check->second];
      const bool keeps_digits = group.params.dtype == DType::Float64 ||
                                params_of<kernel::DensityForward>(earlier).dtype != DType::Float64;
      if (check->second > barrier_ && keeps_digits && has_inputs_ready(earlier, check->second) &&
          group.has_operands_of(earlier, 1)) {
        removed_[check->second] = true;
      }
    }
    return added;
  }

  static void set_gradient(DensityGroup& group, const Call& call) {
    const auto [operands, grad] = inputs_of<kernel::DensityBackward>(call);
    std::ranges::copy(operands, group.inputs.begin());
    group.inputs[DensityPlaces::kGrad] = grad;
    std::ranges::copy(call.outputs, group.outputs.begin() + 1);
  }

  // Gradients come in the reverse order of their densities.
  int join_gradient(const DensityGroup& gradient, const Call& call) {
    std::vector<int>& waiting = awaiting_gradient_[key_of(gradient.params.density, call)];
    if (waiting.empty()) return -1;
    const int group = waiting.back();
    waiting.pop_back();
    DensityGroup both = groups_[group];
    if (both.params.dtype != gradient.params.dtype ||
        IntList(both.model.sizes) != IntList(gradient.model.sizes) ||
        !both.has_operands_of(call, 0) || !has_inputs_ready(call, both.index)) {
      return -1;
    }
    set_gradient(both, call);
    return grow(group, both, gradient.index);
  }

  int join_sum(const Call& call, int index) {
    const ReduceParams params = params_of<kernel::Reduce>(call);
    const Access& source = inputs_of<kernel::Reduce>(call).source;
    const Access& sum = outputs_of<kernel::Reduce>(call).values;
    const int group = states_[source.buffer].group;
    if (group < 0 || params.reduction != Reduction::Sum || sum.dtype != source.dtype) return -1;
    DensityGroup larger = groups_[group];
    for (int r = 0; r < DensityPlaces::kResults; ++r) {
      const Access& result = larger.outputs[r];
      Access& slot = larger.outputs[DensityPlaces::kResults + r];
      if (result.buffer != source.buffer || is_present(slot)) continue;
      slot = {sum.buffer, sum.offset, sum.dtype, {}, {}};
      const bool is_whole = numel_of(sum) == 1 && source.dtype == result.dtype &&
                            covers_buffer(trace_, source) && covers_buffer(trace_, result);
      if (!is_whole && source != result) return -1;
      for (std::size_t dim = 0, own = 0; !is_whole && dim < source.sizes.size(); ++dim) {
        const bool is_reduced = params.dim_mask >> dim & 1;
        slot.sizes.push_back(is_reduced ? 1 : source.sizes[dim]);
        slot.strides.push_back(is_reduced ? 0 : sum.strides[own]);
        own += !is_reduced || params.keepdim;
      }
      larger.divisors[r] = params.divisor;
      return grow(group, larger, index);
    }
    return -1;
  }

  bool is_known(const Access& input) const { return is_constant(trace_.buffers[input.buffer]); }

  // A constant passed when the call was recorded.
  unsigned operands_to_check(const DensityGroup& group) const {
    const DensityInfo& info = info_of(group.params.density);
    unsigned checked = 0;
    for (int k = 0; group.params.validate && k < info.operand_count; ++k) {
      if (!is_known(group.inputs[k]) || reads_parameters(info.operands[k].range))
        checked |= 1U << k;
    }
    return checked;
  }

  Call lower(const DensityGroup& group) {
    const LoopPlan plan = group.loops();
    FusedDensityParams params{.density = group.params.density,
                              .dtype = group.params.dtype,
                              .checked = operands_to_check(group),
                              .tabulated = 0,
                              .rows = plan.rank() == 2 ? plan.size(1) : 1,
                              .length = plan.size(0),
                              .divisors = {}};
    std::ranges::copy(group.divisors, params.divisors);
    int place = 0;
    const auto as_matrix = [&](Access access) {
      ++place;
      if (!is_present(access)) return access;
      access.strides = {plan.rank() == 2 ? plan.stride(1, place) : 0, plan.stride(0, place)};
      access.sizes = {access.strides[0] == 0 ? 1 : params.rows,
                      access.strides[1] == 0 ? 1 : params.length};
      return access;
    };
    Call call{Kernel::fused_density, {}, {}, {}};
    set_params<kernel::FusedDensity>(call, params);
    for (const Access& output : group.outputs) call.outputs.push_back(as_matrix(output));
    for (const Access& input : group.inputs) call.inputs.push_back(as_matrix(input));
    call.inputs.resize(DensityPlaces::kInputs);

    unsigned wanted = 0;
    for (int r = 0; r < DensityPlaces::kResults; ++r) {
      Access& result = call.outputs[r];
      if (!is_present(result)) continue;
      wanted |= 1U << r;
      const bool is_only_summed = is_present(call.outputs[DensityPlaces::kResults + r]) &&
                                  states_[result.buffer].mentions == 2 &&
                                  trace_.buffers[result.buffer].role == Buffer::Role::Temporary;
      if (is_only_summed) result = {};
    }
    if (wanted & 1) fold_terms(call, DensityPlaces::kFirstTerm, ~0U);
    fold_terms(call, DensityPlaces::kFirstSlopeTerm, wanted >> 1);
    return call;
  }

  // Gives the call a table of each term that follows from constants, from the input `place` on.
  void fold_terms(Call& call, int place, unsigned slopes) {
    FusedDensityParams params = params_of<kernel::FusedDensity>(call);
    const bool of_slopes = place == DensityPlaces::kFirstSlopeTerm;
    params.checked = 0;
    for (const TermOperands& term : terms_of(params.density, of_slopes)) {
      params.tabulated = place++;
      const Access &a = call.inputs[term.a], &b = call.inputs[term.b];
      if (!(term.slopes & slopes) || !is_known(a) || !is_known(b)) continue;
      params.rows = std::max(a.sizes[0], b.sizes[0]);
      params.length = std::max(a.sizes[1], b.sizes[1]);
      const Access table{static_cast<int>(trace_.buffers.size()),
                         0,
                         params.dtype,
                         {params.rows, params.length},
                         {params.rows > 1 ? params.length : 0, params.length > 1 ? 1 : 0}};
      const auto bytes = static_cast<std::size_t>(numel_of(table) * element_size(table.dtype));
      trace_.buffers.push_back({Buffer::Role::Temporary, bytes, {}});
      Call filling{Kernel::fused_density, {}, {table}, std::vector<Access>(call.inputs.size())};
      set_params<kernel::FusedDensity>(filling, params);
      filling.outputs.resize(call.outputs.size());
      filling.inputs[term.a] = a;
      filling.inputs[term.b] = b;
      run_on_initial_contents(trace_, filling);
      call.inputs[params.tabulated] = table;
    }
  }

  Trace& trace_;
  std::vector<Usage> usage_;
  std::vector<State> states_;
  std::vector<bool> removed_;
  std::vector<DensityGroup> groups_;
  std::map<Key, int> checks_;  // the latest call that only validates
  std::map<Key, std::vector<int>> awaiting_gradient_;
  int barrier_ = Usage::kNever;
};

}  // namespace

int fuse_densities(Trace& trace) {
  return std::ranges::any_of(trace.calls, large_output_of) ? DensityFuser(trace).run() : 0;
}

}  // namespace steppe::detail

// Finds the chains. A chain is held back until some other call touches its memory, so calls are
// only ever delayed, and the chains that are held at one time are independent of each other.
#include <algorithm>

#include "steppe/backend/calls/fused.h"
#include "steppe/compile/passes/fused_call.h"
#include "steppe/compile/passes/passes.h"

namespace steppe::detail {
namespace {

constexpr std::size_t kMaxHeldChains = 4;

bool can_fuse_on_host(const Call& call) {
  if (!is_elementwise(call) || can_throw(call) || numel_of(call.outputs[0]) <= kTinyCount) {
    return false;
  }
  return call.kernel == Kernel::copy || block_type_of(call).has_value();
}

// However small the call, a launch is saved. A number from the host must be a constant.
bool can_fuse_on_device(const Trace& trace, const Call& call) {
  if (!is_elementwise(call) || is_on_host(trace, call.outputs[0])) return false;
  bool fits = numel_of(call.outputs[0]) > 0;
  for_each_access(call, [&](const Access& access) {
    const bool is_number = access.sizes.empty() && is_constant(trace.buffers[access.buffer]);
    fits &= !is_half(access.dtype) && (is_number || !is_on_host(trace, access));
  });
  return fits;
}

// The dimension along which elements lie closest, or -1 if the access repeats one element.
int innermost_dim(const Access& access) {
  int found = -1;
  for (int dim = 0; dim < std::ssize(access.sizes); ++dim) {
    if (access.sizes[dim] == 1 || access.strides[dim] == 0) continue;
    if (found < 0 || access.strides[dim] < access.strides[found]) found = dim;
  }
  return found;
}

struct Chain {
  // How a call stands to the chain. It is Aligned if all that they share, with a write on either
  // side, they share element for element.
  enum class Relation : std::uint8_t { Independent, Aligned, Crossed };

  struct Touch {
    Access access;
    bool is_write;
  };

  const Access& first_output() const { return calls[0].outputs[0]; }
  bool has_sizes(const Access& access) const {
    return !calls.empty() && IntList(access.sizes) == IntList(first_output().sizes);
  }

  Relation relation_to(const Call& call) const {
    Relation relation = Relation::Independent;
    for (const auto* accesses : {&call.outputs, &call.inputs}) {
      for (const Access& access : *accesses) {
        for (const Touch& touch : touches) {
          if (!touch.is_write && accesses == &call.inputs) continue;
          if (touch.access.buffer != access.buffer || !may_overlap(touch.access, access)) continue;
          if (!names_same_elements(touch.access, access)) return Relation::Crossed;
          relation = Relation::Aligned;
        }
      }
    }
    return relation;
  }

  bool writes(const Access& access) const {
    return std::ranges::any_of(touches, [&](const Touch& touch) {
      return touch.is_write && names_same_elements(touch.access, access);
    });
  }

  // Whether a loop in the order of `output` would transpose several inputs, where a call of its own
  // transposes only the chain's result.
  bool crosses_inputs(const Access& output) const {
    const int own = innermost_dim(first_output());
    return own != innermost_dim(output) && std::ranges::count_if(touches, [&](const Touch& touch) {
                                             return !touch.is_write && !writes(touch.access) &&
                                                    has_sizes(touch.access) &&
                                                    innermost_dim(touch.access) == own;
                                           }) > 1;
  }

  bool names(int buffer) const {
    return std::ranges::any_of(touches,
                               [&](const Touch& old) { return old.access.buffer == buffer; });
  }

  // A scalar counts each time, as it may be wanted in several types.
  void touch(const Access& access, bool is_write) {
    for (const Touch& old : touches) {
      if (old.access == access && (old.is_write || !is_write) && !is_scalar(access)) return;
    }
    touches.push_back({access, is_write});
  }

  std::vector<Call> calls;
  std::vector<Touch> touches;
  int last_index = 0;
  bool writes_bound = false;
};

class Fuser {
 public:
  explicit Fuser(Trace& trace)
      : trace_(trace), usage_(find_usage(trace)), on_host_(device_of(trace).is_cpu()) {}

  FusionCounts run() {
    emitted_.reserve(trace_.calls.size());
    for (int i = 0; i < std::ssize(trace_.calls); ++i) {
      Call& call = trace_.calls[i];
      if (on_host_ ? can_fuse_on_host(call) : can_fuse_on_device(trace_, call)) {
        hold(call, i);
      } else if (!on_host_ || !is_whole_sum(call) || !end_chain_with(call, i)) {
        release_before(call, nullptr);
        emitted_.push_back(std::move(call));
      }
    }
    for (Chain& chain : chains_) release(chain, nullptr);
    trace_.calls = std::move(emitted_);
    return counts_;
  }

 private:
  using Relation = Chain::Relation;

  bool outlives(const Access& output, int index) const {
    return trace_.buffers[output.buffer].role != Buffer::Role::Temporary ||
           usage_[output.buffer].last_read > index;
  }

  bool has_room(const Chain& chain) const {
    const auto operands = std::ranges::count_if(chain.touches, [&](const Chain::Touch& touch) {
      return !touch.is_write || outlives(touch.access, chain.last_index);
    });
    return chain.calls.size() < kMaxFusedCalls && operands + kMaxArity + 1 <= kMaxFusedOperands;
  }

  Chain* chain_for(const Call& call) {
    const Access& output = call.outputs[0];
    Chain* alike = nullptr;
    for (Chain& chain : chains_) {
      if (!chain.has_sizes(output) || !has_room(chain)) continue;
      if (on_host_ && chain.crosses_inputs(output)) continue;
      const Relation relation = chain.relation_to(call);
      if (relation == Relation::Aligned) return &chain;
      // It may be another branch of the same expression.
      if (relation == Relation::Independent &&
          IntList(output.strides) == IntList(chain.first_output().strides)) {
        alike = &chain;
      }
    }
    return alike;
  }

  void hold(Call& call, int index) {
    Chain* chain = chain_for(call);
    release_before(call, chain);
    if (!chain) {
      chain = &*std::ranges::min_element(chains_, {}, [](const Chain& other) {
        return other.calls.empty() ? -1 : other.last_index;
      });
      release(*chain, nullptr);
    }
    for (const Access& input : call.inputs) chain->touch(input, false);
    chain->touch(call.outputs[0], true);
    chain->writes_bound |= trace_.buffers[call.outputs[0].buffer].role == Buffer::Role::Bound;
    chain->last_index = index;
    chain->calls.push_back(std::move(call));
  }

  bool end_chain_with(const Call& sum, int index) {
    const Access& source = sum.inputs[0];
    for (Chain& chain : chains_) {
      if (!chain.has_sizes(source) || !chain.writes(source)) continue;
      if (chain.relation_to(sum) != Relation::Aligned || chain.names(sum.outputs[0].buffer)) break;
      release_before(sum, &chain);
      chain.last_index = index;
      release(chain, &sum);
      return true;
    }
    return false;
  }

  // An error must find every earlier write to the caller's tensors done.
  void release_before(const Call& call, const Chain* except) {
    for (Chain& chain : chains_) {
      if (&chain == except || chain.calls.empty()) continue;
      if ((chain.writes_bound && can_throw(call)) ||
          chain.relation_to(call) != Relation::Independent) {
        release(chain, nullptr);
      }
    }
  }

  void release(Chain& chain, const Call* sum) {
    if (chain.calls.size() == 1 && !sum) {
      emitted_.push_back(std::move(chain.calls[0]));
    } else if (!chain.calls.empty()) {
      const auto is_needed = [&](const Access& output) {
        return outlives(output, chain.last_index);
      };
      emitted_.push_back(on_host_ ? make_fused_call(chain.calls, sum, is_needed)
                                  : make_chain_call(trace_, chain.calls, is_needed));
      counts_.calls += static_cast<int>(chain.calls.size()) + (sum != nullptr);
      counts_.sums += sum != nullptr;
      ++counts_.loops;
    }
    chain.calls.clear();
    chain.touches.clear();
    chain.writes_bound = false;
  }

  Trace& trace_;
  std::vector<Usage> usage_;
  bool on_host_;
  Chain chains_[kMaxHeldChains];
  std::vector<Call> emitted_;
  FusionCounts counts_;
};

}  // namespace

FusionCounts fuse_chains(Trace& trace) { return Fuser(trace).run(); }

}  // namespace steppe::detail

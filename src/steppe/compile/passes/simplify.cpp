// The passes that take work out of a trace.
#include <algorithm>
#include <map>
#include <numeric>
#include <utility>

#include "steppe/backend/calls/density.h"
#include "steppe/backend/cpu/block_library.h"
#include "steppe/compile/passes/effects.h"
#include "steppe/compile/passes/passes.h"

namespace steppe::detail {
namespace {

using Role = Buffer::Role;

Access all_bytes(int buffer, std::size_t bytes) {
  return {buffer, 0, DType::UInt8, {static_cast<std::int64_t>(bytes)}, {1}};
}

// A larger constant would cost more to keep and to read than to make.
constexpr std::size_t kMaxFoldedBytes = 4096;

// Unless it is made from a large one, which would have to be kept and read in its place.
std::size_t most_folded_bytes(const Trace& trace, const Call& call) {
  std::size_t most = kMaxFoldedBytes;
  for (const Access& input : call.inputs) {
    if (!is_present(input) || trace.buffers[input.buffer].bytes <= kMaxFoldedBytes) continue;
    most = std::max(most, extent(input.sizes, input.strides) * sizeof(double));
  }
  return most;
}

bool writes_result_last(const Call& fused_call) {
  FusedInstruction last;
  std::memcpy(&last, &*(fused_call.params.end() - sizeof(last)), sizeof(last));
  return fused_call.outputs.size() == 2 && last.out == 0;
}

// An input whose memory the call's first output can take over, or null.
const Access* spent_input(const Trace& trace, const std::vector<Usage>& usage, int index) {
  const Call& call = trace.calls[index];
  if (call.kernel == Kernel::fused ? !writes_result_last(call) : !is_elementwise(call)) {
    return nullptr;
  }
  const Access& output = call.outputs[0];
  if (usage[output.buffer].first != index || !covers_buffer(trace, output)) return nullptr;
  for (const Access& input : call.inputs) {
    const Buffer& buffer = trace.buffers[input.buffer];
    const auto agrees = [&](const Access& other) {
      return other.buffer != input.buffer || names_same_elements(input, other);
    };
    if (buffer.role == Role::Temporary && !is_constant(buffer) &&
        usage[input.buffer].last == index && usage[input.buffer].last_write < index &&
        covers_buffer(trace, input) && has_layout_of(output, input) &&
        std::ranges::all_of(call.inputs, agrees)) {
      return &input;
    }
  }
  return nullptr;
}

// The constants that each repeat one value kTinyCount times.
class SpreadConstants {
 public:
  explicit SpreadConstants(Trace& trace) : trace_(trace) {}

  // If the input is a constant scalar, moves it to the start of such a constant, of this type.
  bool move(Access& input, DType type) {
    if (!is_present(input) || !is_constant(trace_.buffers[input.buffer]) || !is_scalar(input)) {
      return false;
    }
    const cpu::BlockLibrary& library = cpu::block_library();
    const void* element = trace_.buffers[input.buffer].initial.data() + input.offset;
    std::uint64_t bits = 0;
    library.conversion(type, input.dtype)(&bits, &element, 1);
    auto& of_type = buffers_[static_cast<int>(type)];
    const auto [entry, is_new] = of_type.try_emplace(bits, trace_.buffers.size());
    if (is_new) {
      std::vector<std::byte> block(kTinyCount * element_size(type));
      element = &bits;
      library.fill(type)(block.data(), &element, kTinyCount);
      trace_.buffers.push_back({Role::Temporary, block.size(), std::move(block)});
    }
    input.buffer = entry->second;
    input.offset = 0;
    input.dtype = type;
    return true;
  }

 private:
  Trace& trace_;
  std::map<std::uint64_t, int> buffers_[kDTypeCount];  // for each dtype, by the bits
};

}  // namespace

int fold_constants(Trace& trace) {
  const std::vector<Usage> usage = find_usage(trace);
  // What the calls that stay have done to each buffer so far.
  std::vector<bool> named(usage.size()), written(usage.size()), folded(trace.calls.size());
  const auto is_known = [&](const Access& input) {
    return !is_present(input) ||
           (!trace.buffers[input.buffer].initial.empty() && !written[input.buffer]);
  };
  const auto can_set_outputs = [&](const Call& call) {
    const std::size_t most_bytes = most_folded_bytes(trace, call);
    return std::ranges::all_of(call.outputs, [&](const Access& output) {
      if (!is_present(output)) return true;
      const Buffer& buffer = trace.buffers[output.buffer];
      return buffer.role != Role::Bound && buffer.device.is_cpu() && buffer.bytes <= most_bytes &&
             !named[output.buffer];
    });
  };
  for (int i = 0; i < std::ssize(trace.calls); ++i) {
    const Call& call = trace.calls[i];
    // Optimizer steps have a flush mode of their own, which a plan does not guard.
    if (cpu::function_in_elementwise_mode(call.kernel) &&
        std::ranges::all_of(call.inputs, is_known) && can_set_outputs(call)) {
      run_on_initial_contents(trace, call);
      folded[i] = true;
      for_each_access(call, [&](const Access& access) {
        Buffer& buffer = trace.buffers[access.buffer];
        if (usage[access.buffer].last == i && is_constant(buffer) && !named[access.buffer]) {
          buffer.initial = std::vector<std::byte>();
        }
      });
      continue;
    }
    for_each_access(call, [&](const Access& access) { named[access.buffer] = true; });
    for (const Access& output : call.outputs) {
      if (is_present(output)) written[output.buffer] = true;
    }
  }
  return remove_calls(trace, folded);
}

void separate_constants(Trace& trace) {
  const std::vector<Usage> usage = find_usage(trace);
  std::vector<Call> calls;
  calls.reserve(trace.calls.size());
  const auto separate = [&](int buffer) {
    Buffer& own = trace.buffers[buffer];
    if (own.initial.empty()) return;
    if (own.role == Role::Temporary && usage[buffer].last_write == Usage::kNever) return;
    const std::size_t bytes = own.initial.size();
    Buffer constant{Role::Temporary, bytes, std::exchange(own.initial, {})};
    const int source = static_cast<int>(trace.buffers.size());
    trace.buffers.push_back(std::move(constant));
    calls.push_back({Kernel::copy, {}, {all_bytes(buffer, bytes)}, {all_bytes(source, bytes)}});
  };
  for (Call& call : trace.calls) {
    for_each_access(call, [&](const Access& access) { separate(access.buffer); });
    calls.push_back(std::move(call));
  }
  for (int buffer = 0; buffer < std::ssize(usage); ++buffer) separate(buffer);
  trace.calls = std::move(calls);
}

void forward_copies(Trace& trace) {
  const std::vector<Usage> usage = find_usage(trace);
  std::vector<const Access*> sources(usage.size());
  for (int i = 0; i < std::ssize(trace.calls); ++i) {
    Call& call = trace.calls[i];
    for (Access& input : call.inputs) {
      if (!is_present(input) || !sources[input.buffer]) continue;
      input.offset += sources[input.buffer]->offset;
      input.buffer = sources[input.buffer]->buffer;
    }
    if (call.kernel != Kernel::copy) continue;
    const Access &target = call.outputs[0], &source = call.inputs[0];
    if (usage[target.buffer].last_write == i && usage[source.buffer].last_write < i &&
        is_on_host(trace, target) == is_on_host(trace, source) && covers_buffer(trace, target) &&
        has_layout_of(target, source)) {
      sources[target.buffer] = &source;
    }
  }
}

int drop_dead_calls(Trace& trace) {
  std::vector<bool> live, dead(trace.calls.size());
  for (const Buffer& buffer : trace.buffers) live.push_back(buffer.role != Role::Temporary);
  const auto is_live = [&](const Access& access) {
    return is_present(access) && live[access.buffer];
  };
  for (std::size_t i = trace.calls.size(); i-- > 0;) {
    Call& call = trace.calls[i];
    if (std::ranges::none_of(call.outputs, is_live)) {
      dead[i] = !can_throw(call);
      if (dead[i]) continue;
      if (call.kernel == Kernel::density_forward)
        outputs_of<kernel::DensityForward>(call).log_prob = {};
    }
    for (std::size_t k = 0; k < call.outputs.size(); ++k) {
      const Access& output = call.outputs[k];
      if (!is_present(output)) continue;
      if (!overwrites(call, k)) {
        live[output.buffer] = true;
      } else if (covers_buffer(trace, output)) {
        live[output.buffer] = false;
      }
    }
    for (const Access& input : call.inputs) {
      if (is_present(input)) live[input.buffer] = true;
    }
  }
  return remove_calls(trace, dead);
}

int work_in_place(Trace& trace) {
  const std::vector<Usage> usage = find_usage(trace);
  const int call_count = static_cast<int>(trace.calls.size());
  // The buffer that ends up in each one's memory. Going backwards, an heir's own is already known.
  std::vector<int> heirs(usage.size());
  std::iota(heirs.begin(), heirs.end(), 0);
  std::vector<bool> idle(call_count);
  int count = 0;
  for (int i = call_count - 1; i >= 0; --i) {
    const Access* spent = spent_input(trace, usage, i);
    if (!spent) continue;
    heirs[spent->buffer] = heirs[trace.calls[i].outputs[0].buffer];
    idle[i] = trace.calls[i].kernel == Kernel::copy;
    ++count;
  }
  for (Call& call : trace.calls) {
    for_each_access(call, [&](Access& access) { access.buffer = heirs[access.buffer]; });
  }
  remove_calls(trace, idle);
  return count;
}

void spread_constants(Trace& trace) {
  SpreadConstants constants(trace);
  for (Call& call : trace.calls) {
    if (call.kernel == Kernel::density_forward || call.kernel == Kernel::density_backward) {
      const DensityParams params = call.kernel == Kernel::density_forward
                                       ? params_of<kernel::DensityForward>(call)
                                       : params_of<kernel::DensityBackward>(call);
      const DType type = compute_type(params.dtype);
      for (Access& input : call.inputs) constants.move(input, type);
    }
    if (!is_elementwise(call)) continue;
    const Access& output = call.outputs[0];
    if (numel_of(output) > kTinyCount || !is_dense(output.sizes, output.strides)) continue;
    const auto type = call.kernel == Kernel::copy ? output.dtype : block_type_of(call);
    for (Access& input : call.inputs) {
      if (!type || !constants.move(input, *type)) continue;
      input.sizes = output.sizes;
      input.strides = output.strides;
    }
  }
}

}  // namespace steppe::detail

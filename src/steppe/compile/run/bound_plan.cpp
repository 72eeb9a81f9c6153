#include "steppe/compile/run/bound_plan.h"

#include <algorithm>
#include <limits>

#include "steppe/compile/passes/effects.h"
#include "steppe/compile/run/workspace.h"
#include "steppe/ops/shape/copy.h"
#include "steppe/ops/shape/view.h"

namespace steppe::detail {
namespace {

// Larger data is read where it is, since a constant is a copy.
constexpr std::int64_t kMostFrozenBytes = std::int64_t{16} << 20;
constexpr std::size_t kCacheLine = 64;

void refuse_effects(const Recording& recording) {
  if (!recording.refills.empty()) throw Refusal("draws random numbers, or steps an optimizer");
  if (!recording.grad_owners.empty() || !recording.signature.grad_inputs.empty()) {
    throw Refusal("uses the .grad of a tensor that it captures");
  }
  if (std::ranges::any_of(recording.signature.places, &Signature::Place::written)) {
    throw Refusal("writes to an argument, or to a tensor that it captures");
  }
  if (!device_of(recording.forward.trace).is_cpu()) throw Refusal("uses a GPU");
}

// The bytes of a buffer that the calls name.
struct Reach {
  std::int64_t begin = std::numeric_limits<std::int64_t>::max();
  std::int64_t end = std::numeric_limits<std::int64_t>::min();
};

std::vector<Reach> reach_of_buffers(const Trace& trace) {
  std::vector<Reach> reaches(trace.buffers.size());
  for (const Call& call : trace.calls) {
    for_each_access(call, [&](const Access& access) {
      const std::int64_t span = extent(access.sizes, access.strides) * element_size(access.dtype);
      if (span == 0) return;
      Reach& reach = reaches[access.buffer];
      reach = {std::min(reach.begin, access.offset), std::max(reach.end, access.offset + span)};
    });
  }
  return reaches;
}

}  // namespace

PureTrace::PureTrace(std::span<const Tensor> arguments, const Function& function,
                     const std::function<std::string()>& locate) {
  std::size_t result_count = 0;
  const auto run = [&] {
    std::vector<Tensor> results = function();
    for (Tensor& result : results) result = contiguous(detach(result));
    result_count = results.size();
    return results;
  };
  Recording recording = record_call(arguments, {.run = run,
                                                .find_captures = {},
                                                .locate = locate,
                                                .captures_what_it_uses = true,
                                                .captures_are_fixed = true});
  refuse_effects(recording);
  trace = std::move(recording.forward.trace);

  const auto take = [this](std::size_t size) {
    return std::exchange(bytes, bytes + (size + kCacheLine - 1) / kCacheLine * kCacheLine);
  };
  for (const Tensor& argument : arguments) {
    argument_offsets.push_back(take(argument.numel() * element_size(argument.dtype())));
  }

  // As constants, the captured tensors let the passes do once what depends on them alone.
  const std::vector<Reach> reaches = reach_of_buffers(trace);
  std::vector<std::int64_t> shifts(trace.buffers.size());
  std::vector<Address> of_slots;
  for (std::size_t i = 0; i < trace.buffers.size(); ++i) {
    Buffer& buffer = trace.buffers[i];
    if (buffer.role == Buffer::Role::Temporary) continue;
    const Slot& slot = recording.forward.slots[of_slots.size()];
    Address& address = of_slots.emplace_back();
    if (slot.kind == Slot::Kind::Fresh) {
      address.offset = take(slot.which);
    } else if (slot.which < std::ssize(arguments)) {
      address.offset = argument_offsets[slot.which];
    } else {
      address.captured = recording.signature.captured[slot.which - arguments.size()];
      if (const auto [begin, end] = reaches[i]; begin < end && end - begin <= kMostFrozenBytes) {
        const std::byte* data = address.captured.impl().data();
        buffer.role = Buffer::Role::Temporary;
        buffer.initial.assign(data + begin, data + end);
        buffer.bytes = buffer.initial.size();
        shifts[i] = begin;
        continue;
      }
    }
    addresses.push_back(address);
  }
  for (Call& call : trace.calls) {
    for_each_access(call, [&](Access& access) { access.offset -= shifts[access.buffer]; });
  }

  for (std::size_t i = 0; i < result_count; ++i) {
    const Value& value = recording.forward.values[i];
    if (value.kind != Value::Kind::View || of_slots[value.view.buffer].captured.defined()) {
      throw Refusal("gives a tensor that it captures as a result");
    }
    result_offsets.push_back(of_slots[value.view.buffer].offset + value.view.offset);
  }
}

bool PureTrace::agrees_with(const PureTrace& other) const {
  const auto same_call = [](const Call& a, const Call& b) {
    return a.kernel == b.kernel && a.params == b.params && a.inputs == b.inputs &&
           a.outputs == b.outputs;
  };
  const auto same_address = [](const Address& a, const Address& b) {
    if (a.captured.defined() != b.captured.defined()) return false;
    return a.captured.defined() ? address_of(a.captured) == address_of(b.captured)
                                : a.offset == b.offset;
  };
  return trace.buffers == other.trace.buffers && result_offsets == other.result_offsets &&
         std::ranges::equal(trace.calls, other.trace.calls, same_call) &&
         std::ranges::equal(addresses, other.addresses, same_address);
}

BoundPlan::BoundPlan(PureTrace recorded)
    : recorded_(std::move(recorded)),
      plan_(std::move(recorded_.trace), std::make_shared<Workspace>()) {}

BoundPlan::Instance::Instance(const BoundPlan& plan)
    : recorded_(plan.recorded_), memory_(allocate_aligned(recorded_.bytes)) {
  std::vector<void*> addresses;
  addresses.reserve(recorded_.addresses.size());
  for (const auto& [captured, offset] : recorded_.addresses) {
    addresses.push_back(captured.defined() ? captured.impl().data() : memory_.get() + offset);
  }
  frame_ = plan.plan_.bind(addresses.data());
}

void* BoundPlan::Instance::argument(std::size_t index) const {
  return memory_.get() + recorded_.argument_offsets[index];
}

const void* BoundPlan::Instance::result(std::size_t index) const {
  return memory_.get() + recorded_.result_offsets[index];
}

}  // namespace steppe::detail

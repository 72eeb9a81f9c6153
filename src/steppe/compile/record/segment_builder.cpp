#include "steppe/compile/record/segment_builder.h"

namespace steppe::detail {

const SegmentBuilder::Placed& SegmentBuilder::place(int memory, bool kept) {
  std::vector<Buffer>& buffers = segment_.trace.buffers;
  const auto [entry, is_new] = placed_.emplace(memory, Placed{static_cast<int>(buffers.size())});
  Placed& placed = entry->second;
  if (!is_new) return placed;

  const Recorder::Memory& recorded = recorder_.memories[memory];
  const std::optional<Source> source = lookup_(memory);
  if (source || kept) placed.slot = static_cast<int>(segment_.slots.size());
  if (source) {
    placed.origin = source->origin;
    segment_.slots.push_back(source->slot);
    buffers.push_back({Buffer::Role::Bound, 0, {}, recorded.device});
    return placed;
  }
  if (kept)
    segment_.slots.push_back(
        {Slot::Kind::Fresh, static_cast<std::int64_t>(recorded.bytes), recorded.device});
  buffers.push_back({kept ? Buffer::Role::Result : Buffer::Role::Temporary, recorded.bytes,
                     recorded.initial, recorded.device});
  return placed;
}

Value SegmentBuilder::view_of(Access access) {
  const Placed& placed = place(access.buffer, true);
  access.buffer = placed.slot;
  access.offset -= placed.origin;
  return {.kind = Value::Kind::View, .view = std::move(access)};
}

Segment SegmentBuilder::finish(std::vector<Call> calls, std::vector<Value> values) {
  for (Call& call : calls) {
    for (std::vector<Access>* accesses : {&call.inputs, &call.outputs}) {
      for (Access& access : *accesses) {
        if (access.buffer == Access::kAbsent) continue;
        const Placed& placed = place(access.buffer, false);
        access.buffer = placed.buffer;
        access.offset -= placed.origin;
      }
    }
  }
  segment_.trace.calls = std::move(calls);
  segment_.values = std::move(values);
  return std::move(segment_);
}

}  // namespace steppe::detail

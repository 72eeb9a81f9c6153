#pragma once

#include "steppe/compile/record/recording.h"

namespace steppe::detail {

// Restates recorded calls over buffers of their own, numbered in the order of first use.
class SegmentBuilder {
 public:
  // Where a memory comes from, unless it is the segment's own.
  struct Source {
    Slot slot;
    std::int64_t origin = 0;  // the slot's address, in bytes from the start of the storage
  };
  using Lookup = std::function<std::optional<Source>(int memory)>;

  SegmentBuilder(const Recorder& recorder, Lookup lookup)
      : recorder_(recorder), lookup_(std::move(lookup)) {}

  // Has the memory outlive the replay. Call it before `finish`.
  Value view_of(Access access);
  bool is_placed(int memory) const { return placed_.contains(memory); }

  Segment finish(std::vector<Call> calls, std::vector<Value> values);

 private:
  struct Placed {
    int buffer;
    int slot = -1;
    std::int64_t origin = 0;
  };

  const Placed& place(int memory, bool kept);

  const Recorder& recorder_;
  Lookup lookup_;
  Segment segment_;
  std::unordered_map<int, Placed> placed_;
};

}  // namespace steppe::detail

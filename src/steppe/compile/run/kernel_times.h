#pragma once

#include <cstdint>
#include <mutex>
#include <span>
#include <string>
#include <vector>

#include "steppe/compile/record/trace.h"
#include "steppe/dispatch/profiler.h"

namespace steppe::detail {

ProfileEvent event_of(const Call& call);

// How long each call of a plan took, in the replays that the latest profile saw.
class KernelTimes {
 public:
  // Takes one replay's nanoseconds for each call.
  void add(std::span<const std::int64_t> taken);
  // A line for each call, with its times if there are any.
  std::string table(const Trace& trace) const;

 private:
  mutable std::mutex mutex_;
  std::uint32_t profile_ = 0;
  std::int64_t replays_ = 0;
  std::vector<std::int64_t> total_, least_;
};

}  // namespace steppe::detail

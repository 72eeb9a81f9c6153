#pragma once

#include <memory>

#include "steppe/compile/run/frame.h"

namespace steppe::detail {

// Moves the calls that a CUDA graph cannot hold, those on the host and transfers, to the front as
// far as their operands allow. Returns how many calls must run before a graph can take over.
std::size_t hoist_host_calls(Trace& trace);

// Replays a trace that uses a GPU: the first `prologue` calls one by one, and the rest as one
// graph. The trace and the placement outlive the frame.
std::unique_ptr<Frame> make_device_frame(const Trace& trace, const Placement& placement,
                                         std::size_t prologue);

}  // namespace steppe::detail

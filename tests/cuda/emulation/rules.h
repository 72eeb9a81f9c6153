#pragma once

#include "steppe/core/error.h"

// State that decides whether a real driver would take a call.
namespace emulation {

// Whether this thread has chosen a device.
bool has_context();
bool is_capture_open();

inline void require(bool holds, const char* rule) {
  if (!holds) steppe::detail::fail("CUDA emulation: ", rule);
}

}  // namespace emulation

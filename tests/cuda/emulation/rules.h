#pragma once

// State that decides whether a real driver would take a call.
namespace emulation {

// Whether this thread has chosen a device.
bool has_context();
bool is_capture_open();

}  // namespace emulation

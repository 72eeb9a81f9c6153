#include "steppe/ops/autocast.h"

#include <nanobind/stl/string_view.h>

#include <deque>

#include "bindings/runtime/binder.h"

namespace steppe::python {
namespace {

// The `with` blocks that this thread is in. One autocast object may serve several threads.
std::deque<Autocast>& autocast_blocks() {
  thread_local std::deque<Autocast> blocks;
  return blocks;
}

DeviceType autocast_device(std::string_view name) { return Device::parse(name).type; }

}  // namespace

STEPPE_BINDINGS(bind) {
  bind.function(
      "is_autocast_enabled",
      [](std::string_view device) { return is_autocast_enabled(autocast_device(device)); },
      "device_type"_a = "cuda", "Whether autocast is on for such a device, on this thread.");
  bind.function(
      "set_autocast_enabled",
      [](std::string_view device, bool enabled) {
        set_autocast_enabled(autocast_device(device), enabled);
      },
      "device_type"_a, "enabled"_a, "Turns autocast on or off for such a device, on this thread.");
  bind.function(
      "set_autocast_enabled", [](bool enabled) { set_autocast_enabled(DeviceType::Cuda, enabled); },
      "enabled"_a, "The same for CUDA.");
  bind.function(
      "get_autocast_dtype",
      [](std::string_view device) { return get_autocast_dtype(autocast_device(device)); },
      "device_type"_a, "The dtype in which autocast computes products on such a device.");
  bind.function(
      "set_autocast_dtype",
      [](std::string_view device, DType dtype) {
        set_autocast_dtype(autocast_device(device), dtype);
      },
      "device_type"_a, "dtype"_a,
      "Sets the dtype in which autocast computes products on such a device.");

  bind.root().def("_enter_autocast", [](std::string_view device, DType dtype, bool enabled) {
    autocast_blocks().emplace_back(autocast_device(device), dtype, enabled);
  });
  bind.root().def("_exit_autocast", [] {
    if (autocast_blocks().empty()) detail::fail("autocast: this thread has entered no block");
    autocast_blocks().pop_back();
  });
}

}  // namespace steppe::python

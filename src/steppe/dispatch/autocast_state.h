#pragma once

#include <array>
#include <iterator>

#include "steppe/core/device.h"
#include "steppe/core/dtype.h"

namespace steppe::detail {

// One thread's autocast settings. ops/autocast.h sets them, and has the rules.
struct AutocastState {
  struct ForDevice {
    bool operator==(const ForDevice&) const = default;

    bool enabled;
    DType dtype;
  };

  bool operator==(const AutocastState&) const = default;
  ForDevice& operator[](DeviceType type) { return devices[static_cast<int>(type)]; }
  bool any_enabled() const { return devices[0].enabled || devices[1].enabled; }

  static_assert(std::size(kDeviceTypes) == 2);
  std::array<ForDevice, 2> devices = {{{false, DType::BFloat16}, {false, DType::Float16}}};
};

inline constinit thread_local AutocastState thread_autocast;

}  // namespace steppe::detail

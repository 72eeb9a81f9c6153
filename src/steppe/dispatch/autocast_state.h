#pragma once

#include <array>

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
  ForDevice& operator[](DeviceType type) {
    return devices[type == DeviceType::Cpu ? 0 : type == DeviceType::Cuda ? 1 : 2];
  }
  bool any_enabled() const { return devices[0].enabled || devices[1].enabled; }

  // The CPU's, CUDA's, and one that is never enabled for all other devices.
  std::array<ForDevice, 3> devices = {
      {{false, DType::BFloat16}, {false, DType::Float16}, {false, DType::Float16}}};
};

inline constinit thread_local AutocastState thread_autocast;

}  // namespace steppe::detail

#pragma once

#include <optional>

#include "steppe/core/device.h"
#include "steppe/core/dtype.h"
#include "steppe/core/matmul_precision.h"
#include "steppe/dispatch/autocast_state.h"

namespace steppe::detail {

// Where Python's factories put a tensor if they are given no device. Ops never read it, so that the
// tensors which they make for themselves stay beside their operands.
inline constinit thread_local std::optional<Device> thread_default_device;

// The settings that change what ops do on this thread. A plan compares them whole, so it guards
// any that is added here.
struct Modes {
  static Modes current();
  bool operator==(const Modes&) const = default;

  bool grad_enabled;
  bool flushes_subnormals;  // in elementwise kernels
  DType default_dtype;
  std::optional<Device> default_device;
  MatmulPrecision matmul_precision;
  AutocastState autocast;
};

}  // namespace steppe::detail

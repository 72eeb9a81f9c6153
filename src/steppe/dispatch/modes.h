#pragma once

#include "steppe/core/dtype.h"
#include "steppe/core/matmul_precision.h"
#include "steppe/dispatch/autocast_state.h"

namespace steppe::detail {

// The settings that change what ops do on this thread. A plan compares them whole, so it guards
// any that is added here.
struct Modes {
  static Modes current();
  bool operator==(const Modes&) const = default;

  bool grad_enabled;
  bool flushes_subnormals;  // in elementwise kernels
  DType default_dtype;
  MatmulPrecision matmul_precision;
  AutocastState autocast;
};

}  // namespace steppe::detail

#pragma once

#include "steppe/backend/calls/density.h"

namespace steppe::detail::kernel {

// A density, its slopes and their sums in one pass. Only a plan makes these calls.
struct FusedDensity {
  using Params = DensityParams;
  template <class T>
  struct Outputs {
    List<T> results;
  };
  template <class T>
  struct Inputs {
    List<T> operands;
  };
  static constexpr KernelTraits kTraits{.devices = 0,
                                        .overwrites = kAllOutputs,
                                        .throws = Throws::IfChecked,
                                        .on_host = OnHost::Numbers,
                                        .flushes_subnormals = false};
  static bool is_checked(const Params& params) { return params.validate; }
};

}  // namespace steppe::detail::kernel

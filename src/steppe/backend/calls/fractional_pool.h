#pragma once

#include <cstdint>

#include "steppe/backend/kernel.h"

namespace steppe::detail {

struct FractionalPoolParams {
  std::int64_t kernel[3];  // for each spatial dimension
};

namespace kernel {

// The input is (N, C, spatial...) with 2 or 3 spatial dimensions, in float32 or float64. In
// float32, a plane has under 2^31 elements. The shifts are (N, C, spatial rank) in its dtype, and
// move the windows of each plane by a fraction of a step.
struct FractionalMaxPool {
  using Params = FractionalPoolParams;
  template <class T>
  struct Outputs {
    T output;
    T winners;  // int64 positions in a plane: of the last NaN, or else the first maximum
  };
  template <class T>
  struct Inputs {
    T input, shifts;
  };
  static constexpr KernelTraits kTraits{.devices = kCpuOnly,
                                        .overwrites = kAllOutputs,
                                        .throws = Throws::OnBadValues,
                                        .on_host = OnHost::Numbers,
                                        .flushes_subnormals = false};
};

}  // namespace kernel
}  // namespace steppe::detail

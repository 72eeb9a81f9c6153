#pragma once

#include "steppe/backend/kernel.h"

namespace steppe::detail {

// output = input > 0 ? input : slope * input. Operands share one floating dtype. input has any
// rank. slope is 1-d, with one element or one for each index of input's dimension 1.

namespace kernel {

struct PreluForward {
  using Params = NoParams;
  template <class T>
  struct Outputs {
    T output;
  };
  template <class T>
  struct Inputs {
    T input, slope;
  };
  static constexpr KernelTraits kTraits{.devices = kCpuAndCuda,
                                        .overwrites = kAllOutputs,
                                        .throws = Throws::Never,
                                        .on_host = OnHost::Numbers,
                                        .flushes_subnormals = false};
};

struct PreluBackward {
  using Params = NoParams;
  template <class T>
  struct Outputs {
    T input_grad, slope_grad;  // each optional
  };
  template <class T>
  struct Inputs {
    T grad, input, slope;
  };
  static constexpr KernelTraits kTraits{.devices = kCpuAndCuda,
                                        .overwrites = kAllOutputs,
                                        .throws = Throws::Never,
                                        .on_host = OnHost::Numbers,
                                        .flushes_subnormals = false};
};

}  // namespace kernel
}  // namespace steppe::detail

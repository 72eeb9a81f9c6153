#pragma once

#include <cstdint>

#include "steppe/backend/kernel.h"

namespace steppe::detail {

// Operands share one floating dtype. input is (N, C, spatial...), weight (O, C / groups,
// kernel...), and output (N, O, spatial...), with 1 to 3 spatial dimensions. The output's size is
// the operand's: whatever a window reads past the end of the input is zero, so trailing padding is
// implied.
struct ConvParams {
  int spatial_dims;  // how many entries of each array are used
  std::int64_t stride[3];
  std::int64_t pad_before[3];
  std::int64_t dilation[3];
  std::int64_t groups;
};

namespace kernel {

struct ConvForward {
  using Params = ConvParams;
  template <class T>
  struct Outputs {
    T output;
  };
  template <class T>
  struct Inputs {
    T input, weight, bias;  // bias is optional
  };
  static constexpr KernelTraits kTraits{.devices = kCpuAndCuda,
                                        .overwrites = kAllOutputs,
                                        .throws = Throws::Never,
                                        .on_host = OnHost::Numbers,
                                        .flushes_subnormals = false};
};

struct ConvBackwardInput {
  using Params = ConvParams;
  template <class T>
  struct Outputs {
    T input_grad;
  };
  template <class T>
  struct Inputs {
    T grad, weight;
  };
  static constexpr KernelTraits kTraits{.devices = kCpuAndCuda,
                                        .overwrites = kAllOutputs,
                                        .throws = Throws::Never,
                                        .on_host = OnHost::Numbers,
                                        .flushes_subnormals = false};
};

struct ConvBackwardWeight {
  using Params = ConvParams;
  template <class T>
  struct Outputs {
    T weight_grad;
  };
  template <class T>
  struct Inputs {
    T grad, input;
  };
  static constexpr KernelTraits kTraits{.devices = kCpuAndCuda,
                                        .overwrites = kAllOutputs,
                                        .throws = Throws::Never,
                                        .on_host = OnHost::Numbers,
                                        .flushes_subnormals = false};
};

}  // namespace kernel
}  // namespace steppe::detail

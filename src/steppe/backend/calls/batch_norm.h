#pragma once

#include "steppe/backend/kernel.h"

namespace steppe::detail {

// input is floating, (N, C, ...). Per-channel operands are (C), of any floating dtype; mean and
// inverse_std have compute_type(input.dtype).
struct BatchNormParams {
  bool training;
  double momentum;
  double eps;
};

namespace kernel {

struct BatchNormForward {
  using Params = BatchNormParams;
  template <class T>
  struct Outputs {
    T output;
    T mean, inverse_std;          // what was used: the batch's in training, else the running ones'
    T running_mean, running_var;  // optional, in training only; the variance is the unbiased one
  };
  template <class T>
  struct Inputs {
    T input;
    T weight, bias;               // optional
    T running_mean, running_var;  // outside training only
  };
  static constexpr KernelTraits kTraits{.devices = kCpuAndCuda,
                                        .overwrites = 3,
                                        .throws = Throws::Never,
                                        .on_host = OnHost::Numbers,
                                        .flushes_subnormals = false};
};

struct BatchNormBackward {
  using Params = BatchNormParams;
  template <class T>
  struct Outputs {
    T input_grad, weight_grad, bias_grad;  // each optional
  };
  template <class T>
  struct Inputs {
    T grad, input, weight, mean, inverse_std;  // weight is optional
  };
  static constexpr KernelTraits kTraits{.devices = kCpuAndCuda,
                                        .overwrites = kAllOutputs,
                                        .throws = Throws::Never,
                                        .on_host = OnHost::Numbers,
                                        .flushes_subnormals = false};
};

}  // namespace kernel
}  // namespace steppe::detail

#pragma once

#include <cstdint>

#include "steppe/backend/kernel.h"

namespace steppe::detail {

// The floating input's elements, in row-major order, are read as (samples, groups, channels, run).
// A row is one group of one sample, and has statistics of its own. Weight and bias are 1-d, of any
// floating dtype, with a value for each channel of each group. mean and inverse_std are contiguous,
// with a value of compute_type(input.dtype) for each row. The input is not empty.
struct RowNormParams {
  std::int64_t groups, channels, run;
  double eps;
  bool centred;  // if not, the mean counts as zero
};

namespace kernel {

struct RowNormForward {
  using Params = RowNormParams;
  template <class T>
  struct Outputs {
    T output, mean, inverse_std;
  };
  template <class T>
  struct Inputs {
    T input, weight, bias;  // weight and bias are optional
  };
  static constexpr KernelTraits kTraits{.devices = kCpuOnly,
                                        .overwrites = kAllOutputs,
                                        .throws = Throws::Never,
                                        .on_host = OnHost::Numbers,
                                        .flushes_subnormals = false};
};

struct RowNormBackward {
  using Params = RowNormParams;
  template <class T>
  struct Outputs {
    T input_grad, weight_grad, bias_grad;  // each optional
  };
  template <class T>
  struct Inputs {
    T grad, input, weight, mean, inverse_std;  // weight is optional
  };
  static constexpr KernelTraits kTraits{.devices = kCpuOnly,
                                        .overwrites = kAllOutputs,
                                        .throws = Throws::Never,
                                        .on_host = OnHost::Numbers,
                                        .flushes_subnormals = false};
};

}  // namespace kernel
}  // namespace steppe::detail

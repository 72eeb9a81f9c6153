#pragma once

#include "steppe/backend/kernel.h"
#include "steppe/backend/math/density_list.h"
#include "steppe/core/dtype.h"

namespace steppe::detail {

// The inputs have any dtypes, are converted to compute_type(dtype), and broadcast to the outputs,
// which have `dtype`. A number may be on the host.
struct DensityParams {
  Density density;
  DType dtype;
  bool validate;  // throw ErrorKind::Value for an input that is outside its Range
};

namespace kernel {

// With log_prob and the value both absent, it only validates.
struct DensityForward {
  using Params = DensityParams;
  template <class T>
  struct Outputs {
    T log_prob;
  };
  template <class T>
  struct Inputs {
    List<T> operands;  // the value, then each parameter
  };
  static constexpr KernelTraits kTraits{.devices = kCpuAndCuda,
                                        .overwrites = kAllOutputs,
                                        .throws = Throws::IfChecked,
                                        .on_host = OnHost::Numbers,
                                        .flushes_subnormals = false};
  static bool is_checked(const Params& params) { return params.validate; }
};

struct DensityBackward {
  using Params = DensityParams;
  template <class T>
  struct Outputs {
    List<T> grads;  // of each operand: optional, and not yet summed over broadcast dimensions
  };
  template <class T>
  struct Inputs {
    List<T> operands;  // as for the forward kernel
    T grad;
  };
  static constexpr KernelTraits kTraits{.devices = kCpuOnly,
                                        .overwrites = kAllOutputs,
                                        .throws = Throws::IfChecked,
                                        .on_host = OnHost::Numbers,
                                        .flushes_subnormals = false};
  static bool is_checked(const Params& params) { return params.validate; }
};

}  // namespace kernel
}  // namespace steppe::detail

#pragma once

#include "steppe/backend/kernel.h"

namespace steppe::detail {

namespace kernel {

// Column i gets the coordinates of the mask's i-th true element. It throws if the mask does not
// have `count` of them.
struct Nonzero {
  using Params = NoParams;
  template <class T>
  struct Outputs {
    T coordinates;  // contiguous int64, (rank, count)
  };
  template <class T>
  struct Inputs {
    T mask;  // contiguous bools, of rank 1 or more
  };
  static constexpr KernelTraits kTraits{.devices = kCpuOnly,
                                        .overwrites = kAllOutputs,
                                        .throws = Throws::OnBadValues,
                                        .on_host = OnHost::Numbers,
                                        .flushes_subnormals = false};
};

}  // namespace kernel
}  // namespace steppe::detail

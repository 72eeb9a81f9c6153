#pragma once

#include "steppe/backend/kernel.h"

namespace steppe::detail {

// The operands are all float32 or all float64. The terms are a non-empty (outer, length, inner),
// and the results and their gradient are (outer, 1, inner).
namespace kernel {

struct LogsumexpForward {
  using Params = NoParams;
  template <class T>
  struct Outputs {
    T result;
  };
  template <class T>
  struct Inputs {
    T terms;
  };
  static constexpr KernelTraits kTraits{.devices = kCpuOnly,
                                        .overwrites = kAllOutputs,
                                        .throws = Throws::Never,
                                        .on_host = OnHost::Numbers,
                                        .flushes_subnormals = false};
};

struct LogsumexpBackward {
  using Params = NoParams;
  template <class T>
  struct Outputs {
    T terms_grad;
    T result;  // optional: the forward kernel's, from the same exponentials
  };
  template <class T>
  struct Inputs {
    T terms, grad;
  };
  static constexpr KernelTraits kTraits = LogsumexpForward::kTraits;
};

}  // namespace kernel
}  // namespace steppe::detail

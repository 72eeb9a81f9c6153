#pragma once

#include <cstdint>

#include "steppe/backend/calls/fused.h"
#include "steppe/backend/kernel.h"

// The calls that only a plan makes, and only a GPU runs.
namespace steppe::detail {

// Values are numbered: the inputs from 0, and the steps' results from kMaxFusedOperands.
struct ChainStep {
  bool is_copy;
  Formula formula;
  DType compute_type, result_type;
  std::uint8_t in[kMaxArity];
};

struct ChainParams {
  std::uint8_t step_count;
  ChainStep steps[kMaxFusedCalls];
  std::uint8_t results[kMaxFusedOperands];  // the value that each output gets
};

namespace kernel {

// A chain of elementwise calls and copies, as one kernel. No operand has half precision. A result
// may be exactly one of the inputs.
struct Chain {
  using Params = ChainParams;
  template <class T>
  struct Outputs {
    List<T> results;  // those that are kept
  };
  template <class T>
  struct Inputs {
    List<T> operands;  // of the results' shape, or 0-d on the host
  };
  static constexpr KernelTraits kTraits{.devices = kCudaOnly,
                                        .overwrites = kAllOutputs,
                                        .throws = Throws::Never,
                                        .on_host = OnHost::ScalarInputs,
                                        .flushes_subnormals = false};
};

// Copies each source to the target of its place. All are contiguous bytes on the device.
struct Moves {
  using Params = NoParams;
  template <class T>
  struct Outputs {
    List<T> targets;
  };
  template <class T>
  struct Inputs {
    List<T> sources;
  };
  static constexpr KernelTraits kTraits{.devices = kCudaOnly,
                                        .overwrites = kAllOutputs,
                                        .throws = Throws::Never,
                                        .on_host = OnHost::Numbers,
                                        .flushes_subnormals = false};
};

}  // namespace kernel
}  // namespace steppe::detail

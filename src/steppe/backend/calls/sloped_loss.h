#pragma once

#include <cstdint>

#include "steppe/backend/kernel.h"

namespace steppe::detail {

// Losses that find their gradient as they go. `loss` has one element for each sample, and the
// optional `slopes` has the shape of the scores. Both have their dtype, float32 or float64. The
// other operands are int64.

struct CtcParams {
  std::int64_t blank;
  bool zero_infinity;
};

namespace kernel {

// The scores are log-probabilities of shape (T, N, C), and the slopes are those of the logits that
// a log_softmax made them from. The targets are (N, S), or a vector that joins them all.
struct CtcLoss {
  using Params = CtcParams;
  template <class T>
  struct Outputs {
    T loss, slopes;
  };
  template <class T>
  struct Inputs {
    T scores, targets, input_lengths, target_lengths;
  };
  static constexpr KernelTraits kTraits{.devices = kCpuOnly,
                                        .overwrites = kAllOutputs,
                                        .throws = Throws::OnBadValues,
                                        .on_host = OnHost::Numbers,
                                        .flushes_subnormals = false};
};

// The scores and the targets are (N, C). A row of targets ends at its first -1.
struct MultilabelMargin {
  using Params = NoParams;
  template <class T>
  struct Outputs {
    T loss, slopes;
  };
  template <class T>
  struct Inputs {
    T scores, targets;
  };
  static constexpr KernelTraits kTraits{.devices = kCpuOnly,
                                        .overwrites = kAllOutputs,
                                        .throws = Throws::OnBadValues,
                                        .on_host = OnHost::Numbers,
                                        .flushes_subnormals = false};
};

}  // namespace kernel
}  // namespace steppe::detail

#pragma once

#include <cstdint>

#include "steppe/backend/kernel.h"

namespace steppe::detail {

// query (..., H, L, E), key (..., K, S, E) and value (..., K, S, V) have one floating dtype, and
// none is empty. They broadcast to the output (..., H, L, V), except that each of K heads serves
// H / K neighbours. The mask is bool or floating, and broadcasts to (..., H, L, S).
//
// statistics is contiguous (..., H, L, 2), of compute_type(query.dtype): each query's largest
// score, and the weight that this score gets. One logarithm would lose the second beside a huge
// score.
//
// With dropout, `state` is that of Kernel::random. A weight is kept if its element of a uniform
// float32 draw of shape (..., H, L, dropout_row(S)) is at least dropout_p.
struct AttentionParams {
  double scale, dropout_p;
  bool is_causal;  // never with a mask
};

// Each row starts a group of random blocks.
inline constexpr std::int64_t kDropoutGroup = 32;
constexpr std::int64_t dropout_row(std::int64_t keys) {
  return (keys + kDropoutGroup - 1) / kDropoutGroup * kDropoutGroup;
}

namespace kernel {

struct AttentionForward {
  using Params = AttentionParams;
  template <class T>
  struct Outputs {
    T output, statistics;  // the output has any floating dtype, and statistics is optional
  };
  template <class T>
  struct Inputs {
    T query, key, value, mask, state;  // mask and state are optional
  };
  static constexpr KernelTraits kTraits{.devices = kCpuOnly,
                                        .overwrites = kAllOutputs,
                                        .throws = Throws::Never,
                                        .on_host = OnHost::Numbers,
                                        .flushes_subnormals = false};
};

// The gradients are optional, and are not summed over what was broadcast: they have the output's
// leading dimensions, and H or K heads. mask_grad is contiguous and of the statistics' dtype. It is
// (..., H, L, S), or (..., H, 1, S) for the sum over the queries.
struct AttentionBackward {
  using Params = AttentionParams;
  template <class T>
  struct Outputs {
    T query_grad, key_grad, value_grad, mask_grad;
  };
  template <class T>
  struct Inputs {
    T grad, query, key, value, mask, state, output, statistics;
  };
  static constexpr KernelTraits kTraits{.devices = kCpuOnly,
                                        .overwrites = kAllOutputs,
                                        .throws = Throws::Never,
                                        .on_host = OnHost::Numbers,
                                        .flushes_subnormals = false};
};

}  // namespace kernel
}  // namespace steppe::detail

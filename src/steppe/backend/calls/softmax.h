#pragma once

#include <cstdint>

#include "steppe/backend/kernel.h"

namespace steppe::detail {

// Operands share one floating dtype and one shape, of rank 1 or more.
struct SoftmaxParams {
  int dim;
  bool log;
};

enum class LossReduction : std::uint8_t { None, Mean, Sum };

// The negative log-likelihood of class labels. scores are (N, C, ...) log-probabilities, target is
// int64 (N, ...), and class_weight (optional) is (C). A label outside [0, C) that is not
// ignore_index raises ErrorKind::Index. loss is shaped as the target for None, else it is 0-d.
// total_weight is 0-d, of compute_type(scores.dtype): the summed weight of the labels that count,
// which Mean divides by.
struct ClassLossParams {
  LossReduction reduction;
  std::int64_t ignore_index;
};

namespace kernel {

struct SoftmaxForward {
  using Params = SoftmaxParams;
  template <class T>
  struct Outputs {
    T output;
  };
  template <class T>
  struct Inputs {
    T input;
  };
  static constexpr KernelTraits kTraits{.devices = kCpuAndCuda,
                                        .overwrites = kAllOutputs,
                                        .throws = Throws::Never,
                                        .on_host = OnHost::Numbers,
                                        .flushes_subnormals = false};
};

struct SoftmaxBackward {
  using Params = SoftmaxParams;
  template <class T>
  struct Outputs {
    T input_grad;
  };
  template <class T>
  struct Inputs {
    T grad, output;
  };
  static constexpr KernelTraits kTraits{.devices = kCpuAndCuda,
                                        .overwrites = kAllOutputs,
                                        .throws = Throws::Never,
                                        .on_host = OnHost::Numbers,
                                        .flushes_subnormals = false};
};

struct ClassLossForward {
  using Params = ClassLossParams;
  template <class T>
  struct Outputs {
    T loss, total_weight;
  };
  template <class T>
  struct Inputs {
    T scores, target, class_weight;
  };
  static constexpr KernelTraits kTraits{.devices = kCpuAndCuda,
                                        .overwrites = kAllOutputs,
                                        .throws = Throws::OnBadValues,
                                        .on_host = OnHost::Numbers,
                                        .flushes_subnormals = false};
};

struct ClassLossBackward {
  using Params = ClassLossParams;
  template <class T>
  struct Outputs {
    T scores_grad;
  };
  template <class T>
  struct Inputs {
    T grad, target, class_weight, total_weight;
  };
  static constexpr KernelTraits kTraits{.devices = kCpuAndCuda,
                                        .overwrites = kAllOutputs,
                                        .throws = Throws::OnBadValues,
                                        .on_host = OnHost::Numbers,
                                        .flushes_subnormals = false};
};

}  // namespace kernel
}  // namespace steppe::detail

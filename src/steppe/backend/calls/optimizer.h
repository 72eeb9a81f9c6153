#pragma once

#include <cstdint>

#include "steppe/backend/kernel.h"

namespace steppe::detail {

// One call updates any number of parameters in place, by PyTorch's formulas. A parameter's operands
// share its shape, but not always its strides. Its grad has its floating dtype, and its state has
// the compute type: float32 for half precision.

struct SgdSettings {
  double lr, momentum, dampening, weight_decay;
};
struct SgdParams {
  bool nesterov;
  bool maximize;
  bool first_step;  // the momentum buffers are zeros, and start as the gradient
};

enum class AdamRule : std::uint8_t { Adam, Adamax, NAdam, RAdam };
struct AdamSettings {
  double lr, beta1, beta2, eps, weight_decay;
  double momentum_decay = 0;  // NAdam's
};
struct AdamParams {
  bool decoupled_weight_decay;
  bool maximize;
  AdamRule rule = AdamRule::Adam;
};

enum class AdaptiveRule : std::uint8_t { RmsProp, Adadelta, Adagrad };
struct AdaptiveSettings {
  double lr, eps, weight_decay;
  double smoothing = 0;  // RMSprop's alpha, or Adadelta's rho
  double momentum = 0;
  double lr_decay = 0;
};
struct AdaptiveParams {
  AdaptiveRule rule;
  bool maximize;
  bool has_momentum = false;
  bool centered = false;
};

namespace kernel {

// Weight decay leaves subnormals in trained weights, and some CPUs take 100 times longer over them.
// So these kernels flush.
struct StepFamily {
  template <class T>
  struct Outputs {
    List<T> updated;  // kOutputsEach for each parameter: itself, and then its state
  };
  template <class T>
  struct Inputs {
    List<T> grads;  // one for each parameter
    T settings;     // float64 on the host, so that a new learning rate is data and not a new call
  };
};

// The state is the momentum buffer (optional).
struct SgdStep : StepFamily {
  using Params = SgdParams;
  using Settings = SgdSettings;
  static constexpr int kOutputsEach = 2;
  static constexpr KernelTraits kTraits{.devices = kCpuAndCuda,
                                        .overwrites = 0,
                                        .throws = Throws::Never,
                                        .on_host = OnHost::Numbers,
                                        .flushes_subnormals = true};
};

// The state is exp_avg, exp_avg_sq (or Adamax's exp_inf), max_exp_avg_sq (only for AMSGrad),
// mu_product (only for NAdam) and step. The last two are 0-d float32 tensors on the host, which the
// kernel advances first.
struct AdamStep : StepFamily {
  using Params = AdamParams;
  using Settings = AdamSettings;
  static constexpr int kOutputsEach = 6;
  static constexpr KernelTraits kTraits{.devices = kCpuAndCuda,
                                        .overwrites = 0,
                                        .throws = Throws::Never,
                                        .on_host = OnHost::ScalarOutputs,
                                        .flushes_subnormals = true};
};

// The state is three places, and step as for Adam. A rule fills the places from the first:
//   RMSprop: square_avg, momentum_buffer (if has_momentum), grad_avg (if centered)
//   Adadelta: square_avg, acc_delta
//   Adagrad: sum
struct AdaptiveStep : StepFamily {
  using Params = AdaptiveParams;
  using Settings = AdaptiveSettings;
  static constexpr int kOutputsEach = 5;
  static constexpr KernelTraits kTraits{.devices = kCpuAndCuda,
                                        .overwrites = 0,
                                        .throws = Throws::Never,
                                        .on_host = OnHost::ScalarOutputs,
                                        .flushes_subnormals = true};
};

}  // namespace kernel

template <class K>
const typename K::Settings& settings_of(const CallOf<K>& call) {
  return *static_cast<const typename K::Settings*>(call.in.settings.data);
}

template <class K>
List<Operand> updated_with(const CallOf<K>& call, std::size_t parameter) {
  return call.out.updated.subspan(parameter * K::kOutputsEach, K::kOutputsEach);
}

// For the kernels whose state ends in a step.
template <class K>
float& step_count(const CallOf<K>& call, std::size_t parameter) {
  return *static_cast<float*>(updated_with(call, parameter).back().data);
}

template <class K>
void count_step(const CallOf<K>& call) {
  for (std::size_t i = 0; i < call.in.grads.size(); ++i) step_count(call, i) += 1;
}

}  // namespace steppe::detail

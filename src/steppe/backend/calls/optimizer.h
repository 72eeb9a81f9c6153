#pragma once

#include <cstdint>

namespace steppe::detail {

// One call updates any number of parameters in place, by PyTorch's formulas. A parameter's operands
// share its shape, but not always its strides. Its grad has its floating dtype, and its state has
// the compute type: float32 for half precision. The last input holds the settings, as float64 on
// the host, so that a new learning rate is data and not a new call.

// Kernel::sgd_step. Outputs, for each parameter: parameter, momentum buffer (optional).
// Inputs: each parameter's grad, then the settings.
struct SgdSettings {
  double lr, momentum, dampening, weight_decay;
};
struct SgdParams {
  bool nesterov;
  bool maximize;
  bool first_step;  // the momentum buffers are zeros, and start as the gradient
};

// Kernel::adam_step. Outputs, for each parameter: parameter, exp_avg, exp_avg_sq, max_exp_avg_sq
// (optional, for AMSGrad), step. step is a 0-d float32 on the host, which the kernel increments
// first. Inputs: each parameter's grad, then the settings.
struct AdamSettings {
  double lr, beta1, beta2, eps, weight_decay;
};
struct AdamParams {
  bool decoupled_weight_decay;
  bool maximize;
};

// Kernel::adaptive_step. Outputs, for each parameter: parameter, three places for state, and step
// as for Adam. The state that the rule has fills the places from the first:
//   RMSprop: square_avg, momentum_buffer (if has_momentum), grad_avg (if centered)
//   Adadelta: square_avg, acc_delta
//   Adagrad: sum
// Inputs: each parameter's grad, then the settings.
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

}  // namespace steppe::detail

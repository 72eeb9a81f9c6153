#pragma once

#include <cmath>

#include "steppe/backend/calls/optimizer.h"
#include "steppe/backend/math/formulas.h"

// The optimizers' updates, once for all devices. A step is made on the host from the settings, in
// the compute type T. V is the device's value type, as in formulas.h.
namespace steppe::detail::math {

template <class T>
struct SgdStep {
  SgdStep() = default;
  SgdStep(const SgdParams& flags, const SgdSettings& settings)
      : params(flags),
        lr(static_cast<T>(settings.lr)),
        momentum(static_cast<T>(settings.momentum)),
        grad_share(static_cast<T>(1 - settings.dampening)),
        weight_decay(static_cast<T>(settings.weight_decay)) {}

  // `velocity` is touched only if `has_velocity`, and is not read on the first step.
  template <class V>
  STEPPE_FORMULA_INLINE void apply(V& parameter, V grad, V& velocity, bool has_velocity) const {
    if (params.maximize) grad = -grad;
    if (weight_decay != 0) grad = grad + V(weight_decay) * parameter;
    if (has_velocity) {
      velocity = params.first_step ? grad : V(momentum) * velocity + V(grad_share) * grad;
      grad = params.nesterov ? grad + V(momentum) * velocity : velocity;
    }
    parameter = parameter - V(lr) * grad;
  }

  SgdParams params;
  T lr, momentum, grad_share, weight_decay;
};

template <class T>
struct AdamStep {
  AdamStep() = default;
  // `count` is the number of this step, from 1.
  AdamStep(const AdamParams& flags, const AdamSettings& settings, double count)
      : params(flags),
        weight_decay(static_cast<T>(settings.weight_decay)),
        shrinkage(static_cast<T>(1 - settings.lr * settings.weight_decay)),
        grad_share(static_cast<T>(1 - settings.beta1)),
        beta2(static_cast<T>(settings.beta2)),
        square_share(static_cast<T>(1 - settings.beta2)),
        eps(static_cast<T>(settings.eps)),
        step_size(static_cast<T>(settings.lr / (1 - std::pow(settings.beta1, count)))),
        root_correction(static_cast<T>(1 / std::sqrt(1 - std::pow(settings.beta2, count)))) {}

  // `peak_square`, AMSGrad's running maximum, is touched only if `has_peak`.
  template <class V>
  STEPPE_FORMULA_INLINE void apply(V& parameter, V grad, V& mean, V& mean_square, V& peak_square,
                                   bool has_peak) const {
    if (params.maximize) grad = -grad;
    if (weight_decay != 0) {
      if (params.decoupled_weight_decay) {
        parameter = parameter * V(shrinkage);
      } else {
        grad = grad + V(weight_decay) * parameter;
      }
    }
    mean = mean + V(grad_share) * (grad - mean);
    mean_square = V(beta2) * mean_square + V(square_share) * grad * grad;
    if (has_peak) peak_square = max_or_nan(peak_square, mean_square);
    const V spread = sqrt(has_peak ? peak_square : mean_square) * V(root_correction) + V(eps);
    parameter = parameter - V(step_size) * (mean / spread);
  }

  AdamParams params;
  T weight_decay, shrinkage, grad_share, beta2, square_share, eps, step_size, root_correction;
};

template <class T>
struct AdaptiveStep {
  AdaptiveStep() = default;
  // `count` is the number of this step, from 1.
  AdaptiveStep(const AdaptiveParams& flags, const AdaptiveSettings& settings, double count)
      : params(flags),
        lr(static_cast<T>(settings.lr / (1 + (count - 1) * settings.lr_decay))),
        eps(static_cast<T>(settings.eps)),
        weight_decay(static_cast<T>(settings.weight_decay)),
        old_share(static_cast<T>(settings.smoothing)),
        new_share(static_cast<T>(1 - settings.smoothing)),
        momentum(static_cast<T>(settings.momentum)) {}

  // Only the state that the rule has is touched.
  template <class V>
  STEPPE_FORMULA_INLINE void apply(V& parameter, V grad, V& squares, V& second, V& third) const {
    if (params.maximize) grad = -grad;
    if (weight_decay != 0) grad = grad + V(weight_decay) * parameter;
    if (params.rule == AdaptiveRule::Adagrad) {
      squares = squares + grad * grad;
      parameter = parameter - V(lr) * (grad / (sqrt(squares) + V(eps)));
      return;
    }
    squares = V(old_share) * squares + V(new_share) * grad * grad;
    if (params.rule == AdaptiveRule::Adadelta) {
      const V delta = sqrt(second + V(eps)) / sqrt(squares + V(eps)) * grad;
      second = V(old_share) * second + V(new_share) * delta * delta;
      parameter = parameter - V(lr) * delta;
      return;
    }
    V variance = squares;
    const auto centre = [&](V& mean) {
      mean = mean + V(new_share) * (grad - mean);
      variance = max_or_nan(squares - mean * mean, V(T{0}));  // rounding can make it negative
    };
    if (params.centered && params.has_momentum) centre(third);
    if (params.centered && !params.has_momentum) centre(second);
    V direction = grad / (sqrt(variance) + V(eps));
    if (params.has_momentum) direction = second = V(momentum) * second + direction;
    parameter = parameter - V(lr) * direction;
  }

  AdaptiveParams params;
  T lr, eps, weight_decay, old_share, new_share, momentum;
};

}  // namespace steppe::detail::math

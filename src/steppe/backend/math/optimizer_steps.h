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

// NAdam's momentum at a step, which warms up from half of beta1.
inline double nadam_momentum(const AdamSettings& settings, double count) {
  return settings.beta1 * (1 - 0.5 * std::pow(0.96, count * settings.momentum_decay));
}

// How far a parameter has come.
struct AdamProgress {
  bool operator==(const AdamProgress&) const = default;

  double count;       // the number of this step, from 1
  double mu_product;  // of NAdam's momenta, with this step's
};

inline AdamProgress progress_of(const CallOf<kernel::AdamStep>& call, std::size_t parameter) {
  const Operand& product = updated_with(call, parameter)[4];
  return {step_count(call, parameter), product.present() ? *static_cast<float*>(product.data) : 0};
}

inline void advance(const CallOf<kernel::AdamStep>& call) {
  count_step(call);
  for (std::size_t i = 0; call.params.rule == AdamRule::NAdam && i < call.in.grads.size(); ++i) {
    *static_cast<float*>(updated_with(call, i)[4].data) *=
        static_cast<float>(nadam_momentum(settings_of(call), step_count(call, i)));
  }
}

template <class T>
struct AdamStep {
  AdamStep() = default;
  AdamStep(const AdamParams& flags, const AdamSettings& settings, AdamProgress progress)
      : params(flags),
        weight_decay(static_cast<T>(settings.weight_decay)),
        shrinkage(static_cast<T>(1 - settings.lr * settings.weight_decay)),
        grad_share(static_cast<T>(1 - settings.beta1)),
        beta2(static_cast<T>(settings.beta2)),
        square_share(static_cast<T>(1 - settings.beta2)),
        eps(static_cast<T>(settings.eps)) {
    const double count = progress.count, faded = std::pow(settings.beta2, count);
    double rate = settings.lr / (1 - std::pow(settings.beta1, count));
    root_correction = static_cast<T>(1 / std::sqrt(1 - faded));
    if (params.rule == AdamRule::NAdam) {
      const double now = nadam_momentum(settings, count),
                   next = nadam_momentum(settings, count + 1);
      grad_step_size = static_cast<T>(settings.lr * (1 - now) / (1 - progress.mu_product));
      rate = settings.lr * next / (1 - progress.mu_product * next);
    } else if (params.rule == AdamRule::RAdam) {
      // The squares stand for a mean of this many terms. With too few, the divisor is 1.
      const double most = 2 / (1 - settings.beta2) - 1,
                   terms = most - 2 * count * faded / (1 - faded);
      const auto steadiness = [](double n) { return (n - 4) * (n - 2) / n; };
      const bool divides = terms > 5;
      if (divides) rate *= std::sqrt((1 - faded) * steadiness(terms) / steadiness(most));
      if (!divides) eps = 1;
      root_correction = divides ? 1 : 0;
    }
    step_size = static_cast<T>(rate);
  }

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
    if (params.rule == AdamRule::Adamax) {
      mean_square = max_or_nan(V(beta2) * mean_square, max_or_nan(grad, -grad) + V(eps));
      parameter = parameter - V(step_size) * (mean / mean_square);
      return;
    }
    mean_square = V(beta2) * mean_square + V(square_share) * grad * grad;
    if (has_peak) peak_square = max_or_nan(peak_square, mean_square);
    const V spread = sqrt(has_peak ? peak_square : mean_square) * V(root_correction) + V(eps);
    if (params.rule == AdamRule::NAdam) {
      parameter = parameter - (V(step_size) * mean + V(grad_step_size) * grad) / spread;
      return;
    }
    parameter = parameter - V(step_size) * (mean / spread);
  }

  AdamParams params;
  T weight_decay, shrinkage, grad_share, beta2, square_share, eps, step_size, root_correction;
  T grad_step_size = 0;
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

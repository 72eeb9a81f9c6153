#pragma once

#include <algorithm>
#include <cmath>

namespace steppe::detail::hmc {

// Nesterov's dual averaging of the log step size, as Hoffman and Gelman use it.
class DualAveraging {
 public:
  DualAveraging(double step_size, double target_accept)
      : target_(target_accept),
        centre_(std::log(step_size)),
        current_(centre_),
        average_(centre_) {}

  void update(double acceptance) {
    ++count_;
    shortfall_ += target_ - acceptance;
    // Quick at first, and then steady: a step size that jumps about wastes the warm-up's gradients.
    const double shrinkage = std::min(0.05 + count_ / 1000, 0.15);
    const double pull = std::sqrt(count_) / (shrinkage * (count_ + kDelay));
    current_ = std::clamp(centre_ - pull * shortfall_, -kLogLimit, kLogLimit);
    average_ += (current_ - average_) * std::pow(++averaged_, -kForgetting);
  }
  // For when the metric has changed.
  void restart_average() { averaged_ = 0; }

  double current() const { return std::exp(current_); }
  double average() const { return std::exp(average_); }

 private:
  static constexpr double kDelay = 10;
  static constexpr double kForgetting = 0.75;
  static constexpr double kLogLimit = 200;

  double target_, centre_, current_, average_;
  double count_ = 0, averaged_ = 0, shortfall_ = 0;
};

}  // namespace steppe::detail::hmc

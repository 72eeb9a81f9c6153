#include "steppe/infer/climb.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "steppe/infer/point.h"

namespace steppe::detail::hmc {
namespace {

constexpr double kHarmlessRounding = 0.05;
constexpr double kFirstStep = 0.01, kGrowth = 1.7;
// Enough for a step to grow by 30 orders of magnitude.
constexpr int kPatience = 150;

double sign(double value) { return value == 0 ? 0 : std::copysign(1.0, value); }

// How much rounding changes the log density: its own, and that of the position.
double rounding_at(const Point& point, double epsilon) {
  double size = std::abs(point.log_density);
  for (std::size_t i = 0; i < point.position.size(); ++i) {
    size += std::abs(point.position[i] * point.gradient[i]);
  }
  return size * epsilon;
}

}  // namespace

// Rprop, which needs only the gradient's signs, and so suits parameters of any scales.
Climb climb_out_of_rounding(Target& target, std::span<const double> initial, double epsilon) {
  const std::size_t n = initial.size();
  Point point(n), trial(n);
  std::ranges::copy(initial, point.position.begin());
  point.evaluate(target);
  Climb climb{point.position, 1};
  if (!point.is_finite()) return climb;

  Vector steps(n);
  for (std::size_t i = 0; i < n; ++i) steps[i] = kFirstStep * (1 + std::abs(initial[i]));
  double reached = rounding_at(point, epsilon);
  for (int waited = 0; waited < kPatience && reached > kHarmlessRounding; ++waited) {
    for (std::size_t i = 0; i < n; ++i) {
      trial.position[i] = point.position[i] + steps[i] * sign(point.gradient[i]);
    }
    trial.evaluate(target);
    ++climb.evaluations;
    const bool is_valid = trial.is_finite();
    const bool rose = is_valid && trial.log_density >=
                                      point.log_density - 4 * epsilon * std::abs(point.log_density);
    const auto agreement = [&](std::size_t i) {
      return sign(trial.gradient[i]) * sign(point.gradient[i]);
    };
    bool any_overshot = false;
    for (std::size_t i = 0; i < n && is_valid; ++i) any_overshot |= agreement(i) < 0;
    for (std::size_t i = 0; i < n; ++i) {
      if (any_overshot ? agreement(i) < 0 : !rose) {
        steps[i] /= 2;
      } else if (rose && agreement(i) > 0) {
        steps[i] *= kGrowth;
      }
    }
    if (rose) std::swap(point, trial);
    // Only a halving counts. With much data even the mode rounds coarsely, and is a poor start.
    if (const double rounding = rounding_at(point, epsilon); rounding < reached / 2) {
      reached = rounding;
      climb.position = point.position;
      waited = 0;
    }
  }
  return climb;
}

}  // namespace steppe::detail::hmc

#include "steppe/infer/start.h"

#include <algorithm>
#include <cmath>

#include "steppe/core/error.h"
#include "steppe/infer/moments.h"

namespace steppe::detail::hmc {
namespace {

constexpr int kStartAttempts = 100;
constexpr std::size_t kStartPoints = 4;
constexpr double kLargestFirstScale = 1e3;
constexpr double kLargestStep = 1e50, kSmallestStep = 1e-80;

[[noreturn]] void fail_to_start(const Point& initial) {
  if (!std::isfinite(initial.log_density)) {
    fail<ErrorKind::Value>("nuts: the log density is ", initial.log_density,
                           " at the initial point, and is not finite near it either");
  }
  const auto bad =
      std::ranges::find_if(initial.gradient, [](double g) { return !std::isfinite(g); });
  fail<ErrorKind::Value>("nuts: element ", bad - initial.gradient.begin(),
                         " of the log density's gradient is ", *bad,
                         " at the initial point, and no point near it has a finite gradient");
}

}  // namespace

Point find_start(Target& target, std::span<const double> initial, RandomStream& random,
                 Vector& scales) {
  const std::size_t n = initial.size();
  Point centre(n), trial(n);
  std::ranges::copy(initial, centre.position.begin());
  centre.evaluate(target);
  // A start that is far less likely than the initial point is not near it, whatever the units.
  const double lowest = centre.log_density - 20 - 5 * static_cast<double>(n);

  Point start = centre;
  Moments moments(n);
  double radius = 1;
  for (int attempt = 0; attempt < kStartAttempts && moments.count() < kStartPoints; ++attempt) {
    for (std::size_t i = 0; i < n; ++i) {
      trial.position[i] = initial[i] + radius * (2 * random.uniform() - 1);
    }
    trial.evaluate(target);
    if (!trial.is_finite() || (std::isfinite(lowest) && trial.log_density < lowest)) {
      radius *= 0.7;
      continue;
    }
    if (moments.count() == 0) start = trial;
    moments.add(trial);
  }
  if (!start.is_finite()) fail_to_start(centre);
  for (std::size_t i = 0; i < n; ++i) {
    const double scale = moments.scale(i);
    if (scale > 0 && std::isfinite(scale)) scales[i] = std::min(scale, kLargestFirstScale);
  }
  return start;
}

double find_step_size(Trajectory& trajectory, const Point& point, double step_size) {
  const auto is_accepted = [&](double step) {
    const double first = trajectory.try_step(point, step);
    return first > 0.2 && first + trajectory.try_step(point, step) > 1.2;
  };
  if (is_accepted(step_size)) {
    while (is_accepted(2 * step_size)) {
      step_size *= 2;
      if (step_size > kLargestStep) {
        fail<ErrorKind::Value>(
            "nuts: the density is flat, so the posterior is improper. Give each parameter a prior");
      }
    }
    return step_size;
  }
  do {
    step_size /= 2;
    if (step_size < kSmallestStep) {
      fail<ErrorKind::Value>(
          "nuts: no step is small enough to be accepted. The log density must be continuous, and "
          "must give the same value each time");
    }
  } while (!is_accepted(step_size));
  return step_size;
}

}  // namespace steppe::detail::hmc

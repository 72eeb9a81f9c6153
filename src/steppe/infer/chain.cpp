#include "steppe/infer/chain.h"

#include <algorithm>
#include <cmath>

#include "steppe/core/error.h"
#include "steppe/infer/start.h"

namespace steppe::detail::hmc {
namespace {

// A position or scale beyond the first raises the suspicion that a probe at the second settles.
constexpr double kSuspiciouslyFar = 1e6, kProbeDistance = 1e40;

// Dual averaging follows a smaller change of the step size than this well.
constexpr double kStepSizeJump = 5;
// Long trajectories are wasted while the metric is still rough.
constexpr std::int64_t kEarlyTreeDepth = 6;
// An energy error that a Gaussian all but never gives, and that comes before divergences do.
constexpr double kNearMissError = 8;

// The length of the warm-up's first and last parts.
std::int64_t margin_of(std::int64_t warmup) { return warmup * 3 / 20; }

std::int64_t step_size_iterations(std::int64_t warmup) {
  return std::max(margin_of(warmup), std::min<std::int64_t>(warmup / 2, 20));
}

}  // namespace

Chain::Chain(Target& target, std::span<const double> initial, const SamplerOptions& options,
             std::int64_t index)
    : target_(target),
      initial_(initial),
      options_(options),
      index_(index),
      metric_iterations_(options.warmup - step_size_iterations(options.warmup)),
      random_(options.seed, index),
      metric_(initial.size()),
      trajectory_(target, metric_, random_),
      point_(initial.size()),
      step_adapter_(step_size_, options.target_accept) {}

void Chain::start() {
  point_ = find_start(target_, initial_, random_, metric_.scales);
  step_size_ = find_step_size(trajectory_, point_, 1);
  step_adapter_ = {step_size_, options_.target_accept};
  if (metric_iterations_ > 0)
    metric_adapter_.emplace(initial_.size(), metric_iterations_, options_);
  // One step can be accepted where many are unstable, and without a warm-up nothing corrects that.
  if (options_.warmup == 0) step_size_ /= 2;
}

// Looks along the coordinate that has spread most, to see whether the density ever falls.
void Chain::check_is_proper() {
  std::size_t suspect = 0;
  double furthest = 0;
  for (std::size_t i = 0; i < initial_.size(); ++i) {
    const double reach =
        std::max(std::abs(point_.position[i]), metric_adapter_->moments().scale(i));
    if (reach <= furthest) continue;
    furthest = reach;
    suspect = i;
  }
  if (furthest < kSuspiciouslyFar) return;
  Point probe = point_;
  for (const double side : {1.0, -1.0}) {
    probe.position[suspect] = side * kProbeDistance * (1 + std::abs(point_.position[suspect]));
    probe.evaluate(target_);
    if (probe.is_finite() && probe.log_density >= point_.log_density - 1) {
      fail<ErrorKind::Value>(
          "nuts: the posterior is improper: the density does not fall as element ", suspect,
          " of the parameters goes to ", side > 0 ? "+" : "-", "infinity. Give it a prior");
    }
  }
}

void Chain::end_window() {
  check_is_proper();
  const double expected = step_adapter_.average();
  const double found = find_step_size(trajectory_, point_, expected);
  if (std::max(found / expected, expected / found) > kStepSizeJump) {
    step_adapter_ = {found, options_.target_accept};
  }
  step_adapter_.restart_average();
  if (iterations_ + 1 == metric_iterations_) metric_adapter_.reset();
}

// The mean acceptance hardly notices a stiff corner of the posterior. Near misses do, and a
// slightly shorter step then avoids most divergences at almost no cost.
double Chain::final_step_size() const {
  const double rate = static_cast<double>(2 * near_misses_) / static_cast<double>(options_.warmup);
  return step_adapter_.average() * std::max(0.86, 1 - 3 * rate);
}

void Chain::warm_up() {
  std::int64_t max_depth = options_.max_tree_depth;
  if (iterations_ < margin_of(options_.warmup)) max_depth = std::min(max_depth, kEarlyTreeDepth);
  const Transition transition = trajectory_.advance(point_, step_size_, max_depth);
  step_adapter_.update(transition.acceptance);
  if (2 * iterations_ >= options_.warmup && transition.worst_error > kNearMissError) ++near_misses_;
  if (metric_adapter_ && metric_adapter_->observe(point_, transition, metric_)) end_window();
  step_size_ = iterations_ + 1 < options_.warmup ? step_adapter_.current() : final_step_size();
}

void Chain::store(const Transition& transition, Samples& samples) const {
  const std::int64_t row = index_ * options_.draws + iterations_ - options_.warmup;
  std::ranges::copy(point_.position, samples.draws.begin() + row * std::ssize(initial_));
  samples.log_density[row] = point_.log_density;
  samples.energy[row] = transition.energy;
  samples.acceptance[row] = transition.acceptance;
  samples.tree_depth[row] = transition.depth;
  samples.leapfrog_steps[row] = transition.steps;
  samples.diverged[row] = transition.diverged ? 1 : 0;
}

void Chain::advance(Samples& samples) {
  if (iterations_ == 0) start();
  if (iterations_ < options_.warmup) {
    warm_up();
  } else {
    store(trajectory_.advance(point_, step_size_, options_.max_tree_depth), samples);
  }
  ++iterations_;
}

}  // namespace steppe::detail::hmc

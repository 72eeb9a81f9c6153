#include "steppe/infer/chain.h"

#include <algorithm>
#include <cmath>

#include "steppe/core/error.h"
#include "steppe/infer/start.h"

namespace steppe::detail::hmc {
namespace {

// A position or scale beyond the first raises the suspicion that a probe at the second settles.
constexpr double kSuspiciouslyFar = 1e6, kProbeDistance = 1e40;

std::int64_t step_size_iterations(std::int64_t warmup) {
  return std::max<std::int64_t>(warmup * 0.15, std::min<std::int64_t>(warmup / 2, 20));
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
    if (reach > furthest) furthest = reach, suspect = i;
  }
  if (furthest < kSuspiciouslyFar) return;
  Point probe = point_;
  for (const double side : {1.0, -1.0}) {
    probe.position[suspect] = side * kProbeDistance * (1 + std::abs(point_.position[suspect]));
    probe.evaluate(target_);
    if (std::isfinite(probe.log_density) && probe.log_density >= point_.log_density - 1) {
      fail<ErrorKind::Value>(
          "nuts: the posterior is improper: the density does not fall as element ", suspect,
          " of the parameters goes to ", side > 0 ? "+" : "-", "infinity. Give it a prior");
    }
  }
}

void Chain::warm_up() {
  std::int64_t max_depth = options_.max_tree_depth;
  if (iterations_ < 0.1 * options_.warmup) max_depth = std::min<std::int64_t>(max_depth, 6);
  const Transition transition = trajectory_.advance(point_, step_size_, max_depth);
  step_adapter_.update(transition.acceptance);
  if (metric_adapter_ && metric_adapter_->observe(point_, transition, metric_)) {
    check_is_proper();
    // Dual averaging follows a small change of the metric well, and a large one slowly.
    const double expected = step_adapter_.average();
    const double found = find_step_size(trajectory_, point_, expected);
    if (std::max(found / expected, expected / found) > 5) {
      step_adapter_ = {found, options_.target_accept};
    }
    step_adapter_.restart_average();
    if (iterations_ + 1 == metric_iterations_) metric_adapter_.reset();
  }
  step_size_ =
      iterations_ + 1 < options_.warmup ? step_adapter_.current() : step_adapter_.average();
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

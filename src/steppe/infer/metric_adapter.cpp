#include "steppe/infer/metric_adapter.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <utility>

namespace steppe::detail::hmc {
namespace {

const std::int64_t kFirstWindow = 10;
const double kWindowShare = 0.4;  // of the iterations so far

// As many draws as help, within 64 MB.
std::size_t draws_to_keep(std::size_t dimension) {
  return std::clamp<std::size_t>((std::size_t{1} << 22) / dimension, 32, 512);
}

// Rough nanoseconds. The clock cannot be asked, because the draws must not depend on it.
double cost_of_step(double dimension) { return 300 + 10 * dimension; }
double cost_of_estimate(double dimension, double draws) {
  const double side = std::min(dimension, 1.5 * draws);
  return side * side * (side + 0.3 * dimension);
}

}  // namespace

MetricAdapter::MetricAdapter(std::size_t dimension, std::int64_t iterations,
                             const SamplerOptions& options)
    : iterations_(iterations),
      chain_length_(options.warmup + options.draws),
      is_frugal_(options.metric == MetricKind::Auto),
      foreground_(dimension),
      background_(dimension) {
  if (options.metric == MetricKind::LowRank || (is_frugal_ && LowRankEstimator::is_available())) {
    low_rank_.emplace(dimension, draws_to_keep(dimension));
  }
  open_window();
}

void MetricAdapter::open_window() {
  const std::int64_t length =
      std::max(kFirstWindow, static_cast<std::int64_t>(kWindowShare * static_cast<double>(seen_)));
  window_start_ = seen_;
  window_end_ = seen_ + length + length / 2 > iterations_ ? iterations_ : seen_ + length;
  window_steps_ = 0;
}

void MetricAdapter::update_scales(Vector& scales, double most_growth) const {
  if (foreground_.count() < 3) return;
  for (std::size_t i = 0; i < scales.size(); ++i) {
    double scale = foreground_.scale(i);
    if (std::isinf(scale)) scale = std::max(scales[i], foreground_.deviation(i));
    if (scale > 0 && std::isfinite(scale)) scales[i] = std::min(scale, scales[i] * most_growth);
  }
}

void MetricAdapter::update_low_rank(Metric& metric) const {
  std::size_t draws = foreground_.count();
  std::size_t max_rank = metric.dimension();
  if (is_frugal_) {
    const auto dimension = static_cast<double>(metric.dimension());
    const double steps_left = static_cast<double>(window_steps_) /
                              static_cast<double>(seen_ - window_start_) *
                              static_cast<double>(chain_length_ - seen_);
    const double budget = 0.05 * steps_left * cost_of_step(dimension) + 2e6;
    while (cost_of_estimate(dimension, static_cast<double>(draws)) > budget) draws = draws * 7 / 8;
    max_rank = std::max<std::size_t>(32, 65536 / metric.dimension());
  }
  metric.low_rank = low_rank_->estimate(metric.scales, draws, max_rank);
}

bool MetricAdapter::observe(const Point& point, const Transition& transition, Metric& metric) {
  ++seen_;
  window_steps_ += transition.steps;
  if (transition.moved) {
    foreground_.add(point);
    background_.add(point);
    if (low_rank_) low_rank_->add(point);
  }
  if (seen_ < window_end_) {
    // The directions hold only for the scales that they were found with.
    if (metric.rank() == 0) update_scales(metric.scales, 4);
    return false;
  }
  update_scales(metric.scales, 1000);
  if (low_rank_) update_low_rank(metric);
  foreground_ = std::exchange(background_, Moments(metric.dimension()));
  open_window();
  return true;
}

}  // namespace steppe::detail::hmc

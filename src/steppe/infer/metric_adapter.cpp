#include "steppe/infer/metric_adapter.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "steppe/infer/low_rank.h"

namespace steppe::detail::hmc {
namespace {

constexpr std::int64_t kFirstWindow = 10;
constexpr double kWindowShare = 0.4;  // of the iterations so far
// A gradient that has barely changed yet would otherwise give a huge scale.
constexpr double kGrowthPerDraw = 4, kGrowthPerWindow = 1000;
constexpr double kBudgetShare = 0.1, kLeastBudget = 2e6;

// Of one window: as many draws as help, and for high dimensions about 32 MB.
std::int64_t draws_to_keep(std::int64_t dimension) {
  return std::clamp<std::int64_t>((1 << 21) / dimension, 24, 400);
}

// Rough nanoseconds. The clock cannot be asked, because the draws must not depend on it.
double cost_of_step(double dimension) { return 1000 + 10 * dimension; }
double cost_of_direction(double dimension) { return 0.3 * dimension; }
double cost_of_estimate(double dimension, double draws) {
  if (draws > dimension) return dimension * dimension * dimension;
  return draws * draws * (0.3 * draws + 0.15 * dimension);
}

}  // namespace

MetricAdapter::MetricAdapter(std::size_t dimension, std::int64_t iterations,
                             const SamplerOptions& options)
    : dimension_(static_cast<std::int64_t>(dimension)),
      iterations_(iterations),
      chain_length_(options.warmup + options.draws),
      kind_(options.metric),
      foreground_(dimension),
      background_(dimension) {
  if (kind_ == MetricKind::Auto && !can_estimate_low_rank()) kind_ = MetricKind::Diagonal;
  open_window();
}

void MetricAdapter::open_window() {
  const std::int64_t length =
      std::max(kFirstWindow, static_cast<std::int64_t>(kWindowShare * static_cast<double>(seen_)));
  window_start_ = seen_;
  window_end_ = seen_ + length + length / 2 > iterations_ ? iterations_ : seen_ + length;
  window_steps_ = 0;
  stride_ = 1 + (window_end_ - window_start_ - 1) / draws_to_keep(dimension_);
}

void MetricAdapter::update_scales(Vector& scales, double most_growth) const {
  if (foreground_.count() < 3) return;
  for (std::size_t i = 0; i < scales.size(); ++i) {
    double scale = foreground_.scale(i);
    if (std::isinf(scale)) scale = std::max(scales[i], foreground_.deviation(i));
    if (scale > 0 && std::isfinite(scale)) scales[i] = std::min(scale, scales[i] * most_growth);
  }
}

void MetricAdapter::update_low_rank(Metric& metric) {
  const std::size_t kept = earlier_.size() + latest_.size();
  std::size_t count = kept;
  double direction_cost = 0;
  if (kind_ == MetricKind::Auto) {
    // Each window may spend a share of what the whole chain would take at its pace. Directions that
    // have shortened the trajectories must not thereby lose their budget.
    const auto n = static_cast<double>(dimension_);
    const auto length = static_cast<double>(window_end_ - window_start_);
    pace_ = std::max(static_cast<double>(window_steps_) / length, metric.rank() > 0 ? pace_ : 0);
    const double steps =
        pace_ * length * static_cast<double>(chain_length_) / static_cast<double>(iterations_);
    const double budget = kBudgetShare * steps * cost_of_step(n) + kLeastBudget;
    while (cost_of_estimate(n, static_cast<double>(count)) > budget) count = count * 7 / 8;
    direction_cost = cost_of_direction(n) / cost_of_step(n);
  }
  std::vector<const Point*> draws;
  for (std::size_t i = 0; i < count; ++i) {
    const std::size_t row = i * kept / count;
    draws.push_back(row < earlier_.size() ? &earlier_[row] : &latest_[row - earlier_.size()]);
  }
  metric.low_rank = estimate_low_rank(draws, metric.scales, direction_cost);
}

bool MetricAdapter::observe(const Point& point, const Transition& transition, Metric& metric) {
  ++seen_;
  window_steps_ += transition.steps;
  if (transition.moved) {
    foreground_.add(point);
    background_.add(point);
    if (kind_ != MetricKind::Diagonal && seen_ % stride_ == 0) latest_.push_back(point);
  }
  if (seen_ < window_end_) {
    // The directions hold only for the scales that they were found with.
    if (metric.rank() == 0) update_scales(metric.scales, kGrowthPerDraw);
    return false;
  }
  update_scales(metric.scales, kGrowthPerWindow);
  if (kind_ != MetricKind::Diagonal) update_low_rank(metric);
  foreground_ = std::exchange(background_, Moments(metric.dimension()));
  earlier_ = std::exchange(latest_, {});
  open_window();
  return true;
}

}  // namespace steppe::detail::hmc

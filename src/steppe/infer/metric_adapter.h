#pragma once

#include <cstdint>
#include <vector>

#include "steppe/infer/metric.h"
#include "steppe/infer/moments.h"
#include "steppe/infer/trajectory.h"

namespace steppe::detail::hmc {

// Learns the metric in windows that grow. The estimate always rests on the current window and the
// one before, so it soon forgets the way in from the start.
class MetricAdapter {
 public:
  // Adapts for the first `iterations` of a chain.
  MetricAdapter(std::size_t dimension, std::int64_t iterations, const SamplerOptions& options);

  // Returns whether a window has ended.
  bool observe(const Point& point, const Transition& transition, Metric& metric);
  // Of the latest window or two.
  const Moments& moments() const { return foreground_; }

 private:
  void update_scales(Vector& scales, double most_growth) const;
  void update_low_rank(Metric& metric);
  void open_window();

  std::int64_t dimension_, iterations_, chain_length_;
  MetricKind kind_;
  std::int64_t seen_ = 0;
  std::int64_t window_start_ = 0, window_end_ = 0, window_steps_ = 0;
  double pace_ = 0;  // leapfrog steps an iteration
  Moments foreground_, background_;
  // For the low-rank part: every `stride_`-th draw of the window before, and of this one.
  std::vector<Point> earlier_, latest_;
  std::int64_t stride_ = 1;
};

}  // namespace steppe::detail::hmc

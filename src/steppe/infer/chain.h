#pragma once

#include <cstdint>
#include <optional>
#include <span>

#include "steppe/infer/metric_adapter.h"
#include "steppe/infer/step_size.h"
#include "steppe/infer/trajectory.h"

namespace steppe::detail::hmc {

// One Markov chain: its start, its warm-up and its draws. It shares nothing with the others.
class Chain {
 public:
  Chain(Target& target, std::span<const double> initial, const SamplerOptions& options,
        std::int64_t index);
  Chain(const Chain&) = delete;
  Chain& operator=(const Chain&) = delete;

  // Makes one transition. After the warm-up, writes it to this chain's part of `samples`.
  void advance(Samples& samples);
  std::int64_t iterations() const { return iterations_; }
  bool is_finished() const { return iterations_ == options_.warmup + options_.draws; }
  double step_size() const { return step_size_; }

 private:
  void start();
  void warm_up();
  void end_window();
  void check_is_proper();
  double final_step_size() const;
  void store(const Transition& transition, Samples& samples) const;

  Target& target_;
  std::span<const double> initial_;
  const SamplerOptions& options_;
  std::int64_t index_;
  std::int64_t metric_iterations_;  // the rest of the warm-up adapts only the step size

  RandomStream random_;
  Metric metric_;
  Trajectory trajectory_;
  Point point_;
  double step_size_ = 1;
  std::int64_t near_misses_ = 0;  // in the warm-up's second half
  std::int64_t iterations_ = 0;
  DualAveraging step_adapter_;
  std::optional<MetricAdapter> metric_adapter_;
};

}  // namespace steppe::detail::hmc

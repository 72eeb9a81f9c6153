#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <string>

#include "steppe/core/tensor.h"

namespace steppe::infer {

// The form of the metric that warm-up adapts. Auto chooses between the other two.
enum class Metric : std::uint8_t { Auto, Diagonal, LowRank };

struct NutsOptions {
  std::int64_t chains = 4;
  std::int64_t warmup = 1000;
  std::int64_t draws = 1000;  // of each chain
  std::uint64_t seed = 0;
  double target_accept = 0.8;
  std::int64_t max_tree_depth = 10;
  Metric metric = Metric::Auto;
  // Called about every 50 ms on the calling thread, with the iterations done of
  // chains * (warmup + draws). Returning false ends the run, and keeps the draws so far.
  std::function<bool(std::int64_t)> progress = {};
};

// What the sampler saw. Each tensor has the shape (chains, draws).
struct Statistics {
  Tensor log_density, energy, acceptance, step_size;  // float64
  Tensor tree_depth, leapfrog_steps;                  // int64
  Tensor diverged;                                    // bool
};

template <class Parameters>
struct Fit {
  Parameters draws;  // each of shape (chains, draws, ...), in the dtype of its initial value
  Statistics statistics;
  std::int64_t divergences;           // among the draws
  std::int64_t gradient_evaluations;  // of all chains, warm-up included
  bool interrupted;                   // then there may be fewer chains and draws, or none
};

using NamedTensors = std::map<std::string, Tensor>;

// Draws from a density over unconstrained float32 or float64 tensors on the CPU, with the
// no-U-turn sampler. Chains start near `init`. The function is recorded once and for all, so it
// must depend only on its argument and on what stays the same during the run.
Fit<Tensor> nuts(const std::function<Tensor(const Tensor&)>& log_density, const Tensor& init,
                 const NutsOptions& options = {});
Fit<NamedTensors> nuts(const std::function<Tensor(const NamedTensors&)>& log_density,
                       const NamedTensors& init, const NutsOptions& options = {});

}  // namespace steppe::infer

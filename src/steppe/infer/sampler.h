#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "steppe/core/function_ref.h"

// The no-U-turn sampler, on any density that has a gradient. See docs/internals/nuts.md.
namespace steppe::detail {

// A density over unconstrained vectors. Each chain has its own, and never calls it twice at once.
class Target {
 public:
  virtual ~Target() = default;
  // Returns the log density, or NaN where it is invalid, and writes its gradient. An exception
  // stops all chains and reaches the sampler's caller.
  virtual double evaluate(const double* position, double* gradient) = 0;
};

enum class MetricKind : std::uint8_t { Auto, Diagonal, LowRank };

struct SamplerOptions {
  std::int64_t chains = 4;
  std::int64_t warmup = 1000;
  std::int64_t draws = 1000;
  std::uint64_t seed = 0;
  double target_accept = 0.8;
  std::int64_t max_tree_depth = 10;
  MetricKind metric = MetricKind::Auto;
  // Whether targets may be called on other threads than the caller's.
  bool side_by_side = true;
};

struct Samples {
  std::vector<double> draws;  // (chains, draws, dimension)

  // (chains, draws)
  std::vector<double> log_density;
  std::vector<double> energy;
  std::vector<double> acceptance;
  std::vector<std::int64_t> tree_depth;
  std::vector<std::int64_t> leapfrog_steps;
  std::vector<std::uint8_t> diverged;

  // (chains)
  std::vector<double> step_size;
  std::vector<std::int64_t> finished;  // draws; the rest of an interrupted chain's are zeros

  std::int64_t gradient_evaluations = 0;  // of all chains, warm-up included
  bool interrupted = false;
};

// Called once for each chain, in order, on the calling thread.
using TargetFactory = FunctionRef<std::unique_ptr<Target>()>;
// Called about every 50 ms on the calling thread, with the iterations that all chains together have
// done, of chains * (warmup + draws). Returning false interrupts the run.
using SamplerPoll = FunctionRef<bool(std::int64_t)>;

// Checks the options, and runs chains that start near `initial`, whose size is the dimension.
Samples run_chains(std::span<const double> initial, const SamplerOptions& options,
                   TargetFactory make_target, SamplerPoll poll);

}  // namespace steppe::detail

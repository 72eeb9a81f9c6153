#pragma once

#include <array>
#include <cstdint>
#include <vector>

#include "steppe/infer/metric.h"
#include "steppe/infer/point.h"
#include "steppe/infer/random_stream.h"

namespace steppe::detail::hmc {

struct Transition {
  double energy = 0;
  double acceptance = 0;   // the mean over the leapfrog steps
  double worst_error = 0;  // in the energy
  std::int64_t depth = 0;
  std::int64_t steps = 0;
  bool diverged = false;
  bool moved = false;
};

// The multinomial no-U-turn transition, and the memory that it works in.
class Trajectory {
 public:
  Trajectory(Target& target, const Metric& metric, RandomStream& random);

  // Replaces `point` with the next draw.
  Transition advance(Point& point, double step_size, std::int64_t max_depth);
  // exp(-|energy error|) of a single leapfrog step from `point`, with a new momentum.
  double try_step(const Point& point, double step_size);

 private:
  struct End {
    Point point;
    Vector momentum, force;
  };
  // The momenta of a run of steps: in the order of the steps, and their sum.
  struct Span {
    Vector first, last, sum;
  };

  void begin(const Point& point, std::int64_t max_depth);
  double leapfrog(End& end);
  // These three return false at a divergence or a U-turn.
  bool add_leaf(End& end, Vector& momentum);
  bool build(End& end, std::int64_t depth, Span& span);
  bool join(Span& older, Span& newer);

  Target& target_;
  const Metric& metric_;
  RandomStream& random_;

  std::array<End, 2> ends_;  // backward and forward
  Span tree_;
  std::vector<Span> subtrees_;  // one for each depth
  Vector scratch_;
  double step_ = 0;  // negative when going backward
  double initial_energy_ = 0;
  Transition transition_;

  // The draw from the subtree that is being built.
  Point candidate_;
  double candidate_energy_ = 0;
  double subtree_weight_ = 0;
};

}  // namespace steppe::detail::hmc

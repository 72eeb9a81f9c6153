#pragma once

#include <cstdint>
#include <span>

#include "steppe/infer/sampler.h"
#include "steppe/infer/vectors.h"

namespace steppe::detail::hmc {

struct Climb {
  Vector position;
  std::int64_t evaluations = 0;
};

// Far from the posterior, a log density can be so low that its rounding hides a trajectory's energy
// error, and no chain can then move. This goes uphill until that ends, and leaves any other point
// as it is. `epsilon` is the density's relative precision.
Climb climb_out_of_rounding(Target& target, std::span<const double> initial, double epsilon);

}  // namespace steppe::detail::hmc

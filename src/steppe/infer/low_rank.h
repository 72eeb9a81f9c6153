#pragma once

#include <span>

#include "steppe/infer/metric.h"
#include "steppe/infer/point.h"

// Finds the directions that scales alone cannot correct.
namespace steppe::detail::hmc {

// Whether LAPACK can be loaded.
bool can_estimate_low_rank();

// From draws in the order of the chain. `direction_cost` is what one more direction adds to the
// time of a leapfrog step, as a share of it. Directions that do not repay that are left out.
LowRank estimate_low_rank(std::span<const Point* const> draws, const Vector& scales,
                          double direction_cost);

}  // namespace steppe::detail::hmc

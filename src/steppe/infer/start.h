#pragma once

#include <span>

#include "steppe/infer/point.h"
#include "steppe/infer/random_stream.h"
#include "steppe/infer/trajectory.h"

// What a chain needs before its first transition.
namespace steppe::detail::hmc {

// A random point near `initial` where the density and its gradient are finite. Also guesses the
// scales, from the gradients at a few such points.
Point find_start(Target& target, std::span<const double> initial, RandomStream& random,
                 Vector& scales);

// Doubles or halves `step_size` to about the largest at which single steps are accepted.
double find_step_size(Trajectory& trajectory, const Point& point, double step_size);

}  // namespace steppe::detail::hmc

#include "steppe/infer/metric.h"

#include <cmath>

namespace steppe::detail::hmc {

void Metric::draw_momentum(RandomStream& random, double* momentum) const {
  const std::size_t n = dimension();
  random.fill_normal({momentum, n});
  for (std::size_t j = 0; j < rank(); ++j) {
    const double along = dot(direction(j), momentum, n);
    momentum[n + j] = along / std::sqrt(low_rank.variances[j]);
    add_scaled(momentum, momentum, momentum[n + j] - along, direction(j), n);
  }
}

void Metric::force_of(const double* gradient, double* force) const {
  const std::size_t n = dimension();
  const double* const scale = scales.data();
#pragma omp simd
  for (std::size_t i = 0; i < n; ++i) force[i] = scale[i] * gradient[i];
  for (std::size_t j = 0; j < rank(); ++j) force[n + j] = dot(direction(j), force, n);
}

void Metric::drift(double* position, const double* momentum, double step, double* scratch) const {
  const std::size_t n = dimension();
  const double* velocity = momentum;
  for (std::size_t j = 0; j < rank(); ++j) {
    add_scaled(scratch, velocity, (low_rank.variances[j] - 1) * momentum[n + j], direction(j), n);
    velocity = scratch;
  }
  const double* const scale = scales.data();
#pragma omp simd
  for (std::size_t i = 0; i < n; ++i) position[i] += step * scale[i] * velocity[i];
}

}  // namespace steppe::detail::hmc

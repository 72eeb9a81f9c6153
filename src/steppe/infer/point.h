#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>

#include "steppe/infer/sampler.h"
#include "steppe/infer/vectors.h"

namespace steppe::detail::hmc {

struct Point {
  explicit Point(std::size_t dimension) : position(dimension), gradient(dimension) {}

  void evaluate(Target& target) { log_density = target.evaluate(position.data(), gradient.data()); }
  bool is_finite() const {
    return std::isfinite(log_density) &&
           std::ranges::all_of(gradient, [](double slope) { return std::isfinite(slope); });
  }

  Vector position, gradient;
  double log_density = 0;
};

}  // namespace steppe::detail::hmc

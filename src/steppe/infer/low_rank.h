#pragma once

#include <cstddef>

#include "steppe/infer/metric.h"
#include "steppe/infer/point.h"

namespace steppe::detail::hmc {

// Keeps the latest draws and their gradients, and finds the directions that scales cannot correct.
class LowRankEstimator {
 public:
  LowRankEstimator(std::size_t dimension, std::size_t capacity)
      : dimension_(dimension), capacity_(capacity) {}

  void add(const Point& point);
  // From up to `draws` of the latest. The directions whose variance is furthest from one come
  // first.
  LowRank estimate(const Vector& scales, std::size_t draws, std::size_t max_rank) const;

  // Whether LAPACK can be loaded.
  static bool is_available();

 private:
  std::size_t dimension_, capacity_;
  std::size_t added_ = 0;
  Vector positions_, gradients_;  // rings of `capacity_` rows
};

}  // namespace steppe::detail::hmc

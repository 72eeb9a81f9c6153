#pragma once

#include <cmath>
#include <cstddef>

#include "steppe/infer/point.h"

namespace steppe::detail::hmc {

// Running variances of each coordinate of the positions and of the gradients, by Welford's method.
class Moments {
 public:
  explicit Moments(std::size_t dimension) : positions_(dimension), gradients_(dimension) {}

  void add(const Point& point) {
    const double weight = 1 / static_cast<double>(++count_);
    positions_.add(point.position, weight);
    gradients_.add(point.gradient, weight);
  }
  std::size_t count() const { return count_; }

  // The scale that brings the coordinate closest to a standard normal in Fisher divergence. It is
  // infinite if the gradient has not changed, and zero or NaN if the position has not.
  double scale(std::size_t i) const {
    return std::sqrt(std::sqrt(positions_.squares[i] / gradients_.squares[i]));
  }
  double deviation(std::size_t i) const {
    return std::sqrt(positions_.squares[i] / static_cast<double>(count_));
  }

 private:
  struct Sums {
    explicit Sums(std::size_t dimension) : means(dimension), squares(dimension) {}
    void add(const Vector& values, double weight) {
      const std::size_t n = values.size();
#pragma omp simd
      for (std::size_t i = 0; i < n; ++i) {
        const double offset = values[i] - means[i];
        means[i] += offset * weight;
        squares[i] += offset * (values[i] - means[i]);
      }
    }
    Vector means, squares;
  };

  std::size_t count_ = 0;
  Sums positions_, gradients_;
};

}  // namespace steppe::detail::hmc

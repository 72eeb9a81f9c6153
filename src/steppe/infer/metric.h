#pragma once

#include <cstddef>

#include "steppe/infer/random_stream.h"
#include "steppe/infer/vectors.h"

namespace steppe::detail::hmc {

// Orthonormal directions in which the scaled posterior's variance is not one.
struct LowRank {
  Vector directions;  // (rank, dimension)
  Vector variances;
};

// The inverse mass matrix S (I + U (diag(variances) - I) U^T) S, where S is diag(scales).
//
// A momentum or force p is held as S p followed by U^T S p, in `width()` numbers. Sums keep that
// form, so a leapfrog step reads U only twice, and inner products never do.
class Metric {
 public:
  explicit Metric(std::size_t dimension) : scales(dimension, 1.0) {}

  std::size_t dimension() const { return scales.size(); }
  std::size_t rank() const { return low_rank.variances.size(); }
  std::size_t width() const { return dimension() + rank(); }

  void draw_momentum(RandomStream& random, double* momentum) const;
  void force_of(const double* gradient, double* force) const;
  // Moves the position for the time `step`. `scratch` has room for a position.
  void drift(double* position, const double* momentum, double step, double* scratch) const;

  double inner(const double* a, const double* b) const {
    const std::size_t n = dimension();
    double total = dot(a, b, n);
    for (std::size_t j = 0; j < rank(); ++j) {
      total += (low_rank.variances[j] - 1) * a[n + j] * b[n + j];
    }
    return total;
  }

  Vector scales;
  LowRank low_rank;

 private:
  const double* direction(std::size_t j) const { return &low_rank.directions[j * dimension()]; }
};

}  // namespace steppe::detail::hmc

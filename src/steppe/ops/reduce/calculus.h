#pragma once

#include <cstdint>

#include "steppe/ops/elementwise/elementwise.h"

// Integrals and derivatives of sampled functions.
namespace steppe {

// The trapezoid rule. `x` is a number, which is the samples' spacing, or has their coordinates.
Tensor trapezoid(const Tensor& y, const TensorOrScalar& x = 1, std::int64_t dim = -1);
// The integrals up to each sample but the first.
Tensor cumulative_trapezoid(const Tensor& y, const TensorOrScalar& x = 1, std::int64_t dim = -1);

// The derivative along `dim`, by central differences. `spacing` is a number or a 0-d tensor, or a
// vector of coordinates. The differences at the ends are one-sided, of order 1 or 2.
Tensor gradient(const Tensor& input, std::int64_t dim, const TensorOrScalar& spacing = 1,
                std::int64_t edge_order = 1);

}  // namespace steppe

#pragma once

#include <cstdint>

#include "steppe/core/tensor.h"

namespace steppe {

// Whether Euclidean distances come from a float64 matrix product, which is fast, and good to about
// 1e-7 of the spread of the points.
enum class DistanceMode : std::uint8_t { ProductIfLarge, Product, Differences };

// The p-norm distance between each row of x1 (..., P, M) and each row of x2 (..., R, M).
Tensor cdist(const Tensor& x1, const Tensor& x2, double p = 2,
             DistanceMode mode = DistanceMode::ProductIfLarge);

}  // namespace steppe

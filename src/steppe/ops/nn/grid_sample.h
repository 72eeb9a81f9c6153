#pragma once

#include <cstdint>

#include "steppe/core/tensor.h"

namespace steppe {

enum class GridMode : std::uint8_t { Linear, Nearest, Cubic };
// What lies outside the image.
enum class GridPadding : std::uint8_t { Zeros, Border, Reflection };

// Reads an input (N, C, H, W) at the points (x, y) of a grid (N, H', W', 2), or an input
// (N, C, D, H, W) at the points (x, y, z) of a grid (N, D', H', W', 3). -1 and 1 are the input's
// edges, or with `align_corners` the centres of its outermost elements.
Tensor grid_sample(const Tensor& input, const Tensor& grid, GridMode mode = GridMode::Linear,
                   GridPadding padding = GridPadding::Zeros, bool align_corners = false);

// The grid of the affine maps `theta`, (N, 2, 3) or (N, 3, 4), for a result of shape `size`.
Tensor affine_grid(const Tensor& theta, IntList size, bool align_corners = false);

}  // namespace steppe

#pragma once

#include <cstdint>
#include <span>

#include "steppe/core/tensor.h"

namespace steppe {

// Nearest takes the element under an output's first corner, and NearestExact that under its centre.
enum class Interpolation : std::uint8_t { Nearest, NearestExact, Linear, Cubic, Area };

// Resizes the one to three spatial dimensions of an input of shape (N, C, ...). `align_corners`
// makes the centres of the corner elements meet, for Linear and Cubic. Otherwise positions are
// scaled by `scale_factors`, if those are given, in place of the ratios of the sizes.
Tensor interpolate(const Tensor& input, IntList size, Interpolation mode = Interpolation::Nearest,
                   bool align_corners = false, std::span<const double> scale_factors = {});

// From (..., C * r * r, H, W) to (..., C, H * r, W * r), and back.
Tensor pixel_shuffle(const Tensor& input, std::int64_t upscale_factor);
Tensor pixel_unshuffle(const Tensor& input, std::int64_t downscale_factor);

}  // namespace steppe

#pragma once

#include <cstdint>
#include <span>

#include "steppe/core/tensor.h"

namespace steppe {

// Nearest takes the element under an output's first corner, and NearestExact that under its centre.
// Area is adaptive average pooling, and InterArea weighs each element by how much of it is covered.
enum class Interpolation : std::uint8_t {
  Nearest,
  NearestExact,
  Linear,
  Cubic,
  Area,
  Lanczos,
  InterArea
};

// Resizes the one to three spatial dimensions of an input of shape (N, C, ...). `align_corners`
// makes the centres of the corner elements meet, for Linear and Cubic. Otherwise positions are
// scaled by `scale_factors`, if those are given, in place of the ratios of the sizes. `antialias`
// widens the filter of an image (N, C, H, W) that shrinks, and Lanczos needs it. An image may be
// uint8.
Tensor interpolate(const Tensor& input, IntList size, Interpolation mode = Interpolation::Nearest,
                   bool align_corners = false, std::span<const double> scale_factors = {},
                   bool antialias = false);

// From (..., C * r * r, H, W) to (..., C, H * r, W * r), and back.
Tensor pixel_shuffle(const Tensor& input, std::int64_t upscale_factor);
Tensor pixel_unshuffle(const Tensor& input, std::int64_t downscale_factor);

// Deals the channels of (N, C, ...) out, taking one from each group in turn.
Tensor channel_shuffle(const Tensor& input, std::int64_t groups);

}  // namespace steppe

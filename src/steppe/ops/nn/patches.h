#pragma once

#include <cstdint>

#include "steppe/core/tensor.h"

namespace steppe {

// A list has one entry, or one for the height and one for the width. N may be left out.

// The patches that a convolution would read, from (N, C, H, W) to (N, C * kernel elements,
// patches). It is Python's nn.functional.unfold.
Tensor im2col(const Tensor& input, IntList kernel_size, IntList dilation = {1},
              IntList padding = {0}, IntList stride = {1});
// Adds such patches up into an image. It is Python's nn.functional.fold.
Tensor col2im(const Tensor& input, IntList output_size, IntList kernel_size, IntList dilation = {1},
              IntList padding = {0}, IntList stride = {1});

}  // namespace steppe

#pragma once

#include "steppe/backend/cpu/kernels/conv/overhang.h"

// The input's gradient as a sub-pixel convolution: the phases of the stride become output channels
// of one convolution, and are then shuffled into place. So a large stride fills the vectors that a
// few channels would not, and the output's gradient is staged once.
namespace steppe::detail::cpu::STEPPE_SIMD {

bool suits_subpixel(const Convolution& conv);

// Writes the phases of `input` that a tap reaches, given the output's gradient as `output`.
void input_gradient_by_subpixel(const Convolution& conv, ConvAlgorithm algorithm);
bool reaches_all_phases(const Convolution& conv);

}  // namespace steppe::detail::cpu::STEPPE_SIMD

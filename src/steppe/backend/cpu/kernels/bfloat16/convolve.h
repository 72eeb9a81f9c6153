#pragma once

#include "steppe/backend/cpu/kernels/conv/convolution.h"

namespace steppe::detail::cpu::STEPPE_SIMD {

// Computes a convolution's output on the bfloat16 micro-kernels, if that is faster and as exact as
// float32's arithmetic. After false, the output may have been overwritten.
bool convolve_by_pairs(const Convolution& conv);

}  // namespace steppe::detail::cpu::STEPPE_SIMD

#pragma once

#include "steppe/backend/cpu/kernels/conv/convolution.h"

// A kernel that is longer than its input mostly meets padding. These cut such a convolution into
// pieces, each with only the terms that reach the input, and pass the pieces to `algorithm`. That
// is the whole convolution if cutting would not pay, or if padding would have made a NaN.
namespace steppe::detail::cpu::STEPPE_SIMD {

using ConvAlgorithm = void (*)(const Convolution&);

void convolve_without_overhang(const Convolution& conv, ConvAlgorithm algorithm);
void weight_gradient_without_overhang(const Convolution& conv, ConvAlgorithm algorithm);

}  // namespace steppe::detail::cpu::STEPPE_SIMD

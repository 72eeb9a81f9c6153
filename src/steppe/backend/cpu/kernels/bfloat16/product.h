#pragma once

#include "steppe/backend/cpu/kernels/gemm/gemm.h"

namespace steppe::detail::cpu::STEPPE_SIMD {

// Runs a product on the bfloat16 micro-kernels, if that is faster and as exact as the product asks.
// After false, the result may have been overwritten.
bool multiply_by_pairs(const Product& product, const BatchAxes& batch);

}  // namespace steppe::detail::cpu::STEPPE_SIMD

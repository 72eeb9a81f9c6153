#pragma once

#include "steppe/backend/cpu/kernels/gemm/gemm.h"

namespace steppe::detail::cpu::STEPPE_SIMD {

// A few rows times a float16 or bfloat16 matrix, or the transpose of that. The matrix is read once,
// in the order that it has in memory, and widened in registers. Returns false for other products.
bool multiply_few_narrow_rows(const Product& product, const BatchAxes& batch);

}  // namespace steppe::detail::cpu::STEPPE_SIMD

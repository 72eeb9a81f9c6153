#pragma once

#include "steppe/backend/cpu/kernels/attention/problem.h"

// multiply_keys and sum_keys for a thin panel. They wait for memory, so they read each key once, in
// order, and widen it in registers. Its columns are contiguous, and of T or a 16-bit float.
namespace steppe::detail::cpu::STEPPE_SIMD::attention {

// Writes whole lines.
template <class T>
void multiply_thin(T* products, const Matrix& keys, const T* sheet, int64_t width, int64_t count,
                   int64_t columns);

// Adds to all `width` rows of the sheet.
template <class T>
void sum_thin(T* sheet, const Matrix& keys, const T* weights, int64_t width, int64_t count,
              int64_t columns);

}  // namespace steppe::detail::cpu::STEPPE_SIMD::attention

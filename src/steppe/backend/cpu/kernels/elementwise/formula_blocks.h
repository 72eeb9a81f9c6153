#pragma once

#include "steppe/backend/cpu/kernels/simd/simd.h"
#include "steppe/backend/math/formula_list.h"

// Each formula as a loop over contiguous blocks. Every layout and dtype is staged through these.
namespace steppe::detail::cpu::STEPPE_SIMD {

// All operands are contiguous and of one type. They need no alignment, `count` is at least 1, no
// memory beyond it is touched, and `out` may be one of the inputs.
using BlockKernel = void (*)(void* out, const void* const* in, int64_t count);

// The type of the blocks for operands promoted to `promoted`: Float32, Float64, Int64 or UInt8.
DType block_type(Formula formula, DType promoted);

// The cheap formulas also have one for Int8, Int16 and Int32. For the others that is null.
BlockKernel block_kernel(Formula formula, DType block_type);

// The rough cost of an element, where that of add is 1.
int formula_cost(Formula formula);

}  // namespace steppe::detail::cpu::STEPPE_SIMD

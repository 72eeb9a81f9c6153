#pragma once

#include "steppe/backend/cpu/kernels/elementwise/formula_blocks.h"

namespace steppe::detail::cpu::STEPPE_SIMD {

// The float32 loop of a formula that may underflow, with the arithmetic of vec_gradual.h, which
// gives the same bits.
BlockKernel gradual_block_kernel(Formula formula);

}  // namespace steppe::detail::cpu::STEPPE_SIMD

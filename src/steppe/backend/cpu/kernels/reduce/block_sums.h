#pragma once

#include "steppe/backend/cpu/kernels/loops/blocks.h"

namespace steppe::detail::cpu::STEPPE_SIMD {

using BlockTerm = FunctionRef<double(void* const* blocks, int64_t count)>;

// for_each_block, which also adds up what the body returns, in the same order on any threads.
double sum_over_blocks(std::span<const Operand> operands, std::span<const DType> block_types,
                       int output_count, int64_t cost, BlockTerm body);

double sum_of(const double* terms, int64_t count);

}  // namespace steppe::detail::cpu::STEPPE_SIMD

#pragma once

#include <span>

#include "steppe/backend/cpu/kernels/loops/move.h"
#include "steppe/backend/loop_plan.h"
#include "steppe/core/function_ref.h"

// Presents operands of any layout and dtype to arithmetic that knows only contiguous blocks.
namespace steppe::detail::cpu::STEPPE_SIMD {

// Gets one pointer for each operand, to `count` contiguous elements of its block type.
using BlockBody = FunctionRef<void(void* const* blocks, int64_t count)>;

// Runs `body` over all elements, on threads if they pay. The first `output_count` operands are
// written, and the others broadcast to them. `cost` is the body's, in memory-bound passes.
void for_each_block(std::span<const Operand> operands, std::span<const DType> block_types,
                    int output_count, int64_t cost, BlockBody body);

// Copies a box into the contiguous `block`, converting it. `spare` holds the box in its own dtype.
void stage(void* block, DType block_type, const void* source, DType source_dtype, const Box& box,
           void* spare);

// Kernels skip the plan for a row-major result of up to this many elements: it is a single block.
inline constexpr int64_t kSmallCount = 1024;

inline bool is_row_major(const Operand& operand) {
  int64_t expected = 1;
  for (int dim = operand.ndim - 1; dim >= 0; --dim) {
    if (operand.strides[dim] != expected && operand.sizes[dim] != 1) return false;
    expected *= operand.sizes[dim];
  }
  return true;
}

// Stages all of `source`, broadcast to the shape of a small row-major `result`.
void stage_small(void* block, DType block_type, const Operand& source, const Operand& result);

}  // namespace steppe::detail::cpu::STEPPE_SIMD

#pragma once

#include "steppe/backend/cpu/kernels/reduce/reduce_blocks.h"
#include "steppe/backend/loop_plan.h"
#include "steppe/core/function_ref.h"

namespace steppe::detail::cpu::STEPPE_SIMD {

// One pass over a source whose dimensions are split between two plans.
struct ReducePass {
  const Reducer& reducer;
  const Operand& source;
  const LoopPlan& kept;     // operand 0 is the source
  const LoopPlan& reduced;  // operand 1 is the source, and operand 0 sets the order
  bool finds_places;        // the reducer gives places, which are to count in `reduced`'s order
};

// `totals` and `centres` are dense in the kept plan's order, and of the reducer's type. The order
// of the arithmetic depends on the shapes and strides alone, never on the threads. `finish` gets
// each stretch of complete totals, while it is still in cache.
void run_pass(const ReducePass& pass, void* totals, const void* centres,
              FunctionRef<void(void* totals, int64_t count)> finish);

}  // namespace steppe::detail::cpu::STEPPE_SIMD

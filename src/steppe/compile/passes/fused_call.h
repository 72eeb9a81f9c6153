#pragma once

#include <span>

#include "steppe/compile/passes/effects.h"
#include "steppe/core/function_ref.h"

namespace steppe::detail {

// One call of Kernel::fused that does the work of these elementwise calls, and then of `sum`, if
// that is not null. The calls have one shape, and what one of them writes, the others name in just
// the same way or not at all. `is_needed` says whether an output must reach memory.
Call make_fused_call(std::span<const Call> calls, const Call* sum,
                     FunctionRef<bool(const Access&)> is_needed);

// The same for a GPU, as one call of Kernel::chain.
Call make_chain_call(const Trace& trace, std::span<const Call> calls,
                     FunctionRef<bool(const Access&)> is_needed);

}  // namespace steppe::detail

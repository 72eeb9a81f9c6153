#pragma once

#include "steppe/core/function_ref.h"
#include "steppe/core/tensor.h"

namespace steppe::detail {

// The in-place form of an op that has no kernel for it: copies `compute(target)` to the target.
// `others` are the op's further operands that may have gradients.
Tensor overwrite(const char* op, const Tensor& target, TensorRefs others,
                 FunctionRef<Tensor(const Tensor&)> compute);

}  // namespace steppe::detail

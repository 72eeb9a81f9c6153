#pragma once

#include "steppe/core/error.h"
#include "steppe/core/tensor.h"

namespace steppe::detail {

// Refuses an operand on a GPU in the op's own name, where `launch` would give the kernel's.
inline void check_on_cpu(const char* op, const Tensor& operand, const char* what) {
  if (!operand.device().is_cuda()) return;
  fail<ErrorKind::NotImplemented>(op, ": there is no CUDA kernel for ", what,
                                  "; move the operands to the CPU");
}

}  // namespace steppe::detail

#pragma once

#include "steppe/backend/calls/fused.h"
#include "steppe/backend/cpu/backend.h"

namespace steppe::detail::cpu {

struct RegisterMachine;

// The loops under one SIMD target's kernels, for a plan to call with nothing in between. Their
// caller sets the flush mode.
struct BlockLibrary {
  DType (*block_type)(Formula formula, DType promoted);
  BlockFunction (*formula)(Formula formula, DType block_type);
  int (*formula_cost)(Formula formula);
  // Converts as Kernel::copy does.
  BlockFunction (*conversion)(DType to, DType from);
  // Repeats the one element at in[0].
  BlockFunction (*fill)(DType dtype);
  // Takes float32 or float64, and writes one element.
  BlockFunction (*sum)(DType dtype);
  const RegisterMachine* register_machine;
};

const BlockLibrary& block_library();

// The flush mode of elementwise calls, under the present policy.
bool elementwise_flushes();
// The kernel's function, if under every policy it has that mode too. Otherwise null.
KernelFunction function_in_elementwise_mode(Kernel kernel);

}  // namespace steppe::detail::cpu

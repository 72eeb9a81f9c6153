#pragma once

#include "steppe/backend/calls/fused.h"
#include "steppe/backend/cpu/backend.h"
#include "steppe/backend/math/density_list.h"

namespace steppe::detail::cpu {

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
  // These take float32 or float64. A sum writes one element. A range check is for a range that
  // reads no parameters: its `out` is the KernelCall of a density, which it runs to raise an error.
  BlockFunction (*sum)(DType dtype);
  BlockFunction (*range_check)(Range range, DType dtype);
};

const BlockLibrary& block_library();

// The flush mode of elementwise calls, under the present policy.
bool elementwise_flushes();
// The kernel's function, if under every policy it has that mode too. Otherwise null.
KernelFunction function_in_elementwise_mode(Kernel kernel);

}  // namespace steppe::detail::cpu

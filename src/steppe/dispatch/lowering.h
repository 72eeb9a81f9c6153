#pragma once

#include "steppe/dispatch/launch.h"

// The kernels know neither complex dtypes nor unsigned ones of more than a byte.
namespace steppe::detail {

// Does what the call asks with calls on other dtypes, or throws.
void launch_lowered(Kernel kernel, std::span<const std::byte> params, TensorRefs outputs,
                    TensorRefs inputs);

[[noreturn]] void refuse_dtype(const char* op, DType dtype);

// The memory of a complex tensor as a real one with a last dimension of 2. It has no grad_fn.
Tensor parts_of(const Tensor& tensor);
// The real part for 0, and the imaginary one for 1.
Tensor part_of(const Tensor& tensor, int which);

}  // namespace steppe::detail

#pragma once

#include "steppe/core/tensor.h"

// An in-place op calls check_writable, reads its sources through apart_from, launches, and then, if
// it wants a gradient, calls `record` with the target as both output and input, and
// rewrite_grad_fn.
namespace steppe::detail {

// Whether elements share memory. Strides that interleave without repeating an element are rare, and
// count as repeating.
bool repeats_elements(const Tensor& tensor);

// Throws if elements of the target share memory, or if autograd could not follow the write.
// `recording` is wants_grad of the target and the sources.
void check_writable(const char* op, const Tensor& target, bool recording);

// The source, or a copy of it if a write to the target could change it.
Tensor apart_from(const Tensor& target, const Tensor& source);

// Carries the target's new grad_fn to its base and its views.
void rewrite_grad_fn(const Tensor& target);

}  // namespace steppe::detail

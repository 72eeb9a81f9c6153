#pragma once

#include "steppe/graph/node.h"

// Differentiable ops on strided parts of a gradient, for the grad_fns of views.
namespace steppe::detail {

// Whether nothing else can see the tensor's memory, so that it may be overwritten.
bool is_exclusive(const Tensor& tensor);

// Ignores the strides of dimensions of size 1.
bool has_strides(const Tensor& tensor, IntList strides);
Tensor copy_with_strides(const Tensor& tensor, IntList strides);

// The tensor must have the window's layout.
Tensor view_window(const Tensor& tensor, IntList sizes, const Window& window);
// The tensor must have the window's layout, and be exclusive.
void add_to_window(const Tensor& tensor, const Tensor& part, const Window& window);

// Zeros that take no memory.
Tensor zero_gradient(const TensorType& type);

}  // namespace steppe::detail

#pragma once

#include "steppe/ops/elementwise/elementwise.h"

namespace steppe {

// Broadcasts and converts the source, which may be on another device. Here and in `to`, a complex
// tensor converts only to bool or to a complex dtype: take real() first.
Tensor copy_(const Tensor& target, const Tensor& source);
// The value is a number or a 0-d tensor.
Tensor fill_(const Tensor& target, const TensorOrScalar& value);
Tensor zero_(const Tensor& target);

Tensor clone(const Tensor& input, MemoryFormat format = MemoryFormat::Preserve);

// These return the input itself if it is already as asked.
Tensor contiguous(const Tensor& input, MemoryFormat format = MemoryFormat::Contiguous);
Tensor to(const Tensor& input, DType dtype);
Tensor to(const Tensor& input, Device device);
Tensor to(const Tensor& input, Device device, DType dtype,
          MemoryFormat format = MemoryFormat::Preserve, bool always_copy = false);

// The value of a tensor with one element.
Scalar item(const Tensor& input);

}  // namespace steppe

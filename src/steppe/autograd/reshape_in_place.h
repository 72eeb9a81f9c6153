#pragma once

#include <cstdint>

#include "steppe/core/tensor.h"

// These give a tensor the shape and strides of the view of that name. No element moves.
namespace steppe {

Tensor t_(const Tensor& input);
Tensor transpose_(const Tensor& input, std::int64_t dim0, std::int64_t dim1);
Tensor squeeze_(const Tensor& input);
Tensor squeeze_(const Tensor& input, IntList dims);
Tensor unsqueeze_(const Tensor& input, std::int64_t dim);

// Makes the tensor dense in another shape, over the memory from its first element on. If that is
// too short, it moves to new memory, where the added elements are unset.
Tensor resize_(const Tensor& input, IntList sizes, MemoryFormat format = MemoryFormat::Preserve);

}  // namespace steppe

#pragma once

#include "steppe/core/tensor.h"

namespace steppe::detail {

// `tensor.data`: the same memory with no grad_fn and a version of its own, so that a write through
// it is seen only by what saved the alias itself.
Tensor data_alias(const Tensor& tensor);

// The storage that an alias was made from, or the tensor's own.
Ref<Storage> original_storage(const Tensor& tensor);

}  // namespace steppe::detail

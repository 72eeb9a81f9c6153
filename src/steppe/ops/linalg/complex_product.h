#pragma once

#include "steppe/core/tensor.h"

namespace steppe::detail {

// result = a @ b for complex matrices or batches, as one real product. It records nothing.
void multiply_complex(const Tensor& result, const Tensor& a, const Tensor& b);

}  // namespace steppe::detail

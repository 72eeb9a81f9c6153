#pragma once

#include <cstdint>
#include <vector>

#include "steppe/core/tensor.h"

namespace steppe {

// Along an existing dimension, and along a new one. Dtypes promote.
Tensor cat(const std::vector<Tensor>& tensors, std::int64_t dim = 0);
Tensor stack(const std::vector<Tensor>& tensors, std::int64_t dim = 0);

// Tiles the input. Extra counts add leading dimensions.
Tensor repeat(const Tensor& input, IntList repeats);

}  // namespace steppe

#pragma once

#include "steppe/core/tensor.h"

namespace steppe {

// input where it is positive, and weight * input elsewhere. The weight holds one slope, or one for
// each index of dimension 1.
Tensor prelu(const Tensor& input, const Tensor& weight);

}  // namespace steppe

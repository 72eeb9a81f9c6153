#pragma once

#include <string_view>
#include <vector>

#include "steppe/core/tensor.h"

namespace steppe {

// Sums products over the indices that the result lacks, as in `einsum("bij,bjk->bik", {a, b})`.
// Operands are multiplied two at a time, the pair with the smallest result first.
Tensor einsum(std::string_view equation, const std::vector<Tensor>& operands);

// Sums products over pairs of dimensions. The result has the other dimensions of `a`, then of `b`.
Tensor tensordot(const Tensor& a, const Tensor& b, IntList a_dims, IntList b_dims);

}  // namespace steppe

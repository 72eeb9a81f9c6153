#pragma once

#include <cstdint>

#include "steppe/core/tensor.h"

// Statistics of pairs of variables. Each row of the input is a variable, and a vector is one row.
namespace steppe {

// `fweights` counts how often each observation was made, and `aweights` weighs it.
Tensor cov(const Tensor& input, std::int64_t correction = 1, const Tensor& fweights = {},
           const Tensor& aweights = {});
// Pearson's coefficients.
Tensor corrcoef(const Tensor& input);

}  // namespace steppe

#pragma once

#include <cstdint>

#include "steppe/core/tensor.h"

namespace steppe {

// The input over its p-norm along `dims`, or over `eps` where that is larger.
Tensor normalize(const Tensor& input, double p = 2, IntList dims = {1}, double eps = 1e-12);

// The operands of these two broadcast. A norm counts as at least `eps`.
Tensor cosine_similarity(const Tensor& x1, const Tensor& x2, std::int64_t dim = 1,
                         double eps = 1e-8);
// The p-norm of x1 - x2 + eps along the last dimension.
Tensor pairwise_distance(const Tensor& x1, const Tensor& x2, double p = 2, double eps = 1e-6,
                         bool keepdim = false);

// The p-norm distance between each row of a matrix and each later row, as one vector.
Tensor pdist(const Tensor& input, double p = 2);

// result[..., k] = input1 @ weight[k] @ input2 + bias[k].
Tensor bilinear(const Tensor& input1, const Tensor& input2, const Tensor& weight,
                const Tensor& bias = {});

}  // namespace steppe

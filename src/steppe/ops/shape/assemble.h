#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "steppe/core/tensor.h"

// New tensors that are put together from the parts of others.
namespace steppe {

// A copy of the input in which the view of that name is replaced by `src`, of the view's shape.
Tensor select_scatter(const Tensor& input, const Tensor& src, std::int64_t dim, std::int64_t index);
Tensor slice_scatter(const Tensor& input, const Tensor& src, std::int64_t dim = 0,
                     std::optional<std::int64_t> start = {}, std::optional<std::int64_t> stop = {},
                     std::int64_t step = 1);
Tensor diagonal_scatter(const Tensor& input, const Tensor& src, std::int64_t offset = 0,
                        std::int64_t dim1 = 0, std::int64_t dim2 = 1);

// A matrix with the given ones along its diagonal. A vector counts as a row.
Tensor block_diag(const std::vector<Tensor>& tensors);

// One row for each way to take an element of every vector. One vector gives itself.
Tensor cartesian_prod(const std::vector<Tensor>& vectors);
// One row for each way to choose r of a vector's elements, in their order.
Tensor combinations(const Tensor& input, std::int64_t r = 2, bool with_replacement = false);

}  // namespace steppe

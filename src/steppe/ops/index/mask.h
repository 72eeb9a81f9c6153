#pragma once

#include <vector>

#include "steppe/core/tensor.h"

// Ops that find the true elements of a mask, in row-major order. They wait for the device.
namespace steppe {

// One row of int64 coordinates for each element that is not zero.
Tensor nonzero(const Tensor& input);
// Exactly `size` such rows: the first ones, and then rows of `fill_value`.
Tensor nonzero_static(const Tensor& input, std::int64_t size, std::int64_t fill_value = -1);
// `nonzero` as one vector for each dimension, and one for a 0-d tensor.
std::vector<Tensor> nonzero_per_dim(const Tensor& input);

// A vector of the elements where the mask is true. The two broadcast.
Tensor masked_select(const Tensor& input, const Tensor& mask);
// Writes the source's first elements, in order, to where the mask is true.
Tensor masked_scatter_(const Tensor& input, const Tensor& mask, const Tensor& source);
Tensor masked_scatter(const Tensor& input, const Tensor& mask, const Tensor& source);

namespace detail {

// The positions in the flattened input of the elements that are not zero.
Tensor true_positions(const Tensor& input);

}  // namespace detail
}  // namespace steppe

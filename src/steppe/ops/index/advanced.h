#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "steppe/ops/elementwise/elementwise.h"

// Reads and writes by the rules of advanced indexing, where a negative index counts from the end.
namespace steppe {

// The elements of the flattened input that the index names, in the index's shape.
Tensor take(const Tensor& input, const Tensor& index);
// Writes the source's elements there, or adds them.
Tensor put_(const Tensor& input, const Tensor& index, const Tensor& source,
            bool accumulate = false);
Tensor put(const Tensor& input, const Tensor& index, const Tensor& source, bool accumulate = false);
// The coordinates, in a tensor of this shape, of positions in its flattened form.
std::vector<Tensor> unravel_index(const Tensor& indices, IntList sizes);

// `gather`, with the other dimensions broadcast. With no `dim`, both are flattened.
Tensor take_along_dim(const Tensor& input, const Tensor& indices,
                      std::optional<std::int64_t> dim = {});

// input[.., index[i], ..] = value, which is a number or a 0-d tensor.
Tensor index_fill_(const Tensor& input, std::int64_t dim, const Tensor& index,
                   const TensorOrScalar& value);
Tensor index_fill(const Tensor& input, std::int64_t dim, const Tensor& index,
                  const TensorOrScalar& value);

// Python's `input[indices[0], indices[1], ...]`, where each is a mask or holds integers.
Tensor index(const Tensor& input, const std::vector<Tensor>& indices);
// Assigns to that part, or adds to it as often as an element is named.
Tensor index_put_(const Tensor& input, const std::vector<Tensor>& indices, const Tensor& values,
                  bool accumulate = false);
Tensor index_put(const Tensor& input, const std::vector<Tensor>& indices, const Tensor& values,
                 bool accumulate = false);

}  // namespace steppe

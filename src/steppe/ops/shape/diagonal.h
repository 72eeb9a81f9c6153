#pragma once

#include <cstdint>

#include "steppe/core/tensor.h"

// Diagonals and triangles. An offset counts diagonals above the main one, or below it if negative.
namespace steppe {

// A view without dim1 and dim2, and with their diagonal as its last dimension.
Tensor diagonal(const Tensor& input, std::int64_t offset = 0, std::int64_t dim1 = 0,
                std::int64_t dim2 = 1);
// Zeros, with the input's last dimension on the diagonal of the result's dim1 and dim2.
Tensor diag_embed(const Tensor& input, std::int64_t offset = 0, std::int64_t dim1 = -2,
                  std::int64_t dim2 = -1);
// diag_embed of a vector, or a copy of the diagonal of a matrix.
Tensor diag(const Tensor& input, std::int64_t offset = 0);
Tensor trace(const Tensor& input);

// Each matrix in the last two dimensions, with zeros above the diagonal (tril) or below it (triu).
Tensor tril(const Tensor& input, std::int64_t offset = 0);
Tensor tril_(const Tensor& input, std::int64_t offset = 0);
Tensor triu(const Tensor& input, std::int64_t offset = 0);
Tensor triu_(const Tensor& input, std::int64_t offset = 0);

// `diag` of the flattened input.
Tensor diagflat(const Tensor& input, std::int64_t offset = 0);

// Fills the main diagonal of a matrix or a cube. With `wrap`, it starts again in a tall matrix,
// after one row is left out.
Tensor fill_diagonal_(const Tensor& input, Scalar value, bool wrap = false);

// The rows and the columns, as a (2, n) int64 tensor, of the elements that tril and triu keep.
Tensor tril_indices(std::int64_t rows, std::int64_t columns, std::int64_t offset = 0);
Tensor triu_indices(std::int64_t rows, std::int64_t columns, std::int64_t offset = 0);

}  // namespace steppe

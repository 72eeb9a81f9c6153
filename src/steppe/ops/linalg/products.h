#pragma once

#include "steppe/core/tensor.h"

// Products that are composed of those in matmul.h.
namespace steppe {

// The Kronecker product, in any number of dimensions.
Tensor kron(const Tensor& input, const Tensor& other);
// Sums products over the last dimension of both. A 0-d operand scales the other.
Tensor inner(const Tensor& input, const Tensor& other);

// `addmm` for the outer product of two vectors, and for the sum of a batch of products.
Tensor addr(const Tensor& input, const Tensor& vec1, const Tensor& vec2, Scalar beta = 1,
            Scalar alpha = 1);
Tensor addbmm(const Tensor& input, const Tensor& batch1, const Tensor& batch2, Scalar beta = 1,
              Scalar alpha = 1);

// A product for each group, as in a mixture of experts. A 3-d operand has a matrix for each group.
// A 2-d one is cut at the int32 `offs`, which are the groups' ends: `mat_a` into rows, `mat_b` into
// columns, or both along the inner dimension. Rows or columns after the last group come out zero.
Tensor grouped_mm(const Tensor& mat_a, const Tensor& mat_b, const Tensor& offs = {});

Tensor addmm_(const Tensor& input, const Tensor& mat1, const Tensor& mat2, Scalar beta = 1,
              Scalar alpha = 1);
Tensor addmv_(const Tensor& input, const Tensor& mat, const Tensor& vec, Scalar beta = 1,
              Scalar alpha = 1);
Tensor addr_(const Tensor& input, const Tensor& vec1, const Tensor& vec2, Scalar beta = 1,
             Scalar alpha = 1);
Tensor addbmm_(const Tensor& input, const Tensor& batch1, const Tensor& batch2, Scalar beta = 1,
               Scalar alpha = 1);
Tensor baddbmm_(const Tensor& input, const Tensor& batch1, const Tensor& batch2, Scalar beta = 1,
                Scalar alpha = 1);

}  // namespace steppe

#pragma once

#include "steppe/core/tensor.h"

// Operands share a dtype, which is not bool, and may have any strides.
namespace steppe {

// A vector counts as one row on the left and one column on the right. Leading dimensions broadcast.
Tensor matmul(const Tensor& input, const Tensor& other);

// These take exact ranks and do not broadcast.
Tensor mm(const Tensor& input, const Tensor& mat2);
Tensor bmm(const Tensor& input, const Tensor& mat2);
Tensor mv(const Tensor& input, const Tensor& vec);
Tensor dot(const Tensor& input, const Tensor& other);

// Every product of two vectors' elements. It promotes dtypes.
// The dot product of conj(input) and other.
Tensor vdot(const Tensor& input, const Tensor& other);
Tensor outer(const Tensor& input, const Tensor& vec2);

// beta * input + alpha * mat1 @ mat2. With a beta of 0 the input is not read.
Tensor addmm(const Tensor& input, const Tensor& mat1, const Tensor& mat2, Scalar beta = 1,
             Scalar alpha = 1);
// The same for a matrix and a vector, and for two batches of matrices.
Tensor addmv(const Tensor& input, const Tensor& mat, const Tensor& vec, Scalar beta = 1,
             Scalar alpha = 1);
Tensor baddbmm(const Tensor& input, const Tensor& batch1, const Tensor& batch2, Scalar beta = 1,
               Scalar alpha = 1);

// input @ weight^T + bias.
Tensor linear(const Tensor& input, const Tensor& weight, const Tensor& bias = {});

}  // namespace steppe

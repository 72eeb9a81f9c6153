#pragma once

#include <cstdint>

#include "steppe/backend/calls/linalg.h"
#include "steppe/core/tensor.h"

// What the factorisations share. It is not part of the public API.
namespace steppe::linalg {

Tensor flipped(const Tensor& matrices);
Tensor symmetrized(const Tensor& matrices);
// One number for each matrix, shaped to multiply it.
Tensor for_matrices(const Tensor& numbers);

IntList batch_of(const Tensor& matrices);
std::int64_t count_of(IntList batch);
detail::Dims with_vector(IntList batch, std::int64_t length);
detail::Dims with_matrix(IntList batch, std::int64_t rows, std::int64_t columns);
detail::Dims common_batch(const char* op, const Tensor& a, const Tensor& b);
double epsilon_of(DType dtype);

// These ask for float32 or float64, on the CPU.
void check_matrices(const char* op, const Tensor& a);
void check_square(const char* op, const Tensor& a);
void check_system(const char* op, const Tensor& a, const Tensor& b, bool left);
// One dtype and one device.
void check_alike(const char* op, const Tensor& a, const Tensor& b);
// int32, with one for each step of the elimination that gave `factors`.
void check_pivots(const char* op, const Tensor& factors, const Tensor& pivots);

Tensor allocate_column_major(IntList batch, std::int64_t rows, std::int64_t columns,
                             const Tensor& like);
Tensor column_major_copy(const Tensor& x);
// Ones on the diagonals, in the dtype and on the device of `like`.
Tensor identities(IntList batch, std::int64_t rows, std::int64_t columns, const Tensor& like);
// The kernels' one batch of matrices, with no grad_fn. The second broadcasts first.
Tensor stacked(const Tensor& matrices);
Tensor stacked(const Tensor& matrices, IntList batch);

// Zeros in place of all but one triangle.
Tensor triangle_of(const Tensor& x, detail::TriangleParams triangle);
// inverse(a) @ b, from one triangle of `a`.
Tensor solve_triangle(const Tensor& a, detail::TriangleParams triangle, const Tensor& b);

// The outputs of Kernel::factorize, with the input's batch dimensions and no grad_fn.
struct Factors {
  Tensor matrices, info, order, sign, pivots;
};
Factors factorize(const Tensor& a, detail::Factorization kind, const char* checked_by,
                  bool with_pivots = false);

// A sum in which an undefined tensor counts as zero.
Tensor sum_defined(const Tensor& a, const Tensor& b);
// Makes a backward pass through the outputs an error.
void refuse_gradient(const char* op, detail::TensorRefs outputs, detail::TensorRefs inputs);

}  // namespace steppe::linalg

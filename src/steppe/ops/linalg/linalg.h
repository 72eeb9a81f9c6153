#pragma once

#include <cstdint>
#include <optional>

#include "steppe/core/linalg_error.h"
#include "steppe/core/tensor.h"

// The last two dimensions hold matrices, and those before them broadcast. Factorisations and
// solvers take float32 and float64, and give column-major results as PyTorch's do.
namespace steppe::linalg {

// The triangular l with a = l @ l.T, or u with a = u.T @ u, from that triangle of a symmetric `a`.
// Throws LinAlgError unless it is positive-definite.
Tensor cholesky(const Tensor& a, bool upper = false);

struct FactorAndInfo {
  Tensor factor;
  Tensor info;  // int32: 0, or the order of the first leading minor that is not positive
};
FactorAndInfo cholesky_ex(const Tensor& a, bool upper = false, bool check_errors = false);

// x with a @ x = b, given the Cholesky factor of a.
Tensor cholesky_solve(const Tensor& b, const Tensor& factor, bool upper = false);
// The inverse of the matrix that has this Cholesky factor.
Tensor cholesky_inverse(const Tensor& factor, bool upper = false);

// x with a @ x = b, or x @ a = b if not `left`. Reads only one triangle of `a`.
Tensor solve_triangular(const Tensor& a, const Tensor& b, bool upper, bool left = true,
                        bool unitriangular = false);

// These two throw LinAlgError if `a` is singular. `b` may also be a vector for each matrix.
Tensor solve(const Tensor& a, const Tensor& b, bool left = true);
Tensor inv(const Tensor& a);

struct ResultAndInfo {
  Tensor result;
  Tensor info;  // int32: 0, or the number from 1 of the first pivot that is zero
};
ResultAndInfo solve_ex(const Tensor& a, const Tensor& b, bool left = true,
                       bool check_errors = false);
ResultAndInfo inv_ex(const Tensor& a, bool check_errors = false);

Tensor det(const Tensor& a);
struct SignAndLog {
  Tensor sign, logabsdet;
};
SignAndLog slogdet(const Tensor& a);
// NaN where the determinant is negative.
Tensor logdet(const Tensor& a);

// The Frobenius norm over two dimensions, or that of order 1, 2, infinity or their negatives.
Tensor matrix_norm(const Tensor& a, std::optional<double> order = {}, IntList dims = {-2, -1},
                   bool keepdim = false, std::optional<DType> dtype = {});
// The sum of the singular values.
Tensor nuclear_norm(const Tensor& a, IntList dims = {-2, -1}, bool keepdim = false,
                    std::optional<DType> dtype = {});

// The norm of `a` times that of its inverse. An order of {} is the Frobenius norm.
Tensor cond(const Tensor& a, std::optional<double> order = 2);
Tensor nuclear_cond(const Tensor& a);

// The cross product of the vectors of 3 elements along `dim`.
Tensor cross(const Tensor& input, const Tensor& other, std::int64_t dim = -1);

}  // namespace steppe::linalg

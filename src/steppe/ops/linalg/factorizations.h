#pragma once

#include <cstdint>
#include <optional>

#include "steppe/core/linalg_error.h"
#include "steppe/core/tensor.h"
#include "steppe/ops/elementwise/elementwise.h"

// These take batches of float32 or float64 matrices on the CPU. All but LU load LAPACK on first
// use. Iterations throw LinAlgError on input that is not finite, and if they fail to converge.
namespace steppe::linalg {

// ---- lu.cpp

struct PivotedFactors {
  Tensor factors;
  Tensor pivots;  // int32, from 1, as LAPACK has them
  Tensor info;    // int32: 0, or the number from 1 of the first pivot that is zero
};
// L and U in one matrix, which leaves out the unit diagonal of L.
PivotedFactors lu_factor_ex(const Tensor& a, bool check_errors = false);
// x with a @ x = b, or x @ a = b if not `left`. With `adjoint`, a.T stands for a.
Tensor lu_solve(const Tensor& factors, const Tensor& pivots, const Tensor& b, bool left = true,
                bool adjoint = false);

struct Plu {
  Tensor p, l, u;  // a = p @ l @ u
};
Plu lu(const Tensor& a);
// What is not unpacked is empty.
Plu lu_unpack(const Tensor& factors, const Tensor& pivots, bool unpack_data = true,
              bool unpack_pivots = true);

// Bunch and Kaufman's factors of a symmetric matrix, from its lower triangle. No gradients.
PivotedFactors ldl_factor_ex(const Tensor& a, bool check_errors = false);
Tensor ldl_solve(const Tensor& factors, const Tensor& pivots, const Tensor& b);

// ---- qr.cpp

enum class QrMode : std::uint8_t { Reduced, Complete, OnlyR };
struct Qr {
  Tensor q, r;
};
Qr qr(const Tensor& a, QrMode mode = QrMode::Reduced);

// Reflector i is I - tau[i] * v @ v.T, where v is 1 at i and column i of `a` below that.
struct Reflectors {
  Tensor a, tau;
};
// R, with the reflectors whose product is Q below its diagonal. No gradient.
Reflectors geqrf(const Tensor& a);
// The first columns of the reflectors' product, as many as `a` has.
Tensor householder_product(const Tensor& a, const Tensor& tau);
// Multiplies `other` by the reflectors' product.
Tensor ormqr(const Tensor& a, const Tensor& tau, const Tensor& other, bool left = true,
             bool transposed = false);

// ---- spectral.cpp

struct Svd {
  Tensor u, s, vh;  // a = u @ diag(s) @ vh, with s descending
};
Svd svd(const Tensor& a, bool full_matrices = true);
Tensor svdvals(const Tensor& a);

// About the first `rank` singular triplets, from a random subspace after so many iterations.
Svd svd_lowrank(const Tensor& a, std::int64_t rank = 6, std::int64_t iterations = 2);

struct Eigenpairs {
  Tensor values, vectors;  // the vectors are columns, of length 1
};
// For symmetric matrices, of which one triangle is read. The values ascend.
Eigenpairs eigh(const Tensor& a, bool upper = false);
Tensor eigvalsh(const Tensor& a, bool upper = false);

// The symmetric square root of a positive-definite matrix, from its lower triangle.
Tensor matrix_sqrth(const Tensor& a);

struct Polar {
  Tensor u, h;  // a = u @ h, with orthonormal columns in u, and h symmetric
};
Polar polar(const Tensor& a);

// ---- eig.cpp

// For any square matrices. The results are complex.
Eigenpairs eig(const Tensor& a);
Tensor eigvals(const Tensor& a);

// ---- least_squares.cpp

// Singular values up to max(atol, rtol * the largest) count as zero. Either may be one for each
// matrix. rtol defaults to epsilon times the longer side, or to zero where atol is positive.
Tensor pinv(const Tensor& a, const TensorOrScalar& atol = {}, const TensorOrScalar& rtol = {},
            bool symmetric = false);
Tensor matrix_rank(const Tensor& a, const TensorOrScalar& atol = {},
                   const TensorOrScalar& rtol = {}, bool symmetric = false);

// LAPACK's routines: QR for full rank, QR with pivoting, and two kinds of SVD.
enum class LstsqDriver : std::uint8_t { Gels, Gelsy, Gelsd, Gelss };
struct Lstsq {
  Tensor solution, residuals, rank, singular_values;  // empty where the driver does not find them
};
Lstsq lstsq(const Tensor& a, const Tensor& b, std::optional<double> rcond = {},
            LstsqDriver driver = LstsqDriver::Gelsy);

}  // namespace steppe::linalg

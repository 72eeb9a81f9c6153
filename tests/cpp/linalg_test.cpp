#include <gtest/gtest.h>

#include <limits>

#include "steppe/steppe.h"

namespace steppe {
namespace {

Tensor random_matrices(IntList sizes, DType dtype) {
  manual_seed(0);
  return randn(sizes, {.dtype = dtype});
}

bool is_near(const Tensor& a, const Tensor& b) { return allclose(a, b, 1e-3, 1e-3); }

Tensor with_diagonal(const Tensor& left, const Tensor& values, const Tensor& right) {
  return matmul(left * unsqueeze(values, -2), right);
}

TEST(Linalg, FactorsMultiplyToTheirMatrix) {
  for (const DType dtype : {DType::Float32, DType::Float64}) {
    for (const Tensor& a : {random_matrices({70, 3, 3}, dtype), random_matrices({40, 7}, dtype),
                            random_matrices({2, 7, 40}, dtype)}) {
      const auto [u, s, vh] = linalg::svd(a, false);
      EXPECT_TRUE(is_near(with_diagonal(u, s, vh), a));
      const auto [q, r] = linalg::qr(a, linalg::QrMode::Complete);
      EXPECT_TRUE(is_near(matmul(q, r), a));
      const linalg::Plu plu = linalg::lu(a);
      EXPECT_TRUE(is_near(matmul(plu.p, matmul(plu.l, plu.u)), a));
      const Tensor gram = matmul(a, transpose(a, -1, -2));
      const auto [values, vectors] = linalg::eigh(gram);
      EXPECT_TRUE(is_near(with_diagonal(vectors, values, transpose(vectors, -1, -2)), gram));
    }
  }
}

TEST(Linalg, SolversAgree) {
  const Tensor x = random_matrices({2, 30, 30}, DType::Float64), a = x + transpose(x, -1, -2);
  const Tensor b = narrow(x, -1, 0, 3), want = linalg::solve(a, b);
  using enum linalg::LstsqDriver;
  for (const auto driver : {Gels, Gelsy, Gelsd, Gelss}) {
    EXPECT_TRUE(is_near(linalg::lstsq(a, b, {}, driver).solution, want));
  }
  const linalg::PivotedFactors ldl = linalg::ldl_factor_ex(a);
  EXPECT_TRUE(is_near(linalg::ldl_solve(ldl.factors, ldl.pivots, b), want));
  const linalg::Reflectors qr = linalg::geqrf(a);
  const Tensor turned = linalg::ormqr(qr.a, qr.tau, b, true, true);
  EXPECT_TRUE(is_near(linalg::solve_triangular(qr.a, turned, true), want));
}

TEST(Linalg, TheTraceIsTheSumOfEigenvaluesAndTheLogOfTheExponentialsDeterminant) {
  for (const std::int64_t n : {3, 21}) {
    const Tensor a = random_matrices({n, n}, DType::Float64);
    EXPECT_TRUE(is_near(sum(view_as_real(linalg::eig(a).values)), trace(a)));
    EXPECT_TRUE(is_near(linalg::logdet(linalg::matrix_exp(a)), trace(a)));
  }
}

TEST(Linalg, IterationsRefuseNaN) {
  const Tensor a = full({4, 4}, std::numeric_limits<double>::quiet_NaN());
  EXPECT_THROW(linalg::svd(a), linalg::LinAlgError);
  EXPECT_THROW(linalg::eigh(a), linalg::LinAlgError);
  EXPECT_THROW(linalg::eigvals(a), linalg::LinAlgError);
}

}  // namespace
}  // namespace steppe

// Rank, the pseudo-inverse and least squares.

#include <algorithm>

#include "steppe/dispatch/allocate.h"
#include "steppe/dispatch/launch.h"
#include "steppe/dispatch/op.h"
#include "steppe/graph/graph.h"
#include "steppe/ops/detail/in_mode.h"
#include "steppe/ops/detail/prelude.h"
#include "steppe/ops/elementwise/elementwise.h"
#include "steppe/ops/linalg/factorizations.h"
#include "steppe/ops/linalg/matmul.h"
#include "steppe/ops/linalg/matrices.h"
#include "steppe/ops/reduce/reduce.h"
#include "steppe/ops/shape/copy.h"
#include "steppe/ops/shape/factory.h"
#include "steppe/ops/shape/view.h"

namespace steppe::linalg {
namespace {

constexpr Op kPinv{"linalg.pinv", "LinalgPinvBackward0"};
constexpr Op kMatrixRank{"linalg.matrix_rank"};
constexpr Op kLstsq{"linalg.lstsq", "LinalgLstsqBackward0"};

double default_rtol(const Tensor& a) {
  return epsilon_of(a.dtype()) * static_cast<double>(std::max(a.size(-2), a.size(-1)));
}

// Which of the singular values of `a` count.
Tensor is_significant(const Tensor& a, const Tensor& s, const Tensor& atol, const Tensor& rtol) {
  if (s.size(-1) == 0) return s > 0;
  const Tensor largest = amax(s, {-1});
  Tensor bound = rtol.defined() ? largest * detach(rtol) : largest * default_rtol(a);
  if (atol.defined()) {
    const Tensor floor = detach(atol);
    bound = maximum(rtol.defined() ? bound : where(floor > 0, 0, bound), floor);
  }
  return s > unsqueeze(bound, -1);
}

// The gradient of a matrix whose rank does not change. No product is square in its longer side.
Tensor pinv_gradient(const Tensor& a, const Tensor& p, const Tensor& grad) {
  if (a.size(-2) < a.size(-1)) return flipped(pinv_gradient(flipped(a), flipped(p), flipped(grad)));
  const Tensor inner = matmul(p, flipped(grad)), pt = flipped(p);
  const Tensor left = matmul(flipped(grad), matmul(p, pt));
  return matmul(pt, inner - flipped(inner) - matmul(inner, matmul(p, a))) + left -
         matmul(a, matmul(p, left));
}

Tensor pseudo_inverse(const Tensor& a, const Tensor& atol, const Tensor& rtol, bool symmetric) {
  (symmetric ? check_square : check_matrices)(kPinv.name, a);
  Svd parts;
  if (symmetric) {
    const Eigenpairs pairs = eigh(detach(a));
    parts = {pairs.vectors, pairs.values, flipped(pairs.vectors)};
  } else {
    parts = svd(detach(a), false);
  }
  const Tensor scales = where(is_significant(a, abs(parts.s), atol, rtol), reciprocal(parts.s), 0);
  Tensor p = alias(matmul(flipped(parts.vh) * unsqueeze(scales, -2), flipped(parts.u)));
  if (!wants_grad(a)) return p;
  record(kPinv.node_name, {p}, {a}, {a, p},
         [](Backward& b) { b.give(0, pinv_gradient(b.saved(0), b.saved(1), b.grad())); });
  return p;
}

// That of x = pinv(a) @ b, with no product that is square in the longer side of `a`.
void lstsq_gradient(Backward& backward, double rcond) {
  if (!backward.grad().defined()) return;  // the other output is the empty residuals
  const Tensor a = backward.saved(0), b = backward.saved(1), x = backward.saved(2);
  const Tensor p = pinv(a, {}, rcond), for_b = matmul(flipped(p), backward.grad());
  backward.give(1, for_b);
  if (!backward.wants(0)) return;
  const Tensor unseen = backward.grad() - matmul(flipped(a), for_b);
  backward.give(0, matmul(b - matmul(a, x), flipped(matmul(p, for_b))) - matmul(for_b, flipped(x)) +
                       matmul(matmul(flipped(p), x), flipped(unseen)));
}

}  // namespace

Tensor pinv(const Tensor& a, const TensorOrScalar& atol, const TensorOrScalar& rtol,
            bool symmetric) {
  return result_in_mode(kPinv,
                        [&] { return pseudo_inverse(a, atol.tensor(), rtol.tensor(), symmetric); });
}

Tensor matrix_rank(const Tensor& a, const TensorOrScalar& atol, const TensorOrScalar& rtol,
                   bool symmetric) {
  if (has_op_mode()) return call_in_mode(kMatrixRank, matrix_rank, a, atol, rtol, symmetric);
  (symmetric ? check_square : check_matrices)(kMatrixRank.name, a);
  const Tensor s = symmetric ? abs(eigvalsh(detach(a))) : svdvals(detach(a));
  return sum(is_significant(a, s, atol.tensor(), rtol.tensor()), {-1});
}

Lstsq lstsq(const Tensor& a, const Tensor& b, std::optional<double> rcond, LstsqDriver driver) {
  if (has_op_mode()) return call_in_mode(kLstsq, lstsq, a, b, rcond, driver);
  check_matrices(kLstsq.name, a);
  check_alike(kLstsq.name, a, b);
  const bool has_vectors = b.dim() == a.dim() - 1;
  const Tensor sides = has_vectors ? unsqueeze(b, -1) : b;
  const int64_t m = a.size(-2), n = a.size(-1);
  if (sides.dim() != a.dim() || sides.size(-2) != m) {
    fail(kLstsq.name, ": a matrix of shape ", a.sizes(), " expects right-hand sides of ", m,
         " rows and as many batch dimensions, but got shape ", b.sizes());
  }
  const Dims batch = common_batch(kLstsq.name, a, sides);
  const bool finds_rank = driver != LstsqDriver::Gels;
  const bool finds_values = finds_rank && driver != LstsqDriver::Gelsy;
  // As in LAPACK, a negative rcond means the machine's precision.
  const double cutoff = !rcond ? default_rtol(a) : *rcond < 0 ? epsilon_of(a.dtype()) : *rcond;

  const Tensor x = allocate_column_major(batch, n, sides.size(-1), a), none;
  Lstsq result{
      {},
      allocate({0}, a.dtype(), a.device()),
      allocate(finds_rank ? batch : Dims{0}, DType::Int64, a.device()),
      allocate(finds_values ? with_vector(batch, std::min(m, n)) : Dims{0}, a.dtype(), a.device())};
  if (a.numel() == 0) {
    zero_(x);
    zero_(result.rank);
  } else {
    launch<kernel::LeastSquares>(
        {static_cast<LeastSquaresDriver>(driver), cutoff},
        {x, finds_rank ? result.rank : none, finds_values ? result.singular_values : none},
        {stacked(a, batch), stacked(sides, batch)});
  }
  if (wants_grad(a, b)) {
    record(
        kLstsq.node_name, {x, result.residuals}, {a, sides}, {a, sides, x},
        [rtol = finds_rank ? cutoff : 0](Backward& backward) { lstsq_gradient(backward, rtol); });
  }
  if (m > n && (!finds_rank || (finds_values && item(all(result.rank == n)).to_int() != 0))) {
    result.residuals = sum(square(matmul(a, x) - sides), {-2});
  }
  // These describe `a`, which broadcasting has only repeated.
  for (int64_t d = 0; d < std::ssize(batch); ++d) {
    if (batch[d] <= a.size(d)) continue;
    if (finds_rank) result.rank = narrow(result.rank, d, 0, 1);
    if (finds_values) result.singular_values = narrow(result.singular_values, d, 0, 1);
  }
  result.solution = has_vectors ? squeeze(x, {-1}) : x;
  return result;
}

}  // namespace steppe::linalg

// Singular values, the eigenvalues of symmetric matrices, and the factors that follow from them.

#include <algorithm>

#include "steppe/dispatch/allocate.h"
#include "steppe/dispatch/launch.h"
#include "steppe/dispatch/op.h"
#include "steppe/graph/graph.h"
#include "steppe/ops/detail/in_mode.h"
#include "steppe/ops/detail/prelude.h"
#include "steppe/ops/elementwise/elementwise.h"
#include "steppe/ops/linalg/factorizations.h"
#include "steppe/ops/linalg/linalg.h"
#include "steppe/ops/linalg/matmul.h"
#include "steppe/ops/linalg/matrices.h"
#include "steppe/ops/random/random.h"
#include "steppe/ops/shape/copy.h"
#include "steppe/ops/shape/diagonal.h"
#include "steppe/ops/shape/factory.h"
#include "steppe/ops/shape/view.h"

namespace steppe::linalg {
namespace {

constexpr Op kSvd{"linalg.svd", "LinalgSvdBackward0"};
constexpr Op kEigh{"linalg.eigh", "LinalgEighBackward0"};
constexpr Op kSqrth{"linalg.matrix_sqrth", "LinalgMatrixSqrthBackward0"};
constexpr Op kPolar{"linalg.polar", "LinalgPolarBackward0"};

Tensor less_transpose(const Tensor& x) { return x - flipped(x); }

// left @ diag(values) @ right
Tensor recomposed(const Tensor& left, const Tensor& values, const Tensor& right) {
  return matmul(left * unsqueeze(values, -2), right);
}

// values[j] - values[i], with ones on the diagonal, where it only divides zeros.
Tensor gaps_between(const Tensor& values) {
  const int64_t n = values.size(-1);
  return unsqueeze(values, -2) - unsqueeze(values, -1) + identities({}, n, n, values);
}

void svd_gradient(Backward& b) {
  const Tensor s = b.saved(1);
  const int64_t k = s.size(-1);
  const Tensor u = narrow(b.saved(0), -1, 0, k), vh = narrow(b.saved(2), -2, 0, k);
  const bool has_u = b.grad(0).defined(), has_v = b.grad(2).defined();
  if (!has_u && !has_v) return b.give(0, recomposed(u, b.grad(1), vh));

  // What turns the vectors within their span, and what moves a tall or a wide factor out of it.
  const Tensor by_column = unsqueeze(s, -2), by_row = unsqueeze(s, -1);
  Tensor turn, outside;
  if (has_u) {
    const Tensor for_u = narrow(b.grad(0), -1, 0, k), inside = matmul(flipped(u), for_u);
    turn = less_transpose(inside) * by_column;
    if (u.size(-2) > k) outside = matmul((for_u - matmul(u, inside)) / by_column, vh);
  }
  if (has_v) {
    const Tensor for_vh = narrow(b.grad(2), -2, 0, k), inside = matmul(for_vh, flipped(vh));
    turn = sum_defined(turn, by_row * less_transpose(flipped(inside)));
    if (vh.size(-1) > k) outside = matmul(u, (for_vh - matmul(inside, vh)) / by_row);
  }
  // Dividing twice keeps the squares of the values from overflowing.
  Tensor inner = turn / gaps_between(s) / (by_column + by_row + identities({}, k, k, s));
  if (b.grad(1).defined()) inner = inner + diag_embed(b.grad(1));
  b.give(0, sum_defined(matmul(matmul(u, inner), vh), outside));
}

enum class SingularVectors : std::uint8_t { None, Reduced, Full };

Svd find_singular_values(const Tensor& a, SingularVectors vectors) {
  if (has_op_mode()) return call_in_mode(kSvd, find_singular_values, a, vectors);
  check_matrices(kSvd.name, a);
  const IntList batch = batch_of(a);
  const int64_t m = a.size(-2), n = a.size(-1), k = std::min(m, n);
  const bool is_full = vectors == SingularVectors::Full;
  Svd result{{}, allocate(with_vector(batch, k), a.dtype(), a.device()), {}};
  if (vectors != SingularVectors::None || wants_grad(a)) {
    result.u = allocate_column_major(batch, m, is_full ? m : k, a);
    result.vh = allocate_column_major(batch, is_full ? n : k, n, a);
  }
  if (a.numel() > 0) {
    launch<kernel::SingularValues>({kSvd.name}, {result.s, result.u, result.vh}, {stacked(a)});
  } else if (is_full) {
    copy_(result.u, identities({}, m, m, a));
    copy_(result.vh, identities({}, n, n, a));
  }
  if (wants_grad(a)) {
    record(kSvd.node_name, {result.u, result.s, result.vh}, {a}, {result.u, result.s, result.vh},
           &svd_gradient);
  }
  return result;
}

void eigh_gradient(Backward& b) {
  const Tensor v = b.saved(1);
  if (!b.grad(1).defined()) return b.give(0, recomposed(v, b.grad(0), flipped(v)));
  Tensor inner = less_transpose(matmul(flipped(v), b.grad(1))) * 0.5 / gaps_between(b.saved(0));
  if (b.grad(0).defined()) inner = inner + diag_embed(b.grad(0));
  b.give(0, matmul(matmul(v, inner), flipped(v)));
}

Eigenpairs find_eigenpairs(const Tensor& a, bool upper, bool with_vectors, const char* op) {
  if (has_op_mode()) return call_in_mode(kEigh, find_eigenpairs, a, upper, with_vectors, op);
  check_square(op, a);
  const int64_t n = a.size(-1);
  Eigenpairs result{allocate(with_vector(batch_of(a), n), a.dtype(), a.device()), {}};
  if (with_vectors || wants_grad(a)) result.vectors = allocate_column_major(batch_of(a), n, n, a);
  if (a.numel() > 0) {
    launch<kernel::Eigenvalues>({op, upper ? Symmetry::FromUpper : Symmetry::FromLower},
                                {result.values, result.vectors}, {stacked(a)});
  }
  if (wants_grad(a)) {
    record(kEigh.node_name, {result.values, result.vectors}, {a}, {result.values, result.vectors},
           &eigh_gradient);
  }
  return result;
}

// x with h @ x + x @ h = c, given the eigenpairs of h, which every derivative reuses. Unlike the
// derivatives of eigenvectors, it is regular where eigenvalues repeat.
Tensor solve_sylvester(const Tensor& h, const Eigenpairs& pairs, const Tensor& c) {
  const Tensor& v = pairs.vectors;
  const Tensor sums = unsqueeze(pairs.values, -1) + unsqueeze(pairs.values, -2);
  Tensor x = matmul(matmul(v, matmul(matmul(flipped(v), detach(c)), v) / sums), flipped(v));
  if (!wants_grad(h, c)) return x;
  x = alias(x);
  record("SylvesterBackward0", {x}, {h, c}, {h, pairs.values, v, x}, [](Backward& b) {
    const Tensor for_c = solve_sylvester(b.saved(0), {b.saved(1), b.saved(2)}, b.grad());
    if (b.wants(0)) {
      const Tensor turned = flipped(b.saved(3));
      b.give(0, -(matmul(for_c, turned) + matmul(turned, for_c)));
    }
    b.give(1, for_c);
  });
  return x;
}

// A change of the input turns u by the skew w with h @ w + w @ h = u.T @ da - da.T @ u.
void polar_gradient(Backward& b) {
  const Tensor u = b.saved(0), h = b.saved(1);
  const Tensor for_u = b.grad(0).defined() ? b.grad(0) : zeros_like(u);
  const Tensor for_h = b.grad(1).defined() ? symmetrized(b.grad(1)) : zeros_like(h);
  const Tensor inside = matmul(flipped(u), for_u);
  const Tensor turn =
      solve_sylvester(h, {b.saved(2), b.saved(3)}, less_transpose(inside - matmul(for_h, h)));
  const Tensor within = matmul(u, for_h + turn);
  if (u.size(-2) == u.size(-1)) return b.give(0, within);
  b.give(0, within + solve_ex(h, for_u - matmul(u, inside), false).result);
}

}  // namespace

Svd svd(const Tensor& a, bool full_matrices) {
  return find_singular_values(a, full_matrices ? SingularVectors::Full : SingularVectors::Reduced);
}

Tensor svdvals(const Tensor& a) { return find_singular_values(a, SingularVectors::None).s; }

// The subspace iteration of Halko, Martinsson and Tropp.
Svd svd_lowrank(const Tensor& a, int64_t rank, int64_t iterations) {
  if (const Tensor cast = operand_in_mode({"svd_lowrank"}, a); cast.dtype() != a.dtype()) {
    return svd_lowrank(cast, rank, iterations);
  }
  check_matrices("svd_lowrank", a);
  if (rank < 0 || iterations < 0) {
    fail<ErrorKind::Value>("svd_lowrank: expected q and niter of 0 or more, but got ", rank,
                           " and ", iterations);
  }
  if (a.size(-2) < a.size(-1)) {
    const Svd turned = svd_lowrank(flipped(a), rank, iterations);
    return {flipped(turned.vh), turned.s, flipped(turned.u)};
  }
  Tensor basis = qr(matmul(a, randn({a.size(-1), rank}, {a.dtype(), a.device()}))).q;
  for (int64_t i = 0; i < iterations; ++i) basis = qr(matmul(a, qr(matmul(flipped(a), basis)).q)).q;
  const Svd small = svd(matmul(flipped(basis), a), false);
  return {matmul(basis, small.u), small.s, small.vh};
}

Eigenpairs eigh(const Tensor& a, bool upper) { return find_eigenpairs(a, upper, true, kEigh.name); }

Tensor eigvalsh(const Tensor& a, bool upper) {
  return find_eigenpairs(a, upper, false, "linalg.eigvalsh").values;
}

Tensor matrix_sqrth(const Tensor& a) {
  if (has_op_mode()) return call_in_mode(kSqrth, matrix_sqrth, a);
  const auto [values, v] = find_eigenpairs(detach(a), false, true, kSqrth.name);
  // Rounding may take an eigenvalue of zero below it.
  const Tensor roots = sqrt(relu(values));
  Tensor root = symmetrized(recomposed(v, roots, flipped(v)));
  if (!wants_grad(a)) return root;
  record(kSqrth.node_name, {root}, {a}, {root, roots, v}, [](Backward& b) {
    b.give(0, solve_sylvester(b.saved(0), {b.saved(1), b.saved(2)}, symmetrized(b.grad())));
  });
  return root;
}

Polar polar(const Tensor& a) {
  if (has_op_mode()) {
    const auto [u, h] = call_in_mode(kPolar, polar, a);
    return {to(u, a.dtype()), to(h, a.dtype())};
  }
  check_matrices(kPolar.name, a);
  if (a.size(-2) < a.size(-1)) {
    fail(kPolar.name, ": expected no more columns than rows, but got shape ", a.sizes());
  }
  const auto [u, s, vh] = svd(detach(a), false);
  const Tensor v = flipped(vh);
  Polar result{alias(matmul(u, vh)), symmetrized(recomposed(v, s, vh))};
  if (wants_grad(a)) {
    record(kPolar.node_name, {result.u, result.h}, {a}, {result.u, result.h, s, v},
           &polar_gradient);
  }
  return result;
}

}  // namespace steppe::linalg

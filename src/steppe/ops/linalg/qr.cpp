// QR, and products of Householder reflectors.

#include <algorithm>

#include "steppe/dispatch/allocate.h"
#include "steppe/dispatch/launch.h"
#include "steppe/dispatch/op.h"
#include "steppe/graph/graph.h"
#include "steppe/ops/detail/prelude.h"
#include "steppe/ops/elementwise/elementwise.h"
#include "steppe/ops/linalg/factorizations.h"
#include "steppe/ops/linalg/matmul.h"
#include "steppe/ops/linalg/matrices.h"
#include "steppe/ops/shape/copy.h"
#include "steppe/ops/shape/diagonal.h"
#include "steppe/ops/shape/factory.h"
#include "steppe/ops/shape/join.h"
#include "steppe/ops/shape/view.h"

namespace steppe::linalg {
namespace {

constexpr Op kQr{"linalg.qr", "LinalgQrBackward0"};
constexpr Op kGeqrf{"geqrf"};
constexpr Op kHouseholderProduct{"linalg.householder_product"};
constexpr Op kOrmqr{"ormqr"};

Reflectors find_reflectors(const Tensor& a) {
  const int64_t m = a.size(-2), n = a.size(-1);
  Reflectors found{allocate_column_major(batch_of(a), m, n, a),
                   allocate(with_vector(batch_of(a), std::min(m, n)), a.dtype(), a.device())};
  if (a.numel() > 0) launch<kernel::Householder>({found.a, found.tau}, {stacked(a)});
  return found;
}

// With no `other`, the first columns of the product itself. It has no grad_fn.
Tensor reflected(const Reflectors& by, ReflectParams params, const Tensor& other, int64_t columns) {
  const Tensor vectors = narrow(alias(by.a), -1, 0, by.tau.size(-1));
  Tensor result = allocate_column_major(batch_of(by.a), (other.defined() ? other : by.a).size(-2),
                                        columns, by.a);
  if (result.numel() == 0) return result;
  launch<kernel::Reflect>(params, {result},
                          {stacked(vectors), stacked(unsqueeze(alias(by.tau), -1)),
                           other.defined() ? stacked(other) : other});
  return result;
}

// The same from the left, in ops that have gradients. The product of the reflectors is
// I - v @ inverse(I + diag(tau) @ s) @ diag(tau) @ v.T, with s the strict upper triangle of v.T @
// v.
Tensor reflected_in_ops(const Reflectors& by, bool transposed, const Tensor& other) {
  const int64_t m = by.a.size(-2), k = by.tau.size(-1);
  const Tensor v = triangle_of(narrow(by.a, -1, 0, k), {false, true}) + identities({}, m, k, by.a);
  const Tensor tau = unsqueeze(by.tau, -1);
  const Tensor weights = solve_triangle(tau * matmul(flipped(v), v), {!transposed, true},
                                        tau * matmul(flipped(v), other));
  return column_major_copy(other - matmul(v, weights));
}

void check_reflectors(const char* op, const Tensor& a, const Tensor& tau) {
  check_matrices(op, a);
  check_alike(op, a, tau);
  if (tau.dim() != a.dim() - 1 || tau.sizes().first(tau.dim() - 1) != batch_of(a) ||
      tau.size(-1) > std::min(a.size(-2), a.size(-1))) {
    fail(op, ": expected at most one tau for each reflector in shape ", a.sizes(),
         ", but got shape ", tau.sizes());
  }
}

// Where r is square. Either gradient may be undefined.
Tensor tall_qr_gradient(const Qr& factors, const Tensor& for_q, const Tensor& for_r) {
  const Tensor inner = sum_defined(for_r.defined() ? matmul(factors.r, flipped(for_r)) : for_r,
                                   for_q.defined() ? -matmul(flipped(for_q), factors.q) : for_q);
  const Tensor mirrored =
      triangle_of(inner, {false, false}) + triangle_of(flipped(inner), {true, true});
  const Tensor scaled = sum_defined(for_q, matmul(factors.q, mirrored));
  return flipped(solve_triangle(factors.r, {true, false}, flipped(scaled)));
}

void qr_gradient(Backward& b) {
  const Tensor q = b.saved(0), r = b.saved(1);
  const int64_t k = r.size(-2), n = r.size(-1);
  if (k > n) {
    fail(kQr.name, ": mode='complete' has no gradient where there are more rows than columns");
  }
  if (k == n) return b.give(0, tall_qr_gradient({q, r}, b.grad(0), b.grad(1)));
  // The columns of r beyond its square are q.T times those of the input.
  const Tensor for_r = b.grad(1).defined() ? b.grad(1) : zeros_like(r);
  const Tensor for_rest = narrow(for_r, -1, k, n - k);
  const Tensor for_q =
      sum_defined(b.grad(0), matmul(q, matmul(narrow(r, -1, k, n - k), flipped(for_rest))));
  const Tensor square = tall_qr_gradient({q, narrow(r, -1, 0, k)}, for_q, narrow(for_r, -1, 0, k));
  b.give(0, cat({square, matmul(q, for_rest)}, -1));
}

}  // namespace

Qr qr(const Tensor& a, QrMode mode) {
  if (has_op_mode()) return call_in_mode(kQr, qr, a, mode);
  check_matrices(kQr.name, a);
  const int64_t m = a.size(-2), k = mode == QrMode::Complete ? m : std::min(m, a.size(-1));
  const Reflectors found = find_reflectors(a);
  Qr result;
  if (mode != QrMode::OnlyR || wants_grad(a)) result.q = reflected(found, {}, {}, k);
  result.r = column_major_copy(narrow(found.a, -2, 0, k));
  tril_(flipped(alias(result.r)));
  if (wants_grad(a)) {
    record(kQr.node_name, {result.q, result.r}, {a}, {result.q, result.r}, &qr_gradient);
  }
  if (mode == QrMode::OnlyR) result.q = allocate({0}, a.dtype(), a.device());
  return result;
}

Reflectors geqrf(const Tensor& a) {
  if (has_op_mode()) return call_in_mode(kGeqrf, geqrf, a);
  check_matrices(kGeqrf.name, a);
  Reflectors found = find_reflectors(a);
  refuse_gradient(kGeqrf.name, {found.a, found.tau}, {a});
  return found;
}

Tensor householder_product(const Tensor& a, const Tensor& tau) {
  if (has_op_mode()) return call_in_mode(kHouseholderProduct, householder_product, a, tau);
  check_reflectors(kHouseholderProduct.name, a, tau);
  const int64_t m = a.size(-2), n = a.size(-1);
  if (m < n) {
    fail(kHouseholderProduct.name, ": expected no more columns than rows, but got shape ",
         a.sizes());
  }
  if (wants_grad(a, tau)) return reflected_in_ops({a, tau}, false, identities({}, m, n, a));
  return reflected({a, tau}, {}, {}, n);
}

Tensor ormqr(const Tensor& a, const Tensor& tau, const Tensor& other, bool left, bool transposed) {
  if (has_op_mode()) return call_in_mode(kOrmqr, ormqr, a, tau, other, left, transposed);
  check_reflectors(kOrmqr.name, a, tau);
  check_alike(kOrmqr.name, a, other);
  if (other.dim() != a.dim() || batch_of(other) != batch_of(a) ||
      other.size(left ? -2 : -1) != a.size(-2)) {
    fail(kOrmqr.name, ": reflectors of shape ", a.sizes(), " cannot multiply shape ", other.sizes(),
         left ? " from the left" : " from the right");
  }
  if (!wants_grad(a, tau, other)) {
    return reflected({a, tau}, {left, transposed}, other, other.size(-1));
  }
  if (left) return reflected_in_ops({a, tau}, transposed, other);
  return column_major_copy(flipped(reflected_in_ops({a, tau}, !transposed, flipped(other))));
}

}  // namespace steppe::linalg

// The eigenvalues of any square matrices. Inside this file a complex tensor is a real one, whose
// last dimension holds the two parts.

#include "steppe/dispatch/allocate.h"
#include "steppe/dispatch/launch.h"
#include "steppe/dispatch/op.h"
#include "steppe/graph/graph.h"
#include "steppe/ops/detail/prelude.h"
#include "steppe/ops/elementwise/complex.h"
#include "steppe/ops/elementwise/elementwise.h"
#include "steppe/ops/linalg/factorizations.h"
#include "steppe/ops/linalg/linalg.h"
#include "steppe/ops/linalg/matmul.h"
#include "steppe/ops/linalg/matrices.h"
#include "steppe/ops/reduce/reduce.h"
#include "steppe/ops/shape/copy.h"
#include "steppe/ops/shape/diagonal.h"
#include "steppe/ops/shape/factory.h"
#include "steppe/ops/shape/join.h"
#include "steppe/ops/shape/view.h"

namespace steppe::linalg {
namespace {

constexpr Op kEig{"linalg.eig", "LinalgEigBackward0"};

struct ComplexParts {
  Tensor re, im;
};

ComplexParts parts_of_pairs(const Tensor& pairs) {
  return {select(pairs, -1, 0), select(pairs, -1, 1)};
}

// x.H @ y
ComplexParts adjoint_times(const ComplexParts& x, const ComplexParts& y) {
  const Tensor re = flipped(x.re), im = flipped(x.im);
  return {matmul(re, y.re) + matmul(im, y.im), matmul(re, y.im) - matmul(im, y.re)};
}

// The gradient of the vectors, in their own basis. LAPACK gives each a length of 1 and makes its
// largest element real, so what would stretch a vector or turn its phase is taken out first.
ComplexParts eigenvector_gradient(const ComplexParts& values, const ComplexParts& v,
                                  const ComplexParts& given) {
  const int64_t n = v.re.size(-1);
  const Tensor stretch = sum(v.re * given.re + v.im * given.im, {-2}, true);
  const Tensor phase = sum(v.re * given.im - v.im * given.re, {-2}, true);
  const Tensor rows = unsqueeze(arange(0, n, 1, {.device = v.re.device()}), -1);
  const Tensor is_anchor = rows == argmax(where(v.im == 0, abs(v.re), 0), -2, true);
  const Tensor anchor = sum(where(is_anchor, v.re, 0), {-2}, true);
  const ComplexParts x = adjoint_times(
      v,
      {given.re - v.re * stretch, given.im - v.im * stretch - where(is_anchor, phase / anchor, 0)});

  // Off the diagonal, x / conj(values[j] - values[i]).
  const Tensor on_diagonal = rows == flipped(rows);
  const auto gaps = [](const Tensor& part) { return unsqueeze(part, -2) - unsqueeze(part, -1); };
  const Tensor re = where(on_diagonal, 1, gaps(values.re)), im = gaps(values.im);
  const Tensor length = hypot(re, im), cosine = re / length, sine = im / length;
  return {where(on_diagonal, 0, (x.re * cosine - x.im * sine) / length),
          where(on_diagonal, 0, (x.re * sine + x.im * cosine) / length)};
}

// The real part of inverse(v.H) @ inner @ v.H, by a real system of twice the order.
void eig_gradient(Backward& b) {
  const ComplexParts v = parts_of_pairs(b.saved(1));
  const int64_t n = v.re.size(-1);
  if (n == 0) return b.give(0, zeros_like(v.re));
  ComplexParts inner;
  if (b.grad(1).defined()) {
    inner = eigenvector_gradient(parts_of_pairs(b.saved(0)), v, parts_of_pairs(b.grad(1)));
  }
  if (b.grad(0).defined()) {
    const ComplexParts given = parts_of_pairs(b.grad(0));
    inner = {sum_defined(inner.re, diag_embed(given.re)),
             sum_defined(inner.im, diag_embed(given.im))};
  }
  const Tensor re = flipped(v.re), im = flipped(v.im);
  const Tensor sides = cat(
      {matmul(inner.re, re) + matmul(inner.im, im), matmul(inner.im, re) - matmul(inner.re, im)},
      -2);
  const Tensor system = cat({cat({re, im}, -1), cat({-im, re}, -1)}, -2);
  b.give(0, narrow(solve(system, sides), -2, 0, n));
}

Eigenpairs find_general_pairs(const Tensor& a, bool with_vectors, const char* op) {
  if (has_op_mode()) return call_in_mode(kEig, find_general_pairs, a, with_vectors, op);
  check_square(op, a);
  const int64_t n = a.size(-1), rank = a.dim();
  Eigenpairs result{allocate(with_matrix(batch_of(a), n, 2), a.dtype(), a.device()), {}};
  if (with_vectors || wants_grad(a)) {
    const Dims sizes = with_vector(a.sizes(), 2);
    Dims strides = contiguous_strides(sizes);
    std::swap(strides[rank - 2], strides[rank - 1]);
    result.vectors = allocate(sizes, strides, a.dtype(), a.device());
  }
  if (a.numel() > 0) {
    launch<kernel::Eigenvalues>({op, Symmetry::None}, {result.values, result.vectors},
                                {stacked(a)});
  }
  if (wants_grad(a)) {
    record(kEig.node_name, {result.values, result.vectors}, {a}, {result.values, result.vectors},
           &eig_gradient);
  }
  return result;
}

}  // namespace

Eigenpairs eig(const Tensor& a) {
  const Eigenpairs pairs = find_general_pairs(a, true, kEig.name);
  return {view_as_complex(pairs.values), view_as_complex(pairs.vectors)};
}

Tensor eigvals(const Tensor& a) {
  return view_as_complex(find_general_pairs(a, false, "linalg.eigvals").values);
}

}  // namespace steppe::linalg

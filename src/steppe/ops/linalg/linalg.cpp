#include "steppe/ops/linalg/linalg.h"

#include <cmath>
#include <limits>
#include <numbers>

#include "steppe/backend/calls/linalg.h"
#include "steppe/dispatch/allocate.h"
#include "steppe/dispatch/launch.h"
#include "steppe/dispatch/op.h"
#include "steppe/graph/graph.h"
#include "steppe/ops/detail/prelude.h"
#include "steppe/ops/elementwise/complex.h"
#include "steppe/ops/index/index.h"
#include "steppe/ops/linalg/matmul.h"
#include "steppe/ops/linalg/matrices.h"
#include "steppe/ops/reduce/reduce.h"
#include "steppe/ops/shape/copy.h"
#include "steppe/ops/shape/factory.h"
#include "steppe/ops/shape/join.h"
#include "steppe/ops/shape/view.h"

namespace steppe::linalg {
namespace {

constexpr Op kCholesky{"linalg.cholesky", "LinalgCholeskyExBackward0"};
constexpr Op kCholeskyInverse{"cholesky_inverse", "CholeskyInverseBackward0"};
constexpr Op kSolveTriangular{"linalg.solve_triangular", "LinalgSolveTriangularBackward0"};
constexpr Op kSolve{"linalg.solve", "LinalgSolveExBackward0"};
constexpr Op kInv{"linalg.inv", "LinalgInvExBackward0"};
constexpr Op kDet{"linalg.det", "LinalgDetBackward0"};
constexpr Op kSlogdet{"linalg.slogdet", "LinalgSlogdetBackward0"};

// The memory of a fresh dense tensor, as the kernels' one batch of column-major matrices.
Tensor as_columns(const Tensor& dense, int64_t count, int64_t rows, int64_t columns) {
  return alias(dense, {count, rows, columns}, {rows * columns, 1, rows}, 0);
}

// inverse(a) @ b, with no grad_fn. Right-hand sides that share a matrix become its columns.
Tensor substitute(const Tensor& a, TriangleParams triangle, const Tensor& b) {
  const NoGrad no_grad;
  const int64_t n = b.size(-2), k = b.size(-1);
  const Dims batch = common_batch("linalg", a, b);
  Tensor result = allocate_column_major(batch, n, k, b);
  if (result.numel() == 0) return result;

  const auto rank = static_cast<int64_t>(batch.size());
  Dims order, shared, own_sizes, own_strides;
  for (int64_t d = 0; d < rank; ++d) {
    const int64_t in_a = d - rank + a.dim() - 2;
    if (in_a < 0 || a.sizes()[in_a] == 1 || a.strides()[in_a] == 0) {
      shared.push_back(d);
    } else {
      order.push_back(d);
      own_sizes.push_back(batch[d]);
      own_strides.push_back(a.strides()[in_a]);
    }
  }
  const int64_t count = count_of(own_sizes);
  const Tensor matrices =
      reshape(alias(a, with_matrix(own_sizes, n, n),
                    with_matrix(own_strides, a.stride(-2), a.stride(-1)), a.storage_offset()),
              {count, n, n});
  const auto solve_in = [&](const Tensor& dense) {
    const Tensor x = as_columns(dense, count, n, dense.numel() / (count * n));
    launch<kernel::SolveTriangular>(triangle, {x}, {.a = matrices, .b = x});
    return dense;
  };
  if (order.empty() || shared.empty()) return solve_in(copy_(result, b));
  order.append(with_matrix(shared, rank + 1, rank));
  const Tensor regrouped = permute(expand(b, result.sizes()), order);
  copy_(permute(result, order), solve_in(clone(regrouped, MemoryFormat::Contiguous)));
  return result;
}

// -(x @ y.T), summed over the batch inside the product where `a` is one matrix for all of it.
Tensor matrix_gradient(const Tensor& x, const Tensor& y, IntList a_sizes) {
  if (x.dim() == 2 || count_of(a_sizes.first(a_sizes.size() - 2)) != 1) {
    return matmul(-x, flipped(y));
  }
  const auto as_rows = [](const Tensor& columns) { return flatten(flipped(columns), 0, -2); };
  return reshape(matmul(flipped(as_rows(-x)), as_rows(y)), a_sizes);
}

}  // namespace

Tensor solve_triangle(const Tensor& a, TriangleParams triangle, const Tensor& b) {
  Tensor x = substitute(a, triangle, b);
  if (!wants_grad(a, b)) return x;
  record(kSolveTriangular.node_name, {x}, {a, b}, {a, saved_if(requires_grad(a), x)},
         [triangle](Backward& backward) {
           const Tensor for_b =
               solve_triangle(flipped(backward.saved(0)), {!triangle.upper, triangle.unit_diagonal},
                              backward.grad());
           if (backward.wants(0)) {
             const Tensor full = matrix_gradient(for_b, backward.saved(1), backward.input_sizes(0));
             backward.give(0, triangle_of(full, triangle));
           }
           backward.give(1, for_b);
         });
  return x;
}

Factors factorize(const Tensor& a, Factorization kind, const char* checked_by, bool with_pivots) {
  const IntList batch = batch_of(a);
  const int64_t count = count_of(batch), m = a.size(-2), n = a.size(-1);
  Factors factors;
  factors.matrices = allocate_column_major(batch, m, n, a);
  factors.info = allocate(batch, DType::Int32, a.device());
  const auto flat = [&](const Tensor& dense) { return alias(dense, {count}, {1}, 0); };
  Tensor order, sign;
  if (kind == Factorization::Lu) {
    factors.order = allocate(with_matrix(batch, m, 1), DType::Int64, a.device());
    factors.sign = allocate(batch, a.dtype(), a.device());
    order = alias(factors.order, {count, m}, {m, 1}, 0);
    sign = flat(factors.sign);
  }
  if (with_pivots) {
    factors.pivots = allocate(with_vector(batch, std::min(m, n)), DType::Int32, a.device());
  }
  launch<kernel::Factorize>({kind, checked_by},
                            {.factors = as_columns(factors.matrices, count, m, n),
                             .info = flat(factors.info),
                             .order = order,
                             .sign = sign,
                             .pivots = factors.pivots},
                            {stacked(a)});
  return factors;
}

namespace {

FactorAndInfo lower_cholesky(const Tensor& a, const char* checked_by) {
  const Factors factors = factorize(a, Factorization::Cholesky, checked_by);
  if (wants_grad(a)) {
    record(kCholesky.node_name, {factors.matrices}, {a}, {factors.matrices}, [](Backward& b) {
      // With p the lower triangle of l.T @ grad mirrored, this is l^-T @ (p / 2) @ l^-1.
      const Tensor upper = flipped(b.saved(0));
      const Tensor half = matmul(upper, b.grad()) * 0.5;
      const Tensor mirrored =
          triangle_of(half, {false, false}) + triangle_of(flipped(half), {true, true});
      const Tensor one_side = solve_triangle(upper, {true, false}, mirrored);
      // It is symmetric, and its transpose is row-major, as the matrix most often is.
      b.give(0, flipped(solve_triangle(upper, {true, false}, flipped(one_side))));
    });
  }
  return {factors.matrices, factors.info};
}

// inverse(a) @ b, or inverse(a.T) @ b, from the LU factors of `a`, which every derivative reuses.
Tensor solve_factored(const Tensor& a, const Tensor& lu, const Tensor& order, bool transposed,
                      const Tensor& b) {
  Tensor x;
  if (transposed) {
    const Tensor ul = flipped(lu);
    const Tensor y = substitute(ul, {true, true}, substitute(ul, {false, false}, b));
    x = scatter_(allocate_like(y), -2, expand(order, y.sizes()), y);
  } else {
    const Dims sizes = with_matrix(common_batch(kSolve.name, a, b), b.size(-2), b.size(-1));
    const Tensor reordered = gather(expand(detach(b), sizes), -2, expand(order, sizes));
    x = substitute(lu, {true, false}, substitute(lu, {false, true}, reordered));
  }
  if (!wants_grad(a, b)) return x;
  record(kSolve.node_name, {x}, {a, b}, {a, lu, order, saved_if(requires_grad(a), x)},
         [transposed](Backward& backward) {
           const Tensor for_b = solve_factored(backward.saved(0), backward.saved(1),
                                               backward.saved(2), !transposed, backward.grad());
           if (backward.wants(0)) {
             const Tensor solution = backward.saved(3);
             backward.give(
                 0, matrix_gradient(transposed ? solution : for_b, transposed ? for_b : solution,
                                    backward.input_sizes(0)));
           }
           backward.give(1, for_b);
         });
  return x;
}

// The inverse of the matrices that have these LU factors, with no grad_fn.
Tensor invert_factored(const Tensor& lu, const Tensor& order) {
  const Tensor permutation = order == arange(0, lu.size(-1), 1, {.device = lu.device()});
  return substitute(lu, {true, false}, substitute(lu, {false, true}, to(permutation, lu.dtype())));
}

Tensor with_inverse_gradient(Tensor inverse, const Tensor& a) {
  if (!wants_grad(a)) return inverse;
  record(kInv.node_name, {inverse}, {a}, {inverse}, [](Backward& b) {
    const Tensor turned = flipped(b.saved(0));
    b.give(0, -matmul(turned, matmul(b.grad(), turned)));
  });
  return inverse;
}

// Real matrices with twice the rows: each row's real parts, and then its imaginary parts.
Tensor with_split_rows(const Tensor& z) { return flatten(stack({real(z), imag(z)}, -2), -3, -2); }

// A complex system is a real one of twice the order, with a 2x2 block for each element.
ResultAndInfo solve_complex(const Tensor& a, const Tensor& b, const char* checked_by) {
  const Tensor turned = with_split_rows(complex(-imag(a), real(a)));
  const Tensor blocks = flatten(stack({with_split_rows(a), turned}, -1), -2);
  const Factors lu = factorize(blocks, Factorization::Lu, checked_by);
  const Tensor x = solve_factored(blocks, lu.matrices, lu.order, false, with_split_rows(b));
  const Tensor pairs = unflatten(flipped(x), -1, {a.size(-1), 2});
  return {flipped(complex(select(pairs, -1, 0), select(pairs, -1, 1))),
          floor_divide(lu.info + 1, 2)};
}

// A view of the pivots of fresh LU factors.
Tensor pivots_of(const Tensor& lu) {
  Dims sizes(lu.sizes()), strides(lu.strides());
  sizes.pop_back();
  strides.pop_back();
  strides.back() = lu.size(-1) + 1;
  return alias(lu, sizes, strides, 0);
}

// In float64, since a partial product of pivots may leave the range where the whole does not.
Tensor product_of_pivots(const Tensor& lu, const Tensor& sign) {
  return prod(pivots_of(lu), {-1}, false, DType::Float64) * sign;
}

// The cofactors of matrices that may be singular, with derivatives of every order. The shift is of
// rank r and replaces the zero pivots, so the cofactors of a + t * shift are a polynomial in t of
// degree r. This interpolates it to zero from Chebyshev points, where all is regular.
Tensor interpolated_cofactors(const Tensor& a, const Tensor& lu, const Tensor& order,
                              int64_t zero_pivots) {
  const Tensor size = amax(abs(lu), {-1, -2}, true);
  const Tensor steps = unsqueeze(pivots_of(lu) == 0, -2) * where(size == 0, 1, size);
  const Tensor lower =
      triangle_of(lu, {false, true}) + eye(lu.size(-1), lu.size(-1), {lu.dtype(), lu.device()});
  const Tensor shift = scatter(zeros_like(lu), -2, expand(order, lu.sizes()), lower * steps);
  const int64_t count = zero_pivots / 2 * 2 + 2;  // even, which keeps zero out of the points
  Tensor total;
  for (int64_t j = 0; j < count; ++j) {
    const double angle = std::numbers::pi * (static_cast<double>(j) + 0.5) / count;
    const double weight = ((j + count / 2) % 2 == 0 ? -1 : 1) * std::tan(angle) / count;
    const Tensor regular = add(a, shift, std::cos(angle));
    const Tensor term = for_matrices(det(regular) * weight) * flipped(inv(regular));
    total = j == 0 ? term : total + term;
  }
  return total;
}

// The gradient is det(a) * inverse(a).T. For a singular matrix that is the limit as a zero pivot
// is approached, which serves the first derivative only.
void det_gradient(Backward& b) {
  const Tensor a = b.saved(0), order = b.saved(3);
  Tensor value = b.saved(1), lu = b.saved(2);
  if (is_grad_enabled() && a.numel() > 0 && !a.device().is_meta()) {
    if (const int64_t zeros = item(amax(sum(pivots_of(lu) == 0, {-1}))).to_int(); zeros > 0) {
      return b.give(0, for_matrices(b.grad()) * interpolated_cofactors(a, lu, order, zeros));
    }
  } else if (a.numel() > 0) {
    const double epsilon = epsilon_of(a.dtype());
    lu = clone(lu);
    const Tensor pivots = pivots_of(lu), scale = amax(abs(pivots), {-1}, true);
    copy_(pivots, where(pivots == 0, where(scale == 0, 1, scale) * epsilon, pivots));
    value = product_of_pivots(lu, b.saved(4));
  }
  const Tensor inverse = with_inverse_gradient(invert_factored(lu, order), a);
  b.give(0, for_matrices(b.grad() * value) * flipped(inverse));
}

}  // namespace

FactorAndInfo cholesky_ex(const Tensor& a, bool upper, bool check_errors) {
  if (has_op_mode()) return call_in_mode(kCholesky, cholesky_ex, a, upper, check_errors);
  check_square(kCholesky.name, a);
  FactorAndInfo result =
      lower_cholesky(upper ? flipped(a) : a, check_errors ? kCholesky.name : nullptr);
  if (upper) result.factor = column_major_copy(flipped(result.factor));
  return result;
}

Tensor cholesky(const Tensor& a, bool upper) { return cholesky_ex(a, upper, true).factor; }

Tensor cholesky_solve(const Tensor& b, const Tensor& factor, bool upper) {
  if (has_op_mode()) return call_in_mode({"cholesky_solve"}, cholesky_solve, b, factor, upper);
  check_system("cholesky_solve", factor, b, true);
  const Tensor other = flipped(factor);
  return solve_triangle(upper ? factor : other, {true, false},
                        solve_triangle(upper ? other : factor, {false, false}, b));
}

Tensor cholesky_inverse(const Tensor& factor, bool upper) {
  if (has_op_mode()) return call_in_mode(kCholeskyInverse, cholesky_inverse, factor, upper);
  check_square(kCholeskyInverse.name, factor);
  const int64_t n = factor.size(-1);
  const Tensor lower = upper ? flipped(factor) : factor;
  const Tensor root = substitute(lower, {false, false}, identities({}, n, n, factor));
  Tensor inverse = alias(flipped(matmul(flipped(root), root)));
  if (!wants_grad(factor)) return inverse;
  // That of inverse(l @ l.T), in which the zeros of l count as variables too.
  record(kCholeskyInverse.node_name, {inverse}, {lower}, {lower, inverse}, [](Backward& b) {
    const Tensor result = b.saved(1), l = triangle_of(b.saved(0), {false, false});
    b.give(0, matmul(matmul(result, symmetrized(b.grad()) * -2), matmul(result, l)));
  });
  return inverse;
}

Tensor solve_triangular(const Tensor& a, const Tensor& b, bool upper, bool left,
                        bool unitriangular) {
  if (has_op_mode()) {
    return call_in_mode(kSolveTriangular, solve_triangular, a, b, upper, left, unitriangular);
  }
  check_system(kSolveTriangular.name, a, b, left);
  if (left) return solve_triangle(a, {upper, unitriangular}, b);
  return column_major_copy(
      flipped(solve_triangle(flipped(a), {!upper, unitriangular}, flipped(b))));
}

ResultAndInfo solve_ex(const Tensor& a, const Tensor& b, bool left, bool check_errors) {
  if (has_op_mode()) return call_in_mode(kSolve, solve_ex, a, b, left, check_errors);
  check_square(kSolve.name, real(a));
  const bool has_vectors = b.dim() == 1 || b.sizes() == IntList(a.sizes().first(a.dim() - 1));
  if (has_vectors && !left) {
    fail(kSolve.name, ": left=False expects matrices, but got vectors of shape ", b.sizes());
  }
  const Tensor sides = has_vectors ? unsqueeze(b, -1) : b;
  if (is_complex(a.dtype())) {
    check_alike(kSolve.name, a, b);
    check_system(kSolve.name, real(a), real(sides), left);
    const auto [x, info] =
        solve_complex(left ? a : flipped(a), left ? sides : flipped(sides),
                      check_errors ? "linalg.solve (with two pivots to a complex row)" : nullptr);
    return {has_vectors ? squeeze(x, {-1}) : left ? x : flipped(x), info};
  }
  check_system(kSolve.name, a, sides, left);
  const Factors lu = factorize(a, Factorization::Lu, check_errors ? kSolve.name : nullptr);
  const Tensor x = solve_factored(a, lu.matrices, lu.order, !left, left ? sides : flipped(sides));
  return {has_vectors ? squeeze(x, {-1}) : left ? x : flipped(x), lu.info};
}

Tensor solve(const Tensor& a, const Tensor& b, bool left) {
  return solve_ex(a, b, left, true).result;
}

ResultAndInfo inv_ex(const Tensor& a, bool check_errors) {
  if (has_op_mode()) return call_in_mode(kInv, inv_ex, a, check_errors);
  check_square(kInv.name, real(a));
  if (is_complex(a.dtype())) {
    return solve_complex(a, identities({}, a.size(-1), a.size(-1), a),
                         check_errors ? "linalg.inv (with two pivots to a complex row)" : nullptr);
  }
  const Factors lu = factorize(a, Factorization::Lu, check_errors ? kInv.name : nullptr);
  return {with_inverse_gradient(invert_factored(lu.matrices, lu.order), a), lu.info};
}

Tensor inv(const Tensor& a) { return inv_ex(a, true).result; }

Tensor det(const Tensor& a) {
  if (has_op_mode()) return call_in_mode(kDet, det, a);
  check_square(kDet.name, a);
  const Factors lu = factorize(a, Factorization::Lu, nullptr);
  Tensor result = to(product_of_pivots(lu.matrices, lu.sign), a.dtype());
  if (wants_grad(a)) {
    record(kDet.node_name, {result}, {a}, {a, result, lu.matrices, lu.order, lu.sign},
           &det_gradient);
  }
  return result;
}

SignAndLog slogdet(const Tensor& a) {
  if (has_op_mode()) return call_in_mode(kSlogdet, slogdet, a);
  check_square(kSlogdet.name, a);
  const Factors lu = factorize(a, Factorization::Lu, nullptr);
  const Tensor pivots = pivots_of(lu.matrices);
  SignAndLog result{prod(sign(pivots), {-1}) * lu.sign, sum(log(abs(pivots)), {-1})};
  if (!wants_grad(a)) return result;
  record(kSlogdet.node_name, {result.sign, result.logabsdet}, {a}, {a, lu.matrices, lu.order},
         [](Backward& b) {
           if (!b.grad(1).defined()) return;
           const Tensor inverse =
               with_inverse_gradient(invert_factored(b.saved(1), b.saved(2)), b.saved(0));
           b.give(0, for_matrices(b.grad(1)) * flipped(inverse));
         });
  return result;
}

Tensor logdet(const Tensor& a) {
  const SignAndLog parts = slogdet(a);
  return where(parts.sign < 0, std::numeric_limits<double>::quiet_NaN(), parts.logabsdet);
}

}  // namespace steppe::linalg

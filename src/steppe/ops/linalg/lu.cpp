// The factors of LU and LDL, in the forms that LAPACK gives them.

#include <algorithm>

#include "steppe/dispatch/allocate.h"
#include "steppe/dispatch/launch.h"
#include "steppe/dispatch/op.h"
#include "steppe/graph/graph.h"
#include "steppe/ops/detail/prelude.h"
#include "steppe/ops/elementwise/elementwise.h"
#include "steppe/ops/index/index.h"
#include "steppe/ops/linalg/factorizations.h"
#include "steppe/ops/linalg/matmul.h"
#include "steppe/ops/linalg/matrices.h"
#include "steppe/ops/shape/copy.h"
#include "steppe/ops/shape/factory.h"
#include "steppe/ops/shape/join.h"
#include "steppe/ops/shape/view.h"

namespace steppe::linalg {
namespace {

constexpr Op kLuFactor{"linalg.lu_factor", "LinalgLuFactorExBackward0"};
constexpr Op kLdlFactor{"linalg.ldl_factor"};
constexpr Op kLdlSolve{"linalg.ldl_solve"};

// The column of indices with a[order] = l @ u.
Tensor order_of(const char* op, const Tensor& pivots, int64_t rows) {
  const IntList batch = pivots.sizes().first(pivots.dim() - 1);
  const int64_t count = count_of(batch);
  const Tensor order = allocate({count, rows}, DType::Int64, pivots.device());
  launch<kernel::PivotOrder>({op}, {order}, {reshape(pivots, {count, pivots.size(-1)})});
  return view(order, with_matrix(batch, rows, 1));
}

Tensor with_rows_restored(const Tensor& x, const Tensor& order) {
  return scatter(zeros_like(x), -2, expand(order, x.sizes()), x);
}

// The leading square is a factorisation of its own. The rest of a wide u or a tall l is a
// triangular solve with that square's factors.
void lu_gradient(Backward& b) {
  const Tensor lu = b.saved(0);
  const int64_t m = lu.size(-2), n = lu.size(-1), k = std::min(m, n);
  const auto square_of = [k](const Tensor& x) { return narrow(narrow(x, -2, 0, k), -1, 0, k); };
  const Tensor square = square_of(lu);
  const auto over_l = [&](const Tensor& x) {
    return solve_triangle(flipped(square), {true, true}, x);
  };
  const auto over_u = [&](const Tensor& x) {
    return flipped(solve_triangle(square, {true, false}, flipped(x)));
  };
  Tensor for_l = square_of(b.grad()), for_u = for_l, rest;
  if (n > k) {
    rest = over_l(narrow(b.grad(), -1, k, n - k));
    for_l = for_l - matmul(rest, flipped(narrow(lu, -1, k, n - k)));
  } else if (m > k) {
    rest = over_u(narrow(b.grad(), -2, k, m - k));
    for_u = for_u - matmul(flipped(narrow(lu, -2, k, m - k)), rest);
  }
  const Tensor l = triangle_of(square, {false, true}) + identities({}, k, k, lu);
  const Tensor u = triangle_of(square, {true, false});
  const Tensor full = over_l(over_u(triangle_of(matmul(flipped(l), for_l), {false, true}) +
                                    triangle_of(matmul(for_u, flipped(u)), {true, false})));
  b.give(0, with_rows_restored(m == n ? full : cat({full, rest}, n > k ? -1 : -2), b.saved(1)));
}

}  // namespace

PivotedFactors lu_factor_ex(const Tensor& a, bool check_errors) {
  if (has_op_mode()) return call_in_mode(kLuFactor, lu_factor_ex, a, check_errors);
  check_matrices(kLuFactor.name, a);
  const Factors lu = factorize(a, Factorization::Lu, check_errors ? kLuFactor.name : nullptr, true);
  if (wants_grad(a)) {
    record(kLuFactor.node_name, {lu.matrices}, {a}, {lu.matrices, lu.order}, &lu_gradient);
  }
  return {lu.matrices, lu.pivots, lu.info};
}

Tensor lu_solve(const Tensor& factors, const Tensor& pivots, const Tensor& b, bool left,
                bool adjoint) {
  constexpr const char* kOp = "linalg.lu_solve";
  check_system(kOp, factors, b, left);
  check_pivots(kOp, factors, pivots);
  const Tensor order = order_of(kOp, pivots, factors.size(-1)), sides = left ? b : flipped(b);
  Tensor x;
  if (left == adjoint) {
    const Tensor ul = flipped(factors);
    const Tensor y = solve_triangle(ul, {true, true}, solve_triangle(ul, {false, false}, sides));
    x = column_major_copy(with_rows_restored(y, order));
  } else {
    const Dims sizes = with_matrix(common_batch(kOp, factors, b), sides.size(-2), sides.size(-1));
    const Tensor reordered = gather(expand(sides, sizes), -2, expand(order, sizes));
    x = solve_triangle(factors, {true, false}, solve_triangle(factors, {false, true}, reordered));
  }
  return left ? x : flipped(x);
}

Plu lu_unpack(const Tensor& factors, const Tensor& pivots, bool unpack_data, bool unpack_pivots) {
  constexpr const char* kOp = "lu_unpack";
  check_matrices(kOp, factors);
  const int64_t m = factors.size(-2), k = std::min(m, factors.size(-1));
  const auto nothing = [&] { return allocate({0}, factors.dtype(), factors.device()); };
  Plu result{nothing(), nothing(), nothing()};
  if (unpack_pivots) {
    check_pivots(kOp, factors, pivots);
    const Tensor rows = unsqueeze(arange(0, m, 1, {.device = factors.device()}), -1);
    result.p = to(rows == flipped(order_of(kOp, pivots, m)), factors.dtype());
  }
  if (unpack_data) {
    result.l =
        triangle_of(narrow(factors, -1, 0, k), {false, true}) + identities({}, m, k, factors);
    result.u = triangle_of(narrow(factors, -2, 0, k), {true, false});
  }
  return result;
}

Plu lu(const Tensor& a) {
  const PivotedFactors packed = lu_factor_ex(a);
  return lu_unpack(packed.factors, packed.pivots);
}

PivotedFactors ldl_factor_ex(const Tensor& a, bool check_errors) {
  if (has_op_mode()) return call_in_mode(kLdlFactor, ldl_factor_ex, a, check_errors);
  check_square(kLdlFactor.name, a);
  const IntList batch = batch_of(a);
  const int64_t n = a.size(-1);
  PivotedFactors result{allocate_column_major(batch, n, n, a),
                        allocate(with_vector(batch, n), DType::Int32, a.device()),
                        allocate(batch, DType::Int32, a.device())};
  if (a.numel() == 0) {
    zero_(result.info);
  } else {
    launch<kernel::LdlFactor>({check_errors ? kLdlFactor.name : nullptr},
                              {result.factors, result.pivots, result.info}, {stacked(a)});
  }
  refuse_gradient(kLdlFactor.name, {result.factors}, {a});
  return result;
}

Tensor ldl_solve(const Tensor& factors, const Tensor& pivots, const Tensor& b) {
  if (has_op_mode()) return call_in_mode(kLdlSolve, ldl_solve, factors, pivots, b);
  check_system(kLdlSolve.name, factors, b, true);
  check_pivots(kLdlSolve.name, factors, pivots);
  const Dims batch = common_batch(kLdlSolve.name, factors, b);
  Tensor x = allocate_column_major(batch, b.size(-2), b.size(-1), b);
  if (x.numel() > 0) {
    launch<kernel::LdlSolve>(
        {x}, {stacked(factors, batch), stacked(unsqueeze(pivots, -1), batch), stacked(b, batch)});
  }
  refuse_gradient(kLdlSolve.name, {x}, {factors, b});
  return x;
}

}  // namespace steppe::linalg

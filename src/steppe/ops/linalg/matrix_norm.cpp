// Norms of matrices, and condition numbers.

#include <cmath>
#include <limits>

#include "steppe/dispatch/op.h"
#include "steppe/ops/detail/prelude.h"
#include "steppe/ops/elementwise/elementwise.h"
#include "steppe/ops/linalg/factorizations.h"
#include "steppe/ops/linalg/linalg.h"
#include "steppe/ops/linalg/matrices.h"
#include "steppe/ops/reduce/reduce.h"
#include "steppe/ops/shape/copy.h"
#include "steppe/ops/shape/factory.h"
#include "steppe/ops/shape/view.h"

namespace steppe::linalg {
namespace {

constexpr const char* kMatrixNorm = "linalg.matrix_norm";
constexpr Op kCond{"linalg.cond"};

bool is_matrix_order(double order) {
  return std::abs(order) == 1 || std::abs(order) == 2 || std::isinf(order);
}

void check_norm_dims(const Tensor& a, IntList dims) {
  if (a.dim() < 2 || dims.size() != 2) {
    fail(kMatrixNorm, ": expected two dimensions, but got ", dims, " of shape ", a.sizes());
  }
  dim_mask(kMatrixNorm, dims, a.dim());
}

// The singular values of the matrices in `dims`, which lie along the second of those.
Tensor singular_values_in(const Tensor& a, IntList dims, std::optional<DType> dtype) {
  check_matrices(kMatrixNorm, a);
  if (dtype && promote_types(a.dtype(), *dtype) != *dtype) {
    fail(kMatrixNorm, ": expected a dtype at least as wide as ", a.dtype(), ", but got ", *dtype);
  }
  const Tensor s = svdvals(movedim(to(a, dtype.value_or(a.dtype())), dims, {-2, -1}));
  return movedim(unsqueeze(s, -2), {-2, -1}, dims);
}

template <class Norm>
Tensor cond_by_inverse(const Tensor& a, const Norm& norm_of) {
  check_square(kCond.name, a);
  if (a.numel() == 0) return zeros(batch_of(a), {a.dtype(), a.device()});
  const auto [inverse, info] = inv_ex(a);
  const Tensor is_singular = info != 0;
  const Tensor product = norm_of(a) * norm_of(where(for_matrices(is_singular), 0, inverse));
  return where(is_singular, std::numeric_limits<double>::infinity(), product);
}

}  // namespace

Tensor matrix_norm(const Tensor& a, std::optional<double> order, IntList dims, bool keepdim,
                   std::optional<DType> dtype) {
  check_norm_dims(a, dims);
  if (!order) return norm(a, 2, dims, keepdim, dtype);
  const double size = std::abs(*order);
  if (!is_matrix_order(*order)) fail(kMatrixNorm, ": there is no order ", *order);
  const Tensor parts = size == 2 ? singular_values_in(a, dims, dtype)
                                 : norm(a, 1, {dims[size == 1 ? 0 : 1]}, true, dtype);
  if (*order > 0 && parts.numel() == 0) return sum(parts, dims, keepdim);
  return (*order > 0 ? amax : amin)(parts, dims, keepdim);
}

Tensor nuclear_norm(const Tensor& a, IntList dims, bool keepdim, std::optional<DType> dtype) {
  check_norm_dims(a, dims);
  return sum(singular_values_in(a, dims, dtype), dims, keepdim);
}

Tensor cond(const Tensor& a, std::optional<double> order) {
  if (has_op_mode()) return call_in_mode(kCond, cond, a, order);
  if (order && !is_matrix_order(*order)) {
    fail<ErrorKind::Value>(kCond.name, ": there is no order ", *order);
  }
  if (!order || std::abs(*order) != 2) {
    return cond_by_inverse(a, [&](const Tensor& x) { return matrix_norm(x, order); });
  }
  check_matrices(kCond.name, a);
  if (a.numel() == 0) return zeros(batch_of(a), {a.dtype(), a.device()});
  const Tensor s = svdvals(a), largest = select(s, -1, 0), smallest = select(s, -1, -1);
  return *order > 0 ? largest / smallest : smallest / largest;
}

Tensor nuclear_cond(const Tensor& a) {
  if (has_op_mode()) return call_in_mode(kCond, nuclear_cond, a);
  return cond_by_inverse(a, [](const Tensor& x) { return nuclear_norm(x); });
}

}  // namespace steppe::linalg

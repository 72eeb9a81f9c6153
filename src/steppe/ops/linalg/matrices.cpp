#include "steppe/ops/linalg/matrices.h"

#include <algorithm>
#include <limits>

#include "steppe/dispatch/allocate.h"
#include "steppe/graph/graph.h"
#include "steppe/ops/detail/cpu_only.h"
#include "steppe/ops/detail/prelude.h"
#include "steppe/ops/elementwise/elementwise.h"
#include "steppe/ops/shape/copy.h"
#include "steppe/ops/shape/factory.h"
#include "steppe/ops/shape/view.h"

namespace steppe::linalg {

Tensor flipped(const Tensor& matrices) { return transpose(matrices, -1, -2); }
Tensor symmetrized(const Tensor& matrices) { return (matrices + flipped(matrices)) * 0.5; }
Tensor for_matrices(const Tensor& numbers) { return unsqueeze(unsqueeze(numbers, -1), -1); }

IntList batch_of(const Tensor& matrices) { return matrices.sizes().first(matrices.dim() - 2); }
int64_t count_of(IntList batch) { return checked_numel("linalg", batch); }

Dims with_vector(IntList batch, int64_t length) {
  Dims sizes(batch);
  sizes.push_back(length);
  return sizes;
}

Dims with_matrix(IntList batch, int64_t rows, int64_t columns) {
  Dims sizes(batch);
  sizes.append(IntList{rows, columns});
  return sizes;
}

Dims common_batch(const char* op, const Tensor& a, const Tensor& b) {
  Dims batch(batch_of(a));
  broadcast_into(op, batch, batch_of(b));
  return batch;
}

double epsilon_of(DType dtype) {
  return dtype == DType::Float64 ? std::numeric_limits<double>::epsilon()
                                 : std::numeric_limits<float>::epsilon();
}

void check_matrices(const char* op, const Tensor& a) {
  if (a.dim() < 2) fail(op, ": expected matrices, but got shape ", a.sizes());
  if (a.dtype() != DType::Float32 && a.dtype() != DType::Float64) {
    fail<ErrorKind::NotImplemented>(op, ": expected float32 or float64, but got ", a.dtype());
  }
  check_on_cpu(op, a, "factorisations");
}

void check_square(const char* op, const Tensor& a) {
  if (a.dim() < 2 || a.size(-1) != a.size(-2)) {
    fail(op, ": expected square matrices, but got shape ", a.sizes());
  }
  check_matrices(op, a);
}

void check_alike(const char* op, const Tensor& a, const Tensor& b) {
  if (a.dtype() != b.dtype() || a.device() != b.device()) {
    fail(op, ": expected operands of one dtype and device, but got ", a.dtype(), " on ", a.device(),
         " and ", b.dtype(), " on ", b.device());
  }
}

void check_system(const char* op, const Tensor& a, const Tensor& b, bool left) {
  check_square(op, a);
  if (b.dim() < 2 || b.size(left ? -2 : -1) != a.size(-1)) {
    fail(op, ": a matrix of shape ", a.sizes(), " expects right-hand sides of ", a.size(-1),
         left ? " rows" : " columns", ", but got shape ", b.sizes());
  }
  check_alike(op, a, b);
  common_batch(op, a, b);
}

void check_pivots(const char* op, const Tensor& factors, const Tensor& pivots) {
  const Dims sizes = with_vector(batch_of(factors), std::min(factors.size(-2), factors.size(-1)));
  if (pivots.dtype() != DType::Int32 || pivots.sizes() != IntList(sizes)) {
    fail(op, ": expected int32 pivots of shape ", IntList(sizes), ", but got ", pivots.dtype(),
         " of shape ", pivots.sizes());
  }
}

Tensor allocate_column_major(IntList batch, int64_t rows, int64_t columns, const Tensor& like) {
  Dims strides = contiguous_strides(with_matrix(batch, columns, rows));
  std::swap(strides[batch.size()], strides[batch.size() + 1]);
  return allocate(with_matrix(batch, rows, columns), strides, like.dtype(), like.device());
}

Tensor column_major_copy(const Tensor& x) {
  return copy_(allocate_column_major(batch_of(x), x.size(-2), x.size(-1), x), x);
}

Tensor identities(IntList batch, int64_t rows, int64_t columns, const Tensor& like) {
  return expand(eye(rows, columns, {like.dtype(), like.device()}),
                with_matrix(batch, rows, columns));
}

Tensor stacked(const Tensor& matrices) {
  return reshape(alias(matrices),
                 {count_of(batch_of(matrices)), matrices.size(-2), matrices.size(-1)});
}

Tensor stacked(const Tensor& matrices, IntList batch) {
  return stacked(expand(alias(matrices), with_matrix(batch, matrices.size(-2), matrices.size(-1))));
}

Tensor triangle_of(const Tensor& x, TriangleParams triangle) {
  const TensorOptions options{.device = x.device()};
  const Tensor column = arange(0, x.size(-1), 1, options),
               row = unsqueeze(arange(0, x.size(-2), 1, options), 1);
  const Tensor &low = triangle.upper ? row : column, &high = triangle.upper ? column : row;
  return where(triangle.unit_diagonal ? low < high : low <= high, x, 0);
}

Tensor sum_defined(const Tensor& a, const Tensor& b) {
  return !a.defined() ? b : !b.defined() ? a : a + b;
}

void refuse_gradient(const char* op, TensorRefs outputs, TensorRefs inputs) {
  const auto is_wanted = [](const Tensor& input) { return wants_grad(input); };
  if (std::none_of(inputs.begin(), inputs.end(), is_wanted)) return;
  record("NotImplemented", outputs, inputs, {},
         [op](Backward&) { fail<ErrorKind::NotImplemented>(op, " has no gradient"); });
}

}  // namespace steppe::linalg

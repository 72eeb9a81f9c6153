#include "steppe/ops/linalg/functions.h"

#include <limits>

#include "steppe/dispatch/allocate.h"
#include "steppe/dispatch/launch.h"
#include "steppe/dispatch/op.h"
#include "steppe/graph/graph.h"
#include "steppe/ops/detail/prelude.h"
#include "steppe/ops/elementwise/complex.h"
#include "steppe/ops/elementwise/elementwise.h"
#include "steppe/ops/linalg/linalg.h"
#include "steppe/ops/linalg/matmul.h"
#include "steppe/ops/linalg/matrices.h"
#include "steppe/ops/reduce/reduce.h"
#include "steppe/ops/reduce/scan.h"
#include "steppe/ops/shape/copy.h"
#include "steppe/ops/shape/factory.h"
#include "steppe/ops/shape/join.h"
#include "steppe/ops/shape/view.h"

namespace steppe::linalg {
namespace {

constexpr Op kMatrixExp{"linalg.matrix_exp", "LinalgMatrixExpBackward0"};
constexpr Op kMultiDot{"linalg.multi_dot"};
constexpr Op kVecdot{"linalg.vecdot"};

// The gradient is the corner of exp([[a.T, grad], [0, a.T]]). That is linear in `grad`, which is
// scaled so that its size adds no squarings.
void matrix_exp_gradient(Backward& b) {
  const Tensor a = flipped(b.saved(0));
  const int64_t n = a.size(-1);
  if (a.numel() == 0) return b.give(0, b.grad());
  const Tensor size = amax(sum(abs(detach(b.grad())), {-1}, true), {-2}, true);
  const Tensor scale = where(size > 0, size, 1);
  const Tensor block = cat({cat({a, b.grad() / scale}, -1), cat({zeros_like(a), a}, -1)}, -2);
  b.give(0, narrow(narrow(matrix_exp(block), -2, 0, n), -1, n, n) * scale);
}

// Finds the cheapest place to split each run of the chain, by dynamic programming.
class ProductChain {
 public:
  explicit ProductChain(const std::vector<Tensor>& matrices)
      : matrices_(matrices), count_(matrices.size()), splits_(count_ * count_) {
    std::vector<double> costs(count_ * count_);
    for (size_t length = 1; length < count_; ++length) {
      for (size_t first = 0, last = length; last < count_; ++first, ++last) {
        double& best = costs[at(first, last)] = std::numeric_limits<double>::infinity();
        for (size_t split = first; split < last; ++split) {
          const double cost = costs[at(first, split)] + costs[at(split + 1, last)] +
                              static_cast<double>(matrices[first].size(0)) *
                                  matrices[split].size(1) * matrices[last].size(1);
          if (cost >= best) continue;
          best = cost;
          splits_[at(first, last)] = split;
        }
      }
    }
  }

  Tensor product(size_t first, size_t last) const {
    if (first == last) return matrices_[first];
    const size_t split = splits_[at(first, last)];
    return mm(product(first, split), product(split + 1, last));
  }

 private:
  size_t at(size_t first, size_t last) const { return first * count_ + last; }

  const std::vector<Tensor>& matrices_;
  size_t count_;
  std::vector<size_t> splits_;
};

IntList sizes_after(const Tensor& x, int64_t count) {
  return {x.sizes().data() + count, static_cast<size_t>(x.dim() - count)};
}

}  // namespace

Tensor matrix_exp(const Tensor& a) {
  if (has_op_mode()) return call_in_mode(kMatrixExp, matrix_exp, a);
  if (a.dtype() == DType::Float16 || a.dtype() == DType::BFloat16) {
    return to(matrix_exp(to(a, DType::Float32)), a.dtype());
  }
  check_square(kMatrixExp.name, a);
  Tensor result = allocate(a.sizes(), a.dtype(), a.device());
  if (a.numel() > 0) launch<kernel::MatrixExp>({result}, {stacked(a)});
  if (wants_grad(a)) record(kMatrixExp.node_name, {result}, {a}, {a}, &matrix_exp_gradient);
  return result;
}

Tensor matrix_power(const Tensor& a, int64_t n) {
  if (a.dim() < 2 || a.size(-1) != a.size(-2)) {
    fail("linalg.matrix_power: expected square matrices, but got shape ", a.sizes());
  }
  if (n == 1) return clone(a, MemoryFormat::Contiguous);
  if (n == 0) {
    // Writing over a copy keeps the result in the graph, with a gradient of zero.
    return copy_(clone(a, MemoryFormat::Contiguous), identities({}, a.size(-1), a.size(-1), a));
  }
  Tensor factor = n < 0 ? inv(a) : a, result;
  for (auto bits = n < 0 ? -static_cast<std::uint64_t>(n) : n;; factor = matmul(factor, factor)) {
    if (bits % 2 == 1) result = result.defined() ? matmul(result, factor) : factor;
    bits /= 2;
    if (bits == 0) return result;
  }
}

Tensor multi_dot(const std::vector<Tensor>& tensors) {
  if (has_op_mode()) return call_in_mode(kMultiDot, multi_dot, tensors);
  constexpr const char* kOp = kMultiDot.name;
  if (tensors.size() < 2) fail(kOp, ": expected 2 or more tensors, but got ", tensors.size());
  std::vector<Tensor> matrices = tensors;
  const bool from_vector = tensors.front().dim() == 1, to_vector = tensors.back().dim() == 1;
  if (from_vector) matrices.front() = unsqueeze(matrices.front(), 0);
  if (to_vector) matrices.back() = unsqueeze(matrices.back(), 1);
  for (size_t i = 0; i < matrices.size(); ++i) {
    if (matrices[i].dim() != 2) {
      fail(kOp, ": expected tensor ", i, " to be a matrix, but got shape ", tensors[i].sizes());
    }
    if (i == 0) continue;
    check_alike(kOp, matrices[0], matrices[i]);
    if (matrices[i - 1].size(1) != matrices[i].size(0)) {
      fail(kOp, ": tensors ", i - 1, " and ", i, " of shapes ", tensors[i - 1].sizes(), " and ",
           tensors[i].sizes(), " cannot be multiplied");
    }
  }
  Tensor result = ProductChain(matrices).product(0, matrices.size() - 1);
  if (to_vector) result = squeeze(result, {1});
  return from_vector ? squeeze(result, {0}) : result;
}

Tensor vecdot(const Tensor& x, const Tensor& y, int64_t dim) {
  if (has_op_mode()) return call_in_mode(kVecdot, vecdot, x, y, dim);
  check_alike(kVecdot.name, x, y);
  if (!is_differentiable(x.dtype())) {
    fail(kVecdot.name, ": expected floats or complex numbers, but got ", x.dtype());
  }
  if (x.dim() == 1 && x.sizes() == y.sizes() && (dim == 0 || dim == -1)) return vdot(x, y);
  return sum(conj(x) * y, {dim});
}

Tensor vander(const Tensor& x, std::optional<int64_t> columns) {
  if (x.dtype() == DType::Bool) fail("linalg.vander: expected numbers, but got bool");
  const Tensor bases = x.dim() == 0 ? unsqueeze(x, 0) : x;
  const int64_t count = columns.value_or(bases.size(-1));
  if (count < 0) fail("linalg.vander: expected N of 0 or more, but got ", count);
  const Tensor is_first = arange(0, count, 1, {.device = x.device()}) == 0;
  return cumprod(where(is_first, 1, unsqueeze(bases, -1)), -1);
}

Tensor tensorinv(const Tensor& a, int64_t ind) {
  if (ind <= 0 || ind > a.dim() ||
      count_of(a.sizes().first(ind)) != count_of(sizes_after(a, ind))) {
    fail("linalg.tensorinv: expected a positive ind that splits shape ", a.sizes(),
         " into two parts of equal size, but got ", ind);
  }
  Dims sizes(sizes_after(a, ind));
  const int64_t n = count_of(sizes);
  sizes.append(a.sizes().first(ind));
  return reshape(inv(reshape(a, {n, n})), sizes);
}

Tensor tensorsolve(const Tensor& a, const Tensor& b, IntList dims) {
  Dims last;
  for (int64_t d = -std::ssize(dims); d < 0; ++d) last.push_back(d);
  const Tensor moved = dims.empty() ? a : movedim(a, dims, last);
  const int64_t n = b.numel();
  if (b.dim() > a.dim() || count_of(sizes_after(moved, b.dim())) != n ||
      count_of(moved.sizes().first(b.dim())) != n) {
    fail("linalg.tensorsolve: shapes ", moved.sizes(), " and ", b.sizes(),
         " do not make a square system");
  }
  return reshape(solve(reshape(moved, {n, n}), reshape(b, {n})), sizes_after(moved, b.dim()));
}

}  // namespace steppe::linalg

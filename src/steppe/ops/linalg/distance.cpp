// Distances and the cross product.

#include "steppe/ops/linalg/distance.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <utility>

#include "steppe/dispatch/allocate.h"
#include "steppe/dispatch/op.h"
#include "steppe/graph/graph.h"
#include "steppe/ops/detail/pointwise.h"
#include "steppe/ops/detail/prelude.h"
#include "steppe/ops/elementwise/elementwise.h"
#include "steppe/ops/linalg/linalg.h"
#include "steppe/ops/linalg/matmul.h"
#include "steppe/ops/reduce/reduce.h"
#include "steppe/ops/reduce/sort.h"
#include "steppe/ops/shape/copy.h"
#include "steppe/ops/shape/factory.h"
#include "steppe/ops/shape/join.h"
#include "steppe/ops/shape/view.h"

namespace steppe {
namespace {

constexpr Op kCdist{"cdist", "EuclideanDistBackward0"};

// The points in float64, seen from the middle of y, since a product's error grows with their norms.
// The middle is the median of a few rows, which no outlier drags away.
std::pair<Tensor, Tensor> centred(const Tensor& x, const Tensor& y) {
  constexpr int64_t kSampledRows = 5;
  const Tensor wide_x = to(x, DType::Float64), wide_y = to(y, DType::Float64);
  if (y.numel() == 0) return {wide_x, wide_y};
  const int64_t step = (y.size(-2) + kSampledRows - 1) / kSampledRows;
  const Tensor sample = slice(detach(wide_y), -2, 0, y.size(-2), step);
  const Tensor middle = nan_to_num(median(sample, -2, true).values, 0, 0, 0);
  return {wide_x - middle, wide_y - middle};
}

// |x - y|^2 = [-2x, |x|^2, 1] . [y, 1, |y|^2], for as many rows at a time as stay in the cache.
Tensor product_values(const Tensor& x1, const Tensor& x2, int64_t batch) {
  constexpr int64_t kElements = 1 << 16, kLeastRows = 128;
  const NoGrad no_grad;
  const auto [x, y] = centred(x1, x2);
  // The squared norms lose their rounding error, so that equal points come out at or below zero.
  const double kept = 1 - 0x1p-52 * (4 + std::sqrt(static_cast<double>(x.size(-1))));
  const Tensor xx = sum(square(x), {-1}, true) * kept, yy = sum(square(y), {-1}, true) * kept;
  const Tensor rows = cat({x * -2, xx, ones_like(xx)}, -1);
  const Tensor columns = transpose(cat({y, ones_like(yy), yy}, -1), -1, -2);
  Dims sizes(x.sizes().first(x.dim() - 2));
  broadcast_into("cdist", sizes, y.sizes().first(y.dim() - 2));
  sizes.append(IntList{x.size(-2), y.size(-2)});
  Tensor result = allocate(sizes, x1.dtype(), x1.device());
  const int64_t cached = std::max(kElements / std::max<int64_t>(batch * y.size(-2), 1), kLeastRows);
  const int64_t step = result.device().is_cpu() ? cached : std::max(x.size(-2), cached);
  for (int64_t first = 0; first < x.size(-2); first += step) {
    const Tensor squares = matmul(slice(rows, -2, first, first + step), columns);
    copy_(slice(result, -2, first, first + step), sqrt_(relu_(squares)));
  }
  return result;
}

Tensor distances_by_product(const Tensor& x1, const Tensor& x2, int64_t batch) {
  Tensor result = product_values(x1, x2, batch);
  if (!wants_grad(x1, x2)) return result;
  record(kCdist.node_name, {result}, {x1, x2}, {x1, x2, result}, [](Backward& b) {
    const auto [x, y] = centred(b.saved(0), b.saved(1));
    // The distance has a corner at zero, where its gradient is zero.
    const Tensor distance = to(b.saved(2), compute_type(b.grad().dtype()));
    const Tensor shares = b.grad() / where(distance == 0, kInfinity, distance);
    const Tensor wide = to(shares, DType::Float64);
    const auto pull = [](const Tensor& weights, const Tensor& points, const Tensor& others) {
      return points * sum(weights, {-1}, true) - matmul(weights, others);
    };
    if (b.wants(0)) b.give(0, pull(wide, x, y));
    if (b.wants(1)) b.give(1, pull(transpose(wide, -1, -2), y, x));
  });
  return result;
}

// A few rows of x at a time, so that their differences stay in the cache.
Tensor distances_by_differences(const Tensor& x, const Tensor& y, double p, int64_t batch) {
  constexpr int64_t kElements = 1 << 18;
  const int64_t for_each_row = std::max<int64_t>(batch * y.size(-2) * y.size(-1), 1);
  // Vectors run along the longer of y's two dimensions.
  const bool across_points = y.size(-2) > y.size(-1);
  const Tensor others = unsqueeze(across_points ? contiguous(transpose(y, -1, -2)) : y, -3);
  std::vector<Tensor> parts = split(x, std::max<int64_t>(kElements / for_each_row, 1), -2);
  for (Tensor& part : parts) {
    const Tensor differences = unsqueeze(part, across_points ? -1 : -2) - others;
    part = norm(differences, x.size(-1) == 0 ? 1 : p, {across_points ? -2 : -1});
  }
  return parts.size() == 1 ? parts[0] : cat(parts, -2);
}

}  // namespace

Tensor cdist(const Tensor& x1, const Tensor& x2, double p, DistanceMode mode) {
  if (has_op_mode()) return call_in_mode(kCdist, cdist, x1, x2, p, mode);
  if (x1.dim() < 2 || x2.dim() < 2 || x1.size(-1) != x2.size(-1)) {
    fail("cdist: expected matrices with equally many columns, but got shapes ", x1.sizes(), " and ",
         x2.sizes());
  }
  if (!is_floating(x1.dtype()) || x1.dtype() != x2.dtype()) {
    fail("cdist: expected one floating dtype, but got ", x1.dtype(), " and ", x2.dtype());
  }
  if (!(p >= 0)) fail("cdist: expected p of 0 or more, but got ", p);
  Dims batch(x1.sizes().first(x1.dim() - 2));
  broadcast_into("cdist", batch, x2.sizes().first(x2.dim() - 2));
  constexpr int64_t kFewRows = 25;  // PyTorch's threshold, since the two ways round differently
  const bool is_large = std::max(x1.size(-2), x2.size(-2)) > kFewRows;
  if (p == 2 &&
      (mode == DistanceMode::Product || (mode == DistanceMode::ProductIfLarge && is_large))) {
    return distances_by_product(x1, x2, checked_numel("cdist", batch));
  }
  return contiguous(distances_by_differences(x1, x2, p, checked_numel("cdist", batch)));
}

Tensor linalg::cross(const Tensor& input, const Tensor& other, int64_t dim) {
  if (input.dim() != other.dim() || input.size(dim) != 3 || other.size(dim) != 3) {
    fail("linalg.cross: expected operands of one rank with 3 elements along dimension ", dim,
         ", but got shapes ", input.sizes(), " and ", other.sizes());
  }
  if (input.dtype() != other.dtype() || input.dtype() == DType::Bool) {
    fail("linalg.cross: expected one numeric dtype, but got ", input.dtype(), " and ",
         other.dtype());
  }
  const std::vector<Tensor> a = unbind(input, dim), b = unbind(other, dim);
  const auto area = [&](int i, int j) { return a[i] * b[j] - a[j] * b[i]; };
  return contiguous(stack({area(1, 2), area(2, 0), area(0, 1)}, dim));
}

}  // namespace steppe

#include "steppe/ops/nn/similarity.h"

#include <algorithm>
#include <vector>

#include "steppe/dispatch/op.h"
#include "steppe/ops/detail/prelude.h"
#include "steppe/ops/index/index.h"
#include "steppe/ops/linalg/distance.h"
#include "steppe/ops/linalg/matmul.h"
#include "steppe/ops/reduce/reduce.h"
#include "steppe/ops/shape/copy.h"
#include "steppe/ops/shape/factory.h"
#include "steppe/ops/shape/join.h"
#include "steppe/ops/shape/view.h"

namespace steppe {

Tensor normalize(const Tensor& input, double p, IntList dims, double eps) {
  // In float16 the norm may overflow, and `eps` is zero.
  const Tensor x = is_half(input.dtype()) ? to(input, DType::Float32) : input;
  return to(x / clamp(norm(x, p, dims, true), eps), input.dtype());
}

Tensor cosine_similarity(const Tensor& x1, const Tensor& x2, std::int64_t dim, double eps) {
  if (has_op_mode()) {
    return call_in_mode({"cosine_similarity"}, cosine_similarity, x1, x2, dim, eps);
  }
  const char* op = "cosine_similarity";
  const DType dtype = result_type(x1, x2);
  if (!is_floating(dtype)) fail(op, ": expected floating inputs, but got ", dtype);
  if (!(eps >= 0)) fail(op, ": expected eps of 0 or more, but got ", eps);
  Dims sizes(x1.sizes());
  broadcast_into(op, sizes, x2.sizes());
  const auto rank = static_cast<std::int64_t>(sizes.size());
  const int along = wrap_dim(op, dim, rank);
  // Only `dim` is expanded, so a vector that many others meet is normalized once.
  const auto direction = [&](const Tensor& x) {
    Dims own(rank - x.dim(), 1);
    own.append(x.sizes());
    if (rank > 0) own[along] = sizes[along];
    return normalize(expand(to(x, compute_type(dtype)), own), 2, {along}, eps);
  };
  return to(sum(direction(x1) * direction(x2), {along}), dtype);
}

Tensor pairwise_distance(const Tensor& x1, const Tensor& x2, double p, double eps, bool keepdim) {
  return norm(x1 - x2 + eps, p, {-1}, keepdim);
}

Tensor pdist(const Tensor& input, double p) {
  if (has_op_mode()) return call_in_mode({"pdist"}, pdist, input, p);
  if (input.dim() != 2 || !is_floating(input.dtype()) || !(p >= 0)) {
    fail("pdist: expected a floating matrix and p of 0 or more, but got shape ", input.sizes(),
         " in ", input.dtype(), " and ", p);
  }
  // A band of rows meets only itself and the later rows, so about half of all pairs are computed.
  const int64_t count = input.size(0);
  // A product's error would show in float64.
  const auto mode =
      input.dtype() == DType::Float64 ? DistanceMode::Differences : DistanceMode::ProductIfLarge;
  // A product wants tall bands. Differences gain more from wasting few pairs.
  constexpr int64_t kMostRows = 128, kLeastRows = 8, kElements = 1 << 17;
  const int64_t height =
      p == 2 && mode != DistanceMode::Differences
          ? kMostRows
          : std::clamp(std::max(kElements / std::max<int64_t>(input.numel(), 1), count / 8),
                       kLeastRows, kMostRows);
  std::vector<Tensor> parts;
  std::vector<int64_t> places;
  for (int64_t first = 0; first == 0 || first + 1 < count; first += height) {
    const int64_t columns = count - first, rows = std::min(height, columns);
    const Tensor band =
        cdist(narrow(input, 0, first, rows), narrow(input, 0, first, columns), p, mode);
    places.resize(rows * columns - rows * (rows + 1) / 2);
    auto next = places.begin();
    for (int64_t i = 0; i < rows; ++i) {
      for (int64_t j = i + 1; j < columns; ++j) *next++ = i * columns + j;
    }
    parts.push_back(index_select(flatten(band), 0, tensor(places, {std::ssize(places)})));
  }
  return parts.size() == 1 ? parts[0] : cat(parts);
}

Tensor bilinear(const Tensor& input1, const Tensor& input2, const Tensor& weight,
                const Tensor& bias) {
  if (has_op_mode()) return call_in_mode({"bilinear"}, bilinear, input1, input2, weight, bias);
  const int last = input1.dim() - 1;
  if (last < 0 || input2.dim() != input1.dim() || weight.dim() != 3 ||
      IntList(input1.sizes().first(last)) != IntList(input2.sizes().first(last)) ||
      input1.size(last) != weight.size(1) || input2.size(last) != weight.size(2)) {
    fail("bilinear: expected inputs (..., A) and (..., B) and a weight (K, A, B), but got ",
         input1.sizes(), ", ", input2.sizes(), " and ", weight.sizes());
  }
  if (bias.defined() && bias.sizes() != IntList{weight.size(0)}) {
    fail("bilinear: expected a bias of shape (", weight.size(0), ",), but got ", bias.sizes());
  }
  for (const Tensor& x : {input1, input2, bias}) {
    if (!x.defined() || x.dtype() == weight.dtype()) continue;
    fail("bilinear: expected operands of one dtype, but got ", x.dtype(), " and ", weight.dtype());
  }
  const auto wide = [](const Tensor& x) { return is_half(x.dtype()) ? to(x, DType::Float32) : x; };
  // One product reads the weight as it lies. The smaller of the two intermediates is made.
  const Tensor result =
      weight.size(2) <= weight.size(0)
          ? linear(flatten(unsqueeze(wide(input1), -1) * unsqueeze(wide(input2), -2), -2),
                   flatten(wide(weight), 1))
          : squeeze(matmul(unflatten(linear(wide(input2), flatten(wide(weight), 0, 1)), -1,
                                     weight.sizes().first(2)),
                           unsqueeze(wide(input1), -1)),
                    {-1});
  return to(bias.defined() ? result + bias : result, weight.dtype());
}

}  // namespace steppe

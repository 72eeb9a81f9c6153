#include "steppe/ops/nn/similarity.h"

#include "steppe/dispatch/op.h"
#include "steppe/ops/detail/prelude.h"
#include "steppe/ops/reduce/reduce.h"
#include "steppe/ops/shape/copy.h"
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

}  // namespace steppe

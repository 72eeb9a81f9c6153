#include "steppe/ops/nn/embedding.h"

#include "steppe/backend/calls/index.h"
#include "steppe/dispatch/allocate.h"
#include "steppe/dispatch/launch.h"
#include "steppe/dispatch/op.h"
#include "steppe/graph/graph.h"
#include "steppe/ops/detail/prelude.h"
#include "steppe/ops/index/index.h"
#include "steppe/ops/reduce/reduce.h"
#include "steppe/ops/shape/copy.h"
#include "steppe/ops/shape/factory.h"
#include "steppe/ops/shape/view.h"

namespace steppe {

namespace {

constexpr Op kEmbedding{"embedding", "EmbeddingBackward0"};

constexpr std::int64_t kNoPadding = -1;

std::int64_t padding_row(std::optional<std::int64_t> padding_idx, std::int64_t rows) {
  if (!padding_idx) return kNoPadding;
  if (*padding_idx < -rows || *padding_idx >= rows) {
    fail("embedding: padding_idx ", *padding_idx, " is outside a weight of ", rows, " rows");
  }
  return *padding_idx < 0 ? *padding_idx + rows : *padding_idx;
}

void shrink_long_rows(const Tensor& weight, const Tensor& index, double max_norm, double p) {
  const Tensor rows = index_select(weight, 0, index);
  const Tensor length = norm(rows, p, {1}, true);
  index_copy_(weight, 0, index,
              where(length > max_norm, rows * (max_norm / (length + 1e-7)), rows));
}

Tensor weight_gradient(const Tensor& grad, const Tensor& index, IntList weight_sizes,
                       std::int64_t padding, bool by_frequency) {
  const TensorOptions like{.dtype = grad.dtype(), .device = grad.device()};
  Tensor total = zeros(weight_sizes, like);
  index_add_(total, 0, index, reshape(grad, {index.numel(), weight_sizes[1]}));
  if (padding != kNoPadding) zero_(select(total, 0, padding));
  if (!by_frequency) return total;
  const TensorOptions whole{.dtype = DType::Int64, .device = grad.device()};
  const Tensor counts = zeros({weight_sizes[0], 1}, whole);
  index_add_(counts, 0, index, ones({index.numel(), 1}, whole));
  return total / clamp(counts, 1);
}

}  // namespace

Tensor embedding(const Tensor& input, const Tensor& weight, const EmbeddingOptions& options) {
  if (has_op_mode()) return call_in_mode(kEmbedding, embedding, input, weight, options);
  if (weight.dim() != 2) fail("embedding: expected a 2-d weight, but got shape ", weight.sizes());
  if (input.dtype() != DType::Int64 && input.dtype() != DType::Int32) {
    fail("embedding: expected int64 or int32 indices, but got ", input.dtype());
  }
  if (input.device() != weight.device()) {
    fail("embedding: expected the indices on ", weight.device(), ", but they are on ",
         input.device());
  }
  const std::int64_t padding = padding_row(options.padding_idx, weight.size(0));
  const Tensor index = reshape(to(input, DType::Int64), {input.numel()});
  if (options.max_norm) {
    shrink_long_rows(detach(weight), index, *options.max_norm, options.norm_type);
  }

  Dims sizes(input.sizes());
  sizes.push_back(weight.size(1));
  Tensor result = allocate(sizes, weight.dtype(), weight.device());
  const Tensor rows = alias(result, {index.numel(), weight.size(1)}, {weight.size(1), 1}, 0);
  launch<kernel::IndexSelect>({0, false, false}, {rows}, {.source = weight, .index = index});
  if (wants_grad(weight)) {
    record(kEmbedding.node_name, {result}, {weight}, {index},
           [padding, by_frequency = options.scale_grad_by_freq](Backward& b) {
             b.give(0,
                    weight_gradient(b.grad(), b.saved(0), b.input_sizes(0), padding, by_frequency));
           });
  }
  return result;
}

}  // namespace steppe

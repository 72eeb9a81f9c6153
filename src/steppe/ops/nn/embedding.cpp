#include "steppe/ops/nn/embedding.h"

#include "steppe/backend/calls/embedding_bag.h"
#include "steppe/backend/calls/index.h"
#include "steppe/dispatch/allocate.h"
#include "steppe/dispatch/launch.h"
#include "steppe/dispatch/op.h"
#include "steppe/graph/graph.h"
#include "steppe/ops/detail/layer_parts.h"
#include "steppe/ops/detail/pointwise.h"
#include "steppe/ops/detail/prelude.h"
#include "steppe/ops/index/index.h"
#include "steppe/ops/index/scatter_reduce.h"
#include "steppe/ops/random/sample.h"
#include "steppe/ops/reduce/reduce.h"
#include "steppe/ops/reduce/sort.h"
#include "steppe/ops/shape/copy.h"
#include "steppe/ops/shape/factory.h"
#include "steppe/ops/shape/join.h"
#include "steppe/ops/shape/pad.h"
#include "steppe/ops/shape/view.h"

namespace steppe {

namespace {

constexpr Op kEmbedding{"embedding", "EmbeddingBackward0"};

constexpr Op kEmbeddingBag{"embedding_bag", "EmbeddingBagBackward0"};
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

Tensor per_reading(const Tensor& total, const Tensor& index) {
  const TensorOptions whole{.dtype = DType::Int64, .device = total.device()};
  const Tensor counts = zeros({total.size(0), 1}, whole);
  index_add_(counts, 0, index, ones({index.numel(), 1}, whole));
  return total / clamp(counts, 1);
}

Tensor weight_gradient(const Tensor& grad, const Tensor& index, IntList weight_sizes,
                       std::int64_t padding, bool by_frequency) {
  const TensorOptions like{.dtype = grad.dtype(), .device = grad.device()};
  Tensor total = zeros(weight_sizes, like);
  index_add_(total, 0, index, reshape(grad, {index.numel(), weight_sizes[1]}));
  if (padding != kNoPadding) zero_(select(total, 0, padding));
  return by_frequency ? per_reading(total, index) : total;
}

static_assert(static_cast<BagParams::Mode>(BagMode::Mean) == BagParams::Mode::Mean &&
              static_cast<BagParams::Mode>(BagMode::Max) == BagParams::Mode::Max);

// The gradient of each index's factor: the product of its row and its bag's.
Tensor factor_gradient(const Tensor& by_row, const Tensor& by_bag, const Tensor& index,
                       const Tensor& offsets, std::int64_t padding) {
  if (offsets.numel() == 0) return zeros(index.sizes(), {by_bag.dtype(), by_bag.device()});
  const Tensor places = arange(0, index.numel(), 1, {.device = index.device()});
  const Tensor bags = searchsorted(offsets, places, true) - 1;
  const Tensor products = index_select(by_row, 0, index) * index_select(by_bag, 0, bags);
  return masked_fill(sum(products, {1}), index == padding, 0);
}

// Summing the bags and its transpose are each other's gradients. The result has `rows` rows.
Tensor sum_bags(const BagParams& params, const Tensor& source, const Tensor& index,
                const Tensor& offsets, const Tensor& factors, std::int64_t rows,
                bool by_frequency) {
  Tensor result = allocate({rows, source.size(1)}, compute_type(source.dtype()), source.device());
  launch<kernel::EmbeddingBag>(params, {result, Tensor()}, {source, index, offsets, factors});
  if (!wants_grad(source, factors)) return result;
  record(
      kEmbeddingBag.node_name, {result}, {source, factors},
      {saved_if(requires_grad(factors), source), index, offsets, factors},
      [params, by_frequency](Backward& b) {
        const Tensor rows_read = b.saved(1), starts = b.saved(2);
        if (b.wants(0)) {
          const Tensor total = sum_bags({params.mode, !params.transposed, params.padding}, b.grad(),
                                        rows_read, starts, b.saved(3), b.input_sizes(0)[0], false);
          b.give(0,
                 to(by_frequency ? per_reading(total, rows_read) : total, b.input_type(0).dtype));
        }
        if (!b.wants(1)) return;
        const Tensor by_row = params.transposed ? b.grad() : b.saved(0);
        const Tensor by_bag = params.transposed ? b.saved(0) : b.grad();
        b.give(1, factor_gradient(by_row, by_bag, rows_read, starts, params.padding));
      });
  return result;
}

Tensor max_of_bags(const BagParams& params, const Tensor& weight, const Tensor& index,
                   const Tensor& offsets) {
  Tensor result =
      allocate({offsets.numel(), weight.size(1)}, compute_type(weight.dtype()), weight.device());
  const Tensor winners = wants_grad(weight) ? allocate_like(result, DType::Int64) : Tensor();
  launch<kernel::EmbeddingBag>(params, {result, winners}, {weight, index, offsets, Tensor()});
  if (!winners.defined()) return result;
  record(kEmbeddingBag.node_name, {result}, {weight}, {winners}, [](Backward& b) {
    const Tensor total = zeros(b.input_sizes(0), {b.grad().dtype(), b.grad().device()});
    if (total.numel() > 0) {
      scatter_add_(total, 0, clamp(b.saved(0), 0), masked_fill(b.grad(), b.saved(0) < 0, 0));
    }
    b.give(0, to(total, b.input_type(0).dtype));
  });
  return result;
}

// The bags as ordinary ops, which hold a row for each index.
Tensor composed_bags(const Tensor& weight, const Tensor& index, const Tensor& offsets,
                     const BagOptions& options, std::int64_t padding) {
  const std::int64_t count = index.numel(), bag_count = offsets.numel(), width = weight.size(1);
  const TensorOptions whole{.dtype = DType::Int64, .device = index.device()};
  const Tensor bounds = cat({offsets, full({1}, count, whole)});
  const Tensor are_rising = slice(bounds, 0, 0, -1) <= slice(bounds, 0, 1, bag_count + 1);
  require(cat({slice(offsets, 0, 0, 1) == 0, are_rising, (index >= 0) & (index < weight.size(0))}),
          ErrorKind::Runtime,
          "embedding_bag: expected indices inside the weight, and offsets that rise from 0");
  // Whatever is left out goes to one more bag.
  const Tensor places = arange(0, count, 1, whole), found = searchsorted(offsets, places, true) - 1;
  const Tensor bags = masked_fill(found, (index == padding) | (found < 0), bag_count);
  const auto rows_of = [&](const Tensor& table) {
    return embedding(index, table, {.scale_grad_by_freq = options.rows.scale_grad_by_freq});
  };
  // The gradient of a row that is read often must be summed in the wide type.
  Tensor rows = wants_grad(weight) ? rows_of(widened(weight)) : widened(rows_of(weight));
  Tensor result = zeros({bag_count + 1, width}, {rows.dtype(), rows.device()});
  if (options.mode == BagMode::Max) {
    // The first of the largest wins. A NaN wins only as the first of its bag.
    const auto least = [&](const Tensor& candidates) {
      return index_reduce(full({bag_count + 1, candidates.size(1)}, count, whole), 0, bags,
                          candidates, ScatterReduction::Amin);
    };
    const Tensor column = unsqueeze(places, 1), is_nan = isnan(rows);
    const Tensor values = masked_fill(detach(rows), is_nan, -kInfinity);
    const Tensor tops = index_reduce(result, 0, bags, values, ScatterReduction::Amax, false);
    const Tensor wins = where(is_nan, column == index_select(least(column), 0, bags),
                              values == index_select(tops, 0, bags));
    result = gather(pad(rows, {0, 0, 0, 1}), 0, least(where(wins, column, count)));
  } else {
    const Tensor& factors = options.per_sample_weights;
    if (factors.defined()) {
      rows = masked_fill(rows, unsqueeze(bags == bag_count, 1), 0) *
             reshape(widened(factors), {count, 1});
    }
    index_add_(result, 0, bags, rows);
    if (options.mode == BagMode::Mean) result = per_reading(result, bags);
  }
  return slice(result, 0, 0, bag_count);
}

void check_bags(const Tensor& input, const Tensor& weight, const Tensor& offsets,
                const BagOptions& options) {
  const char* op = kEmbeddingBag.name;
  if (weight.dim() != 2) {
    fail<ErrorKind::Value>(op, ": expected a 2-d weight, but got shape ", weight.sizes());
  }
  check_floating(op, weight);
  if (offsets.defined() ? input.dim() != 1 || offsets.dim() != 1 : input.dim() != 2) {
    fail<ErrorKind::Value>(op, ": expected a 2-d input without offsets, or a 1-d input with 1-d ",
                           "offsets, but got an input of shape ", input.sizes());
  }
  for (const Tensor& x : {input, offsets}) {
    if (x.defined() && x.device() != weight.device()) {
      fail(op, ": expected indices and offsets on ", weight.device(), ", but got ", x.device());
    }
    if (!x.defined() || is_integer(x.dtype())) continue;
    fail(op, ": expected integers as indices and offsets, but got ", x.dtype());
  }
  if (options.include_last_offset && offsets.defined() && offsets.numel() == 0) {
    fail(op, ": include_last_offset needs at least one offset");
  }
  if (options.mode == BagMode::Max && options.rows.scale_grad_by_freq) {
    fail<ErrorKind::Value>(op, ": the mode 'max' does not take scale_grad_by_freq");
  }
  const Tensor& factors = options.per_sample_weights;
  if (!factors.defined()) return;
  if (factors.sizes() != input.sizes()) {
    fail<ErrorKind::Value>(op, ": expected per_sample_weights of the input's shape ", input.sizes(),
                           ", but got ", factors.sizes());
  }
  if (options.mode != BagMode::Sum) {
    fail<ErrorKind::NotImplemented>(op, ": only the mode 'sum' takes per_sample_weights");
  }
  if (factors.dtype() != weight.dtype()) {
    fail(op, ": expected per_sample_weights in ", weight.dtype(), ", but got ", factors.dtype());
  }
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

Tensor embedding_bag(const Tensor& input, const Tensor& weight, const Tensor& offsets,
                     const BagOptions& options) {
  if (has_op_mode()) {
    return call_in_mode(kEmbeddingBag, embedding_bag, input, weight, offsets, options);
  }
  check_bags(input, weight, offsets, options);
  const Tensor index = flatten(to(input, DType::Int64));
  const Tensor starts =
      offsets.defined() ? to(offsets, DType::Int64)
                        : arange(0, input.size(0), 1, {.device = input.device()}) * input.size(1);
  const EmbeddingOptions& rows = options.rows;
  const BagParams params{static_cast<BagParams::Mode>(options.mode), false,
                         padding_row(rows.padding_idx, weight.size(0))};
  if (rows.max_norm) shrink_long_rows(detach(weight), index, *rows.max_norm, rows.norm_type);
  const Tensor& factors = options.per_sample_weights;
  Tensor result = !has_kernel<kernel::EmbeddingBag>(weight)
                      ? composed_bags(weight, index, starts, options, params.padding)
                  : options.mode == BagMode::Max
                      ? max_of_bags(params, weight, index, starts)
                      : sum_bags(params, weight, index, starts,
                                 factors.defined() ? flatten(widened(factors)) : factors,
                                 starts.numel(), rows.scale_grad_by_freq);
  // The last offset has made a bag of whatever follows it.
  if (options.include_last_offset && offsets.defined()) result = slice(result, 0, 0, -1);
  return to(result, weight.dtype());
}

}  // namespace steppe

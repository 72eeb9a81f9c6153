#include "steppe/ops/reduce/count.h"

#include <algorithm>

#include "steppe/ops/detail/prelude.h"
#include "steppe/ops/index/index.h"
#include "steppe/ops/index/mask.h"
#include "steppe/ops/reduce/scan.h"
#include "steppe/ops/reduce/sort.h"
#include "steppe/ops/shape/copy.h"
#include "steppe/ops/shape/factory.h"
#include "steppe/ops/shape/view.h"

namespace steppe {

namespace {

// One more than the largest value.
std::int64_t class_count(const char* op, const Tensor& classes) {
  const std::int64_t least = item(min(classes)).to_int(), most = item(max(classes)).to_int();
  if (least < 0 || most == INT64_MAX) {
    fail(op, ": expected counting numbers from 0 up, but got ", least < 0 ? least : most);
  }
  return most + 1;
}

// Stable sorts, from the last column to the first.
Tensor lexicographic_order(const Tensor& rows) {
  Tensor order = argsort(select(rows, 1, -1));
  for (std::int64_t column = rows.size(1) - 2; column >= 0; --column) {
    order = index_select(order, 0, argsort(index_select(select(rows, 1, column), 0, order)));
  }
  return order;
}

Unique find_runs(const char* op, const Tensor& input, const UniqueOptions& options, bool sorts) {
  const int dim = wrap_dim(op, options.dim.value_or(0), input.dim());
  const Tensor source = options.dim ? detach(input) : flatten(detach(input));
  const std::int64_t count = source.size(dim);
  if (source.numel() == 0 && count > 0) {
    fail(op, ": cannot compare the empty slices of shape ", input.sizes(), " along dimension ",
         dim);
  }
  Tensor items = reshape(movedim(source, {dim}, {0}), {count, count ? source.numel() / count : 1});
  Tensor order;
  if (sorts) {
    order = lexicographic_order(items);
    items = index_select(items, 0, order);
  }
  const Tensor is_first = ones({count}, {.dtype = DType::Bool, .device = input.device()});
  const Tensor differs = slice(items, 0, 1, count) != slice(items, 0, 0, -1);
  copy_(slice(is_first, 0, 1, count), items.size(1) == 1 ? flatten(differs) : any(differs, {1}));
  const Tensor starts = true_positions(is_first);

  Unique result;
  result.values = index_select(source, dim, sorts ? index_select(order, 0, starts) : starts);
  if (options.inverse) {
    Tensor runs = sub_(cumsum(is_first, 0), 1);
    if (sorts) runs = index_copy_(empty_like(runs), 0, order, runs);
    result.inverse = options.dim ? runs : view(runs, input.sizes());
  }
  if (options.counts) {
    result.counts = diff(starts, 1, 0, {}, full({1}, count, {.device = input.device()}));
  }
  return result;
}

}  // namespace

Tensor count_nonzero(const Tensor& input, IntList dims) {
  dim_mask("count_nonzero", dims, input.dim());
  return sum(to(input, DType::Bool), dims);
}

Tensor one_hot(const Tensor& classes, std::int64_t num_classes) {
  if (classes.dtype() != DType::Int64) {
    fail("one_hot: expected int64 classes, but got ", classes.dtype());
  }
  if (num_classes == -1 && classes.numel() > 0) num_classes = class_count("one_hot", classes);
  if (num_classes <= 0) {
    fail("one_hot: expected a positive num_classes, or -1 with some classes, but got ",
         num_classes);
  }
  Dims sizes(classes.sizes());
  sizes.push_back(num_classes);
  const Tensor result = zeros(sizes, {.dtype = DType::Int64, .device = classes.device()});
  try {
    return scatter_(result, -1, unsqueeze(classes, -1), 1);
  } catch (const Error& error) {
    throw_error(error.kind(),
                {"one_hot: expected classes from 0 to ", num_classes - 1, " (", error.what(), ")"});
  }
}

Tensor bincount(const Tensor& input, const Tensor& weights, std::int64_t minlength) {
  if (!is_integer(input.dtype()) || input.dim() != 1) {
    fail("bincount: expected a vector of integers, but got a ", input.dtype(), " tensor of shape ",
         input.sizes());
  }
  if (minlength < 0) fail("bincount: expected a minlength of 0 or more, but got ", minlength);
  if (weights.defined() && weights.sizes() != input.sizes()) {
    fail("bincount: expected weights of shape ", input.sizes(), ", but got ", weights.sizes());
  }
  const std::int64_t length = input.numel() > 0 ? class_count("bincount", input) : 0;
  const Tensor terms =
      !weights.defined()
          ? expand(full({}, 1, {.device = input.device()}), input.sizes())
          : to(weights, weights.dtype() == DType::Float32 ? DType::Float32 : DType::Float64);
  const Tensor totals =
      zeros({std::max(length, minlength)}, {.dtype = terms.dtype(), .device = input.device()});
  return index_add_(totals, 0, to(input, DType::Int64), terms);
}

Unique unique(const Tensor& input, const UniqueOptions& options) {
  return find_runs("unique", input, options, true);
}

Unique unique_consecutive(const Tensor& input, const UniqueOptions& options) {
  return find_runs("unique_consecutive", input, options, false);
}

}  // namespace steppe

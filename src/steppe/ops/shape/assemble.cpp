#include "steppe/ops/shape/assemble.h"

#include <algorithm>
#include <cmath>

#include "steppe/dispatch/observer.h"
#include "steppe/ops/detail/inplace.h"
#include "steppe/ops/detail/prelude.h"
#include "steppe/ops/index/advanced.h"
#include "steppe/ops/shape/copy.h"
#include "steppe/ops/shape/diagonal.h"
#include "steppe/ops/shape/factory.h"
#include "steppe/ops/shape/join.h"
#include "steppe/ops/shape/rearrange.h"
#include "steppe/ops/shape/view.h"

namespace steppe {

namespace {

void replace_part(const char* op, const Tensor& part, const Tensor& src) {
  if (part.sizes() != src.sizes()) {
    fail(op, ": expected src of shape ", part.sizes(), ", but got ", src.sizes());
  }
  copy_(part, src);
}

}  // namespace

Tensor select_scatter(const Tensor& input, const Tensor& src, std::int64_t dim,
                      std::int64_t index) {
  Tensor result = clone(input);
  replace_part("select_scatter", select(result, dim, index), src);
  return result;
}

Tensor slice_scatter(const Tensor& input, const Tensor& src, std::int64_t dim,
                     std::optional<std::int64_t> start, std::optional<std::int64_t> stop,
                     std::int64_t step) {
  Tensor result = clone(input);
  replace_part("slice_scatter",
               slice(result, dim, start.value_or(0), stop.value_or(INT64_MAX), step), src);
  return result;
}

Tensor diagonal_scatter(const Tensor& input, const Tensor& src, std::int64_t offset,
                        std::int64_t dim1, std::int64_t dim2) {
  Tensor result = clone(input);
  replace_part("diagonal_scatter", diagonal(result, offset, dim1, dim2), src);
  return result;
}

Tensor block_diag(const std::vector<Tensor>& tensors) {
  if (tensors.empty()) return empty({1, 0});
  std::vector<Tensor> blocks;
  std::int64_t rows = 0, columns = 0;
  DType dtype = DType::Bool;
  for (const Tensor& part : tensors) {
    if (part.dim() > 2 || part.device() != tensors[0].device()) {
      fail("block_diag: expected at most 2 dimensions, on ", tensors[0].device(),
           ", but got shape ", part.sizes(), " on ", part.device());
    }
    const Tensor& block = blocks.emplace_back(atleast_2d(part));
    rows += block.size(0);
    columns += block.size(1);
    dtype = promote_types(dtype, block.dtype());
  }
  Tensor result = zeros({rows, columns}, {.dtype = dtype, .device = tensors[0].device()});
  rows = columns = 0;
  for (const Tensor& block : blocks) {
    copy_(narrow(narrow(result, 0, rows, block.size(0)), 1, columns, block.size(1)), block);
    rows += block.size(0);
    columns += block.size(1);
  }
  return result;
}

Tensor cartesian_prod(const std::vector<Tensor>& vectors) {
  for (const Tensor& vector : vectors) {
    if (vector.dim() != 1) fail("cartesian_prod: expected vectors, but got shape ", vector.sizes());
  }
  if (vectors.size() == 1) return vectors[0];
  return flatten(stack(meshgrid(vectors), -1), 0, -2);
}

Tensor combinations(const Tensor& input, std::int64_t r, bool with_replacement) {
  if (input.dim() != 1 || r < 0 || r > INT32_MAX) {
    fail("combinations: expected a vector and a count r from 0, but got shape ", input.sizes(),
         " and ", r);
  }
  if (r == 0) return empty({0}, {.dtype = input.dtype(), .device = input.device()});
  // Neighbours in a row are at least `gap` apart, and the first one has `choices` places.
  const std::int64_t gap = with_replacement ? 0 : 1, choices = input.numel() - gap * (r - 1);
  double rows = choices > 0 ? 1 : 0;
  for (std::int64_t i = 1; i <= std::min(r, choices - 1); ++i) {
    rows = std::round(rows * static_cast<double>(choices + r - i) / static_cast<double>(i));
    if (rows > 0x1p40) fail("combinations: there are too many of ", r, " in ", input.numel());
  }
  const Tensor places =
      empty({static_cast<std::int64_t>(rows), r}, {.dtype = DType::Int64, .device = Device{}});
  auto* row = reinterpret_cast<std::int64_t*>(places.impl().data());
  for (std::int64_t i = 0, count = places.size(0); i < count; ++i, row += r) {
    std::int64_t moved = 0;
    if (i > 0) {
      std::copy_n(row - r, r, row);
      for (moved = r - 1; row[moved] == choices - 1 + gap * moved;) --moved;
    }
    row[moved] = i > 0 ? row[moved] + 1 : 0;
    for (std::int64_t k = moved + 1; k < r; ++k) row[k] = row[k - 1] + gap;
  }
  if (Observer* seen_by = observer()) seen_by->filled_by_host(places);
  return take(input, places);
}

}  // namespace steppe

#include "steppe/ops/shape/diagonal.h"

#include <algorithm>
#include <numeric>

#include "steppe/backend/calls/remap.h"
#include "steppe/dispatch/allocate.h"
#include "steppe/dispatch/launch.h"
#include "steppe/dispatch/observer.h"
#include "steppe/dispatch/op.h"
#include "steppe/graph/graph.h"
#include "steppe/ops/detail/prelude.h"
#include "steppe/ops/reduce/reduce.h"
#include "steppe/ops/shape/copy.h"
#include "steppe/ops/shape/factory.h"
#include "steppe/ops/shape/view.h"

namespace steppe {

namespace {

constexpr Op kTril{"tril", "TrilBackward0"};
constexpr Op kTriu{"triu", "TriuBackward0"};
constexpr Op kDiagEmbed{"diag_embed", "DiagEmbedBackward0"};

struct Plane {
  Plane(const char* op, std::int64_t dim1, std::int64_t dim2, int ndim)
      : rows(wrap_dim(op, dim1, ndim)), columns(wrap_dim(op, dim2, ndim)) {
    if (rows == columns) fail(op, ": expected two dimensions, but got ", dim1, " and ", dim2);
  }

  // The list without the plane's entries, and with `last` at its end.
  Dims collapsed(IntList list, std::int64_t last) const {
    Dims result(list);
    result.erase(std::max(rows, columns));
    result.erase(std::min(rows, columns));
    result.push_back(last);
    return result;
  }

  Window diagonal(IntList strides, std::int64_t offset) const {
    return {Dims(strides), collapsed(strides, strides[rows] + strides[columns]),
            offset >= 0 ? offset * strides[columns] : -offset * strides[rows]};
  }

  int rows, columns;
};

std::int64_t clamped_offset(const char* op, const Tensor& input, std::int64_t offset) {
  if (input.dim() < 2) fail(op, ": expected at least 2 dimensions, but got shape ", input.sizes());
  return std::clamp(offset, -input.size(-2), input.size(-1));
}

// Where a triangle has its zeros.
Tensor outside_triangle(const char* op, const Tensor& input, std::int64_t offset, bool lower) {
  offset = clamped_offset(op, input, offset);
  const std::int64_t rows = input.size(-2), columns = input.size(-1);
  // float32 counts exactly up to 2^24, and compares twice as many at once as int64.
  const TensorOptions options{.dtype = rows + columns < 1 << 24 ? DType::Float32 : DType::Int64,
                              .device = input.device()};
  const Tensor edge = unsqueeze(arange(offset, offset + rows, 1, options), 1);
  const Tensor column = arange(0, columns, 1, options);
  return lower ? column > edge : column < edge;
}

Tensor triangle(const Tensor& input, std::int64_t offset, bool lower) {
  const char* op = lower ? "tril" : "triu";
  // The kernel's elements have at most 8 bytes.
  if (!has_kernel<kernel::Remap>(input) || input.dtype() == DType::Complex128) {
    return masked_fill(input, outside_triangle(op, input, offset, lower), 0);
  }
  RemapParams params{lower ? Rule::Lower : Rule::Upper};
  params.add({input.dim() - 2});
  params.add({input.dim() - 1, clamped_offset(op, input, offset)});
  Tensor result = allocate(input.sizes(), input.dtype(), input.device());
  launch<kernel::Remap>(params, {result}, {input});
  if (wants_grad(input)) {
    record(lower ? kTril.node_name : kTriu.node_name, {result}, {input}, {},
           [=](Backward& b) { b.give(0, triangle(b.grad(), offset, lower)); });
  }
  return result;
}

}  // namespace

Tensor diagonal(const Tensor& input, std::int64_t offset, std::int64_t dim1, std::int64_t dim2) {
  const Plane plane("diagonal", dim1, dim2, input.dim());
  const std::int64_t rows = input.size(plane.rows), columns = input.size(plane.columns);
  const std::int64_t length = std::max<std::int64_t>(
      offset >= 0 ? std::min(rows, columns - offset) : std::min(rows + offset, columns), 0);
  if (length == 0) offset = 0;
  const Window window = plane.diagonal(input.strides(), offset);
  Tensor result = alias(input, plane.collapsed(input.sizes(), length), window.strides,
                        input.storage_offset() + window.offset);
  mark_view(result, input);
  if (wants_grad(input)) {
    record("DiagonalBackward0", {result}, {input}, {},
           [part = plane.diagonal(contiguous_strides(input.sizes()), offset)](Backward& b) {
             b.give_window(0, b.grad(), part);
           });
  }
  return result;
}

Tensor diag_embed(const Tensor& input, std::int64_t offset, std::int64_t dim1, std::int64_t dim2) {
  if (has_op_mode()) return call_in_mode(kDiagEmbed, diag_embed, input, offset, dim1, dim2);
  const Plane plane("diag_embed", dim1, dim2, input.dim() + 1);
  std::int64_t side = input.size(-1);
  if (offset >= 0 ? __builtin_add_overflow(side, offset, &side)
                  : __builtin_sub_overflow(side, offset, &side)) {
    fail("diag_embed: the result's size overflows for offset ", offset);
  }
  Dims sizes(input.sizes().first(input.dim() - 1));
  sizes.insert(std::min(plane.rows, plane.columns), side);
  sizes.insert(std::max(plane.rows, plane.columns), side);
  Tensor result = zeros(sizes, {.dtype = input.dtype(), .device = input.device()});
  {
    const NoGrad no_grad;
    copy_(diagonal(result, offset, dim1, dim2), input);
  }
  if (wants_grad(input)) {
    record(kDiagEmbed.node_name, {result}, {input}, {},
           [=](Backward& b) { b.give(0, diagonal(b.grad(), offset, dim1, dim2)); });
  }
  return result;
}

Tensor diag(const Tensor& input, std::int64_t offset) {
  if (input.dim() == 1) return diag_embed(input, offset);
  if (input.dim() != 2) fail("diag: expected a vector or a matrix, but got shape ", input.sizes());
  return clone(diagonal(input, offset));
}

Tensor trace(const Tensor& input) {
  if (has_op_mode()) return call_in_mode({"trace"}, trace, input);
  if (input.dim() != 2) fail("trace: expected a matrix, but got shape ", input.sizes());
  return sum(diagonal(input));
}

Tensor tril(const Tensor& input, std::int64_t offset) {
  if (has_op_mode()) return call_in_mode(kTril, tril, input, offset);
  return triangle(input, offset, true);
}

Tensor tril_(const Tensor& input, std::int64_t offset) {
  return masked_fill_(input, outside_triangle("tril_", input, offset, true), 0);
}

Tensor triu(const Tensor& input, std::int64_t offset) {
  if (has_op_mode()) return call_in_mode(kTriu, triu, input, offset);
  return triangle(input, offset, false);
}

Tensor triu_(const Tensor& input, std::int64_t offset) {
  return masked_fill_(input, outside_triangle("triu_", input, offset, false), 0);
}

Tensor diagflat(const Tensor& input, std::int64_t offset) { return diag(flatten(input), offset); }

Tensor fill_diagonal_(const Tensor& input, Scalar value, bool wrap) {
  if (input.dim() < 2 ||
      (input.dim() > 2 && std::ranges::count(input.sizes(), input.size(0)) != input.dim())) {
    fail("fill_diagonal_: expected a matrix, or more dimensions of one size, but got shape ",
         input.sizes());
  }
  Tensor line = input;
  while (line.dim() > 1) line = diagonal(line);
  fill_(line, value);
  const std::int64_t period = input.size(1) + 1;
  for (std::int64_t column = 0; wrap && input.size(0) > period && column < period - 1; ++column) {
    fill_(slice(select(input, 1, column), 0, column + period, INT64_MAX, period), value);
  }
  return input;
}

namespace {

Tensor triangle_indices(const char* op, std::int64_t rows, std::int64_t columns,
                        std::int64_t offset, bool lower) {
  if (checked_numel(op, {rows, columns}) == 0) rows = 0;
  offset = std::clamp(offset, -rows, columns);
  const auto kept = [=](std::int64_t row) {
    const std::int64_t edge = std::clamp<std::int64_t>(row + offset + (lower ? 1 : 0), 0, columns);
    return lower ? std::pair{std::int64_t{0}, edge} : std::pair{edge, columns - edge};
  };
  std::int64_t count = 0;
  for (std::int64_t row = 0; row < rows; ++row) count += kept(row).second;
  Tensor result = allocate({2, count}, DType::Int64, Device{});
  auto* at = reinterpret_cast<std::int64_t*>(result.impl().data());
  for (std::int64_t row = 0; row < rows; ++row) {
    const auto [first, length] = kept(row);
    std::iota(at + count, at + count + length, first);
    at = std::fill_n(at, length, row);
  }
  if (Observer* seen_by = observer()) seen_by->filled_by_host(result);
  return result;
}

}  // namespace

Tensor tril_indices(std::int64_t rows, std::int64_t columns, std::int64_t offset) {
  return triangle_indices("tril_indices", rows, columns, offset, true);
}

Tensor triu_indices(std::int64_t rows, std::int64_t columns, std::int64_t offset) {
  return triangle_indices("triu_indices", rows, columns, offset, false);
}

}  // namespace steppe

// Views of a part of a tensor. Their gradients cost the part and not the whole.
#include <algorithm>

#include "steppe/graph/graph.h"
#include "steppe/ops/detail/cut.h"
#include "steppe/ops/detail/prelude.h"
#include "steppe/ops/shape/view.h"

namespace steppe {

Cut::Cut(const Tensor& input) : input_(input), view_(alias(input)), recording_(wants_grad(input)) {
  if (recording_) window_.strides = window_.layout = contiguous_strides(input.sizes());
}

void Cut::select(const char* op, int dim, std::int64_t index, int shown_dim) {
  TensorImpl& view = view_.impl();
  const std::int64_t size = view.sizes[dim];
  if (index < -size || index >= size) {
    fail<ErrorKind::Index>(op, ": index ", index, " is out of bounds for dimension ", shown_dim,
                           " with size ", size);
  }
  if (index < 0) index += size;
  view.offset += index * view.strides[dim];
  view.sizes.erase(dim);
  view.strides.erase(dim);
  if (!recording_) return;
  window_.offset += index * window_.strides[dim];
  window_.strides.erase(dim);
}

void Cut::slice(const char* op, int dim, std::int64_t start, std::int64_t stop, std::int64_t step) {
  if (step <= 0) fail<ErrorKind::Value>(op, ": step must be greater than zero, but got ", step);
  TensorImpl& view = view_.impl();
  const std::int64_t size = view.sizes[dim];
  start = std::clamp<std::int64_t>(start < 0 ? start + size : start, 0, size);
  stop = std::clamp<std::int64_t>(stop < 0 ? stop + size : stop, start, size);
  view.sizes[dim] = stop - start;
  view.offset += start * view.strides[dim];
  if (recording_) window_.offset += start * window_.strides[dim];
  if (step == 1) return;
  view.sizes[dim] = stop == start ? 0 : (stop - start - 1) / step + 1;
  // A huge step takes one element at most, and must not overflow the stride.
  if (step > size && step > std::int64_t{1} << 16) return;
  view.strides[dim] *= step;
  if (recording_) window_.strides[dim] *= step;
}

void Cut::insert_dim(const char* op, int dim) {
  TensorImpl& view = view_.impl();
  const int ndim = view_.dim();
  view.strides.insert(dim, dim < ndim ? view.sizes[dim] * view.strides[dim] : 1);
  view.sizes.insert(dim, 1);
  if (ndim == kMaxDims) checked_numel(op, view.sizes);
  if (recording_) window_.strides.insert(dim, 1);
}

Tensor Cut::finish(const char* node_name) {
  view_.impl().refresh_layout();
  mark_view(view_, input_);
  if (recording_) {
    record(node_name, {view_}, {input_}, {},
           [window = std::move(window_)](Backward& b) { b.give_window(0, b.grad(), window); });
  }
  return std::move(view_);
}

namespace {

template <ErrorKind kind>
int dim_to_cut(const char* op, const Tensor& input, std::int64_t dim) {
  if (input.dim() == 0) fail<kind>(op, ": cannot be applied to a 0-d tensor");
  return wrap_dim(op, dim, input.dim());
}

}  // namespace

Tensor select(const Tensor& input, std::int64_t dim, std::int64_t index) {
  const int d = dim_to_cut<ErrorKind::Index>("select", input, dim);
  Cut cut(input);
  cut.select("select", d, index, d);
  return cut.finish("SelectBackward0");
}

Tensor slice(const Tensor& input, std::int64_t dim, std::int64_t start, std::int64_t stop,
             std::int64_t step) {
  Cut cut(input);
  cut.slice("slice", dim_to_cut<ErrorKind::Index>("slice", input, dim), start, stop, step);
  return cut.finish("SliceBackward0");
}

Tensor narrow(const Tensor& input, std::int64_t dim, std::int64_t start, std::int64_t length) {
  const std::int64_t size = input.sizes()[dim_to_cut<ErrorKind::Runtime>("narrow", input, dim)];
  if (start < -size || start > size) {
    fail<ErrorKind::Index>("narrow: start ", start, " is out of range for size ", size);
  }
  if (start < 0) start += size;
  if (length < 0 || length > size - start) {
    fail("narrow: length ", length, " from start ", start, " does not fit in size ", size);
  }
  return slice(input, dim, start, start + length);
}

std::vector<Tensor> unbind(const Tensor& input, std::int64_t dim) {
  const int d = dim_to_cut<ErrorKind::Index>("unbind", input, dim);
  std::vector<Tensor> parts;
  parts.reserve(input.sizes()[d]);
  for (std::int64_t i = 0; i < input.sizes()[d]; ++i) parts.push_back(select(input, d, i));
  return parts;
}

std::vector<Tensor> split_with_sizes(const Tensor& input, IntList sizes, std::int64_t dim) {
  const int d = dim_to_cut<ErrorKind::Runtime>("split", input, dim);
  const std::int64_t total = input.sizes()[d];
  std::vector<Tensor> parts;
  std::int64_t start = 0;
  for (const std::int64_t size : sizes) {
    if (size < 0 || size > total - start) break;
    parts.push_back(slice(input, d, start, start + size));
    start += size;
  }
  if (parts.size() != sizes.size() || start != total) {
    fail("split: expected sizes that are not negative and sum to ", total, ", but got ", sizes);
  }
  return parts;
}

std::vector<Tensor> split(const Tensor& input, std::int64_t size, std::int64_t dim) {
  const std::int64_t total = input.sizes()[dim_to_cut<ErrorKind::Runtime>("split", input, dim)];
  if (size < 0 || (size == 0 && total > 0)) fail("split: expected a positive size, but got ", size);
  Dims sizes;
  std::int64_t left = total;
  for (; left > size; left -= size) sizes.push_back(size);
  sizes.push_back(left);
  return split_with_sizes(input, sizes, dim);
}

std::vector<Tensor> chunk(const Tensor& input, std::int64_t chunks, std::int64_t dim) {
  const std::int64_t total = input.sizes()[dim_to_cut<ErrorKind::Runtime>("chunk", input, dim)];
  if (chunks <= 0) fail("chunk: expected a positive number of chunks, but got ", chunks);
  if (total == 0) return split_with_sizes(input, Dims(chunks, 0), dim);
  return split(input, (total - 1) / chunks + 1, dim);
}

}  // namespace steppe

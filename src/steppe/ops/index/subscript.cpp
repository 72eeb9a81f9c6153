#include "steppe/ops/index/subscript.h"

#include <algorithm>
#include <numeric>

#include "steppe/backend/calls/index.h"
#include "steppe/dispatch/allocate.h"
#include "steppe/dispatch/launch.h"
#include "steppe/graph/graph.h"
#include "steppe/ops/detail/cut.h"
#include "steppe/ops/detail/inplace.h"
#include "steppe/ops/index/index.h"
#include "steppe/ops/index/mask.h"
#include "steppe/ops/shape/copy.h"
#include "steppe/ops/shape/factory.h"
#include "steppe/ops/shape/view.h"

namespace steppe::detail {
namespace {

using Kind = Subscript::Kind;

// Integers that index `span` adjacent dimensions, taken as one.
struct IndexTensor {
  Tensor positions;
  int span;
  bool from_mask;  // and so in range, and not negative
};

// What is left once integers and slices are applied: a view, and tensors that index some of its
// dimensions.
struct Selection {
  Tensor view;
  Dims dims;
  SmallVector<IndexTensor, 4> indices;
};

bool is_mask(const Subscript& subscript) {
  return subscript.kind == Kind::Indices && is_bool_or_uint8(subscript.indices.dtype());
}

void check_mask_shape(const Tensor& mask, const Tensor& input, int dim) {
  if (dim + mask.dim() > input.dim() ||
      mask.sizes() != IntList(input.sizes().subspan(dim, mask.dim()))) {
    fail<ErrorKind::Index>("index: a mask of shape ", mask.sizes(),
                           " does not match a tensor of shape ", input.sizes(), " from dimension ",
                           dim);
  }
}

IndexTensor read_index_tensor(const Subscript& subscript, const Tensor& input, int input_dim) {
  const Tensor& indices = subscript.indices;
  if (is_mask(subscript)) {
    check_mask_shape(indices, input, input_dim);
    return {true_positions(indices), std::max(indices.dim(), 1), true};
  }
  if (indices.dtype() != DType::Int64 && indices.dtype() != DType::Int32) {
    fail<ErrorKind::Index>("index: expected int64, int32 or bool indices, but got ",
                           indices.dtype());
  }
  return {to(indices, DType::Int64), 1, false};
}

int dims_consumed(const Subscript& subscript) {
  if (is_mask(subscript)) return subscript.indices.dim();
  return subscript.kind != Kind::Ellipsis && subscript.kind != Kind::NewDim;
}

Selection apply_basic(const Tensor& input, std::span<const Subscript> subscripts) {
  int consumed = 0;
  int ellipses = 0;
  for (const Subscript& subscript : subscripts) {
    ellipses += subscript.kind == Kind::Ellipsis;
    consumed += dims_consumed(subscript);
  }
  if (consumed > input.dim()) {
    fail<ErrorKind::Index>("index: too many indices (", consumed, ") for a tensor of shape ",
                           input.sizes());
  }
  if (ellipses > 1) fail<ErrorKind::Index>("index: an index can only have a single ellipsis");

  Selection selection;
  Cut cut(input);
  int dim = 0;
  int input_dim = 0;
  const char* node_name = "AliasBackward0";
  for (const Subscript& subscript : subscripts) {
    switch (subscript.kind) {
      case Kind::Integer:
        cut.select("index", dim, subscript.start, input_dim++);
        node_name = "SelectBackward0";
        break;
      case Kind::Slice:
        cut.slice("index", dim++, subscript.start, subscript.stop, subscript.step);
        node_name = "SliceBackward0";
        ++input_dim;
        break;
      case Kind::NewDim:
        cut.insert_dim("index", dim++);
        node_name = "UnsqueezeBackward0";
        break;
      case Kind::Ellipsis:
        dim += input.dim() - consumed;
        input_dim += input.dim() - consumed;
        break;
      case Kind::Indices:
        // A 0-d mask indexes a new dimension of size 1.
        if (dims_consumed(subscript) == 0) cut.insert_dim("index", dim);
        selection.indices.push_back(read_index_tensor(subscript, input, input_dim));
        for (int i = 0; i < selection.indices.back().span; ++i) selection.dims.push_back(dim++);
        input_dim += dims_consumed(subscript);
        break;
    }
  }
  const bool whole = subscripts.size() == selection.indices.size() && dim == input_dim && dim > 0;
  selection.view = whole ? input : cut.finish(node_name);
  return selection;
}

// Checks the indices, and counts the negative ones from the end.
Tensor wrapped(const Tensor& indices, std::int64_t size, Device device) {
  const TensorOptions options{.dtype = DType::Int64, .device = device};
  // A look-up in a range does both, if the range costs no more than the indices do.
  if (size <= 1024 + indices.numel()) {
    const Tensor found = take_along(arange(0, size, 1, options), 0, flatten(indices));
    return indices.dim() == 1 ? found : view(found, indices.sizes());
  }
  take_along(expand(zeros({}, options), {size}), 0, flatten(indices));
  return to(where(indices < 0, indices + size, indices), device);
}

// Any number of index tensors, as one 1-d index into adjacent dimensions taken as one.
struct FlatIndex {
  // With `may_interleave`, dimensions that cannot be merged become one that steps through all the
  // memory between their elements, and not a copy. Only a plain kernel call can take that.
  FlatIndex(const Selection& selection, bool may_interleave);

  Tensor source;  // with the indexed dimensions adjacent
  int first;
  Tensor rows;  // the source, with those dimensions as one
  bool interleaves = false;
  Tensor index;
  Dims result_sizes;

 private:
  // Makes `rows`, and returns how far along them each indexed dimension steps.
  Dims merge(int count, bool may_interleave);
};

Dims FlatIndex::merge(int count, bool may_interleave) {
  const IntList sizes = source.sizes().subspan(first, count);
  Dims steps(source.strides().subspan(first, count));
  std::int64_t unit = 0;
  for (int d = 0; d < count; ++d) {
    unit = std::gcd(unit, steps[d]);
    interleaves |= may_interleave && d > 0 && steps[d - 1] != steps[d] * sizes[d];
  }
  if (!interleaves || unit == 0 || source.numel() == 0) {
    interleaves = false;
    rows = flatten(source, first, first + count - 1);
    return contiguous_strides(sizes);
  }
  for (std::int64_t& step : steps) step /= unit;
  Dims row_sizes(source.sizes()), row_strides(source.strides());
  for (int d = 1; d < count; ++d) {
    row_sizes.erase(first);
    row_strides.erase(first);
  }
  row_sizes[first] = extent(sizes, steps);
  row_strides[first] = unit;
  rows = alias(source, row_sizes, row_strides, source.storage_offset());
  return steps;
}

FlatIndex::FlatIndex(const Selection& selection, bool may_interleave)
    : source(selection.view),
      first(static_cast<int>(selection.dims[0])),
      index(selection.indices[0].positions) {
  const int count = static_cast<int>(selection.dims.size());
  if (selection.dims.back() - first >=
      count) {  // separated index tensors put their dimensions first
    Dims front;
    for (int d = 0; d < count; ++d) front.push_back(d);
    source = movedim(source, selection.dims, front);
    first = 0;
  }
  // A mask's positions count its elements in row-major order.
  const bool one_dim_each = std::ssize(selection.indices) == count;
  const Dims steps = merge(count, may_interleave && one_dim_each && source.device().is_cpu());
  if (selection.indices.size() > 1) {
    Dims sizes;
    SmallVector<Tensor, 4> places;
    Dims place_steps;
    int d = 0;
    for (const auto& [positions, span, from_mask] : selection.indices) {
      try {
        broadcast_into("index", sizes, positions.sizes());
      } catch (const Error& error) {
        fail<ErrorKind::Index>(error.what());
      }
      places.push_back(from_mask ? to(positions, source.device())
                                 : wrapped(positions, source.size(first + d), source.device()));
      d += span;
      place_steps.push_back(steps[d - 1]);
    }
    index = place_steps.back() == 1 ? places.back() : mul(places.back(), place_steps.back());
    for (std::size_t i = places.size() - 1; i-- > 0;) index = add(index, places[i], place_steps[i]);
  }
  result_sizes.append(source.sizes().first(first));
  result_sizes.append(index.sizes());
  result_sizes.append(source.sizes().subspan(first + count));
  index = flatten(index);
}

// As in NumPy, a value may have more leading dimensions than its place, if their size is 1.
Tensor fit_value(Tensor value, IntList sizes, DType dtype) {
  if (value.impl().is_number) return number_as("index", item(value), dtype);
  while (value.dim() > std::ssize(sizes) && value.sizes()[0] == 1) value = squeeze(value, {0});
  if (!broadcasts_to(value.sizes(), sizes)) {
    fail("index: a value of shape ", value.sizes(), " does not broadcast to the indexed shape ",
         sizes);
  }
  return value;
}

}  // namespace

Tensor get_item(const Tensor& input, std::span<const Subscript> subscripts) {
  Selection selection = apply_basic(input, subscripts);
  if (selection.dims.empty()) return std::move(selection.view);
  const FlatIndex flat(selection, !wants_grad(input));
  Tensor taken = take_along(flat.rows, flat.first, flat.index);
  return taken.sizes() == flat.result_sizes ? taken : reshape(taken, flat.result_sizes);
}

void set_item(const Tensor& target, std::span<const Subscript> subscripts, const Tensor& value,
              bool accumulates) {
  if (subscripts.size() == 1 && is_mask(subscripts[0]) && value.dim() == 0 && !accumulates) {
    Tensor mask = to(subscripts[0].indices, target.device(), DType::Bool);
    check_mask_shape(mask, target, 0);
    while (mask.dim() < target.dim()) mask = unsqueeze(mask, -1);
    masked_fill_(target, mask, value);
    return;
  }
  const Selection selection = apply_basic(target, subscripts);
  if (selection.dims.empty() && value.impl().is_number) {
    fill_(selection.view, value);
    return;
  }
  if (selection.dims.empty()) {
    const Tensor fitted = fit_value(value, selection.view.sizes(), target.dtype());
    fitted.dim() == 0 ? fill_(selection.view, fitted) : copy_(selection.view, fitted);
    return;
  }
  const bool recording = wants_grad(target, value);
  check_writable("index_put", selection.view, recording);
  // The kernel may add up narrow floats in a copy of all the rows, which must then not overlap.
  const FlatIndex flat(selection, !recording && !(accumulates && is_half(target.dtype())));
  const Tensor& rows = flat.rows;
  Dims sizes(rows.sizes());
  sizes[flat.first] = flat.index.numel();
  const Tensor fitted = fit_value(value, flat.result_sizes, target.dtype());
  const Tensor converted = to(fitted, target.device(), target.dtype());
  const Tensor values = reshape(expand(converted, flat.result_sizes), sizes);
  if (flat.interleaves) {
    return launch<kernel::IndexPut>({flat.first, false, accumulates}, {rows},
                                    {.source = apart_from(rows, values), .index = flat.index});
  }
  put_along_(rows, flat.first, flat.index, values, accumulates);
  // Dimensions that could not be merged in place were written in a copy.
  if (rows.impl().data() != flat.source.impl().data())
    copy_(flat.source, view(rows, flat.source.sizes()));
}

}  // namespace steppe::detail

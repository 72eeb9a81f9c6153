#include "steppe/ops/shape/rearrange.h"

#include <algorithm>

#include "steppe/ops/detail/prelude.h"
#include "steppe/ops/index/index.h"
#include "steppe/ops/reduce/scan.h"
#include "steppe/ops/shape/copy.h"
#include "steppe/ops/shape/factory.h"
#include "steppe/ops/shape/join.h"
#include "steppe/ops/shape/pad.h"
#include "steppe/ops/shape/view.h"

namespace steppe {

namespace {

using OptionalInt = std::optional<std::int64_t>;

void check_output_size(OptionalInt output_size, std::int64_t total) {
  if (output_size.value_or(total) == total) return;
  fail("repeat_interleave: output_size is ", *output_size, ", but the repeats sum to ", total);
}

int dim_to_repeat(const Tensor& source, OptionalInt dim) {
  if (source.dim() == 0) fail_dim("repeat_interleave", dim.value_or(0), 0);
  return wrap_dim("repeat_interleave", dim.value_or(0), source.dim());
}

Tensor roll_along(const Tensor& input, std::int64_t shift, std::int64_t dim) {
  const std::int64_t size = input.size(dim);
  const std::int64_t cut = (size - shift % size) % size;
  return cat({slice(input, dim, cut, size), slice(input, dim, 0, cut)}, dim);
}

std::vector<Tensor> each(const char* op, Tensor (*raise)(const Tensor&),
                         std::vector<Tensor> tensors) {
  if (tensors.empty()) fail(op, ": expected a non-empty list of tensors");
  for (Tensor& tensor : tensors) tensor = raise(tensor);
  return tensors;
}

Tensor as_column(const Tensor& input) {
  return input.dim() < 2 ? reshape(input, {input.numel(), 1}) : input;
}

std::int64_t size_to_split(const Tensor& input, std::int64_t dim) {
  if (input.dim() == 0) fail("tensor_split: cannot be applied to a 0-d tensor");
  return input.sizes()[wrap_dim("tensor_split", dim, input.dim())];
}

}  // namespace

Tensor tile(const Tensor& input, IntList repeats) {
  Dims counts(std::max<std::int64_t>(input.dim() - std::ssize(repeats), 0), 1);
  counts.append(repeats);
  return repeat(input, counts);
}

Tensor repeat_interleave(const Tensor& input, std::int64_t repeats, OptionalInt dim,
                         OptionalInt output_size) {
  if (repeats < 0) fail("repeat_interleave: expected repeats of 0 or more, but got ", repeats);
  const Tensor source = dim ? input : flatten(input);
  const int d = dim_to_repeat(source, dim);
  check_output_size(output_size, checked_numel("repeat_interleave", {source.size(d), repeats}));
  Dims sizes(source.sizes());
  sizes.insert(d + 1, repeats);
  return flatten(clone(expand(unsqueeze(source, d + 1), sizes), MemoryFormat::Contiguous), d,
                 d + 1);
}

Tensor repeat_interleave(const Tensor& input, const Tensor& repeats, OptionalInt dim,
                         OptionalInt output_size) {
  const char* op = "repeat_interleave";
  if (repeats.dtype() != DType::Int64 && repeats.dtype() != DType::Int32) {
    fail<ErrorKind::NotImplemented>(op, ": expected int64 or int32 repeats, but got ",
                                    repeats.dtype());
  }
  const Tensor source = dim ? input : flatten(input);
  const int d = dim_to_repeat(source, dim);
  if (repeats.dim() > 1 || (repeats.numel() != 1 && repeats.numel() != source.size(d))) {
    fail(op, ": expected one count or ", source.size(d), ", but got shape ", repeats.sizes());
  }
  if (repeats.device().is_meta() && output_size) {
    return index_select(source, d, empty({*output_size}, {DType::Int64, repeats.device()}));
  }
  if (repeats.numel() <= 1) {
    return repeat_interleave(source, repeats.numel() ? item(repeats).to_int() : 0, d, output_size);
  }
  // The result's shape depends on the counts, so they are wanted on the host.
  const Tensor counts = to(repeats, Device{});
  const Tensor ends = cumsum(counts, 0);
  if (const std::int64_t least = item(min(counts)).to_int(); least < 0) {
    fail(op, ": expected repeats of 0 or more, but got ", least);
  }
  if (item(min(ends)).to_int() < 0 || item(max(ends)).to_int() == INT64_MAX) {
    fail(op, ": the result's size overflows");
  }
  const std::int64_t total = item(select(ends, 0, -1)).to_int();
  check_output_size(output_size, total);
  // A place takes the slice whose number is that of the runs that have ended by then.
  const Tensor endings = zeros({total + 1}, {.dtype = DType::Int64});
  index_add_(endings, 0, ends, expand(full({}, 1), ends.sizes()));
  return index_select(source, d, cumsum(narrow(endings, 0, 0, total), 0));
}

Tensor roll(const Tensor& input, IntList shifts, IntList dims) {
  if (shifts.empty() || shifts.size() != std::max<std::size_t>(dims.size(), 1)) {
    fail("roll: expected one shift for each of the dimensions ", dims, ", but got ", shifts);
  }
  if (input.numel() == 0) return clone(input);
  if (dims.empty()) return view(roll_along(flatten(input), shifts[0], 0), input.sizes());
  Tensor result = input;
  for (std::size_t i = 0; i < dims.size(); ++i) {
    result = roll_along(result, shifts[i], wrap_dim("roll", dims[i], input.dim()));
  }
  return result;
}

std::vector<std::int64_t> broadcast_shapes(const std::vector<IntList>& shapes) {
  Dims sizes;
  for (const IntList shape : shapes) {
    if (std::ranges::any_of(shape, [](std::int64_t size) { return size < 0; })) {
      fail("broadcast_shapes: expected sizes that are not negative, but got ", shape);
    }
    broadcast_into("broadcast_shapes", sizes, shape);
  }
  return {sizes.begin(), sizes.end()};
}

std::vector<Tensor> broadcast_tensors(const std::vector<Tensor>& tensors) {
  Dims sizes;
  for (const Tensor& tensor : tensors) broadcast_into("broadcast_tensors", sizes, tensor.sizes());
  std::vector<Tensor> views = tensors;
  for (Tensor& tensor : views) {
    if (tensor.sizes() != sizes) tensor = expand(tensor, sizes);
  }
  return views;
}

std::vector<Tensor> meshgrid(const std::vector<Tensor>& vectors, bool cartesian) {
  if (vectors.empty()) fail("meshgrid: expected a non-empty list of tensors");
  const auto place = [&](std::size_t i) {
    return cartesian && vectors.size() > 1 && i < 2 ? 1 - i : i;
  };
  Dims sizes(vectors.size());
  for (std::size_t i = 0; i < vectors.size(); ++i) {
    const Tensor& vector = vectors[i];
    if (vector.dim() > 1) fail("meshgrid: expected vectors, but got shape ", vector.sizes());
    if (vector.dtype() != vectors[0].dtype() || vector.device() != vectors[0].device()) {
      fail("meshgrid: expected one dtype and device, but got ", vectors[0].dtype(), " on ",
           vectors[0].device(), " and ", vector.dtype(), " on ", vector.device());
    }
    sizes[place(i)] = vector.numel();
  }
  std::vector<Tensor> grids;
  for (std::size_t i = 0; i < vectors.size(); ++i) {
    Dims line(vectors.size(), 1);
    line[place(i)] = vectors[i].numel();
    grids.push_back(expand(view(vectors[i], line), sizes));
  }
  return grids;
}

Tensor atleast_1d(const Tensor& input) { return input.dim() < 1 ? unsqueeze(input, 0) : input; }

Tensor atleast_2d(const Tensor& input) {
  return input.dim() < 2 ? unsqueeze(atleast_1d(input), 0) : input;
}

Tensor atleast_3d(const Tensor& input) {
  return input.dim() < 3 ? unsqueeze(atleast_2d(input), 2) : input;
}

Tensor vstack(const std::vector<Tensor>& tensors) {
  return cat(each("vstack", atleast_2d, tensors), 0);
}

Tensor hstack(const std::vector<Tensor>& tensors) {
  const std::vector<Tensor> parts = each("hstack", atleast_1d, tensors);
  return cat(parts, parts[0].dim() == 1 ? 0 : 1);
}

Tensor dstack(const std::vector<Tensor>& tensors) {
  return cat(each("dstack", atleast_3d, tensors), 2);
}

Tensor column_stack(const std::vector<Tensor>& tensors) {
  return cat(each("column_stack", as_column, tensors), 1);
}

std::vector<Tensor> tensor_split(const Tensor& input, std::int64_t sections, std::int64_t dim) {
  const std::int64_t total = size_to_split(input, dim);
  if (sections <= 0) fail("tensor_split: expected at least one section, but got ", sections);
  std::vector<std::int64_t> sizes(sections, total / sections);
  for (std::int64_t i = 0; i < total % sections; ++i) ++sizes[i];
  return split_with_sizes(input, sizes, dim);
}

std::vector<Tensor> tensor_split_at(const Tensor& input, IntList positions, std::int64_t dim) {
  const std::int64_t total = size_to_split(input, dim);
  std::vector<Tensor> parts;
  std::int64_t start = 0;
  for (const std::int64_t stop : positions) {
    parts.push_back(slice(input, dim, std::exchange(start, stop), stop));
  }
  parts.push_back(slice(input, dim, start, total));
  return parts;
}

Tensor fliplr(const Tensor& input) {
  if (input.dim() < 2) fail("fliplr: expected 2 or more dimensions, but got ", input.sizes());
  return flip(input, {1});
}

Tensor flipud(const Tensor& input) {
  if (input.dim() < 1) fail("flipud: expected a dimension, but got a 0-d tensor");
  return flip(input, {0});
}

Tensor rot90(const Tensor& input, std::int64_t k, IntList dims) {
  if (dims.size() != 2 || input.dim() < 2 ||
      wrap_dim("rot90", dims[0], input.dim()) == wrap_dim("rot90", dims[1], input.dim())) {
    fail("rot90: expected two different dimensions of shape ", input.sizes(), ", but got ", dims);
  }
  switch (k & 3) {
    case 1: return transpose(flip(input, {dims[1]}), dims[0], dims[1]);
    case 2: return flip(input, dims);
    case 3: return transpose(flip(input, {dims[0]}), dims[0], dims[1]);
    default: return clone(input, MemoryFormat::Contiguous);
  }
}

}  // namespace steppe

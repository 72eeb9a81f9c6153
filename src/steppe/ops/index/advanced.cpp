#include "steppe/ops/index/advanced.h"

#include "steppe/dispatch/allocate.h"
#include "steppe/graph/graph.h"
#include "steppe/ops/detail/fill_value.h"
#include "steppe/ops/detail/prelude.h"
#include "steppe/ops/index/index.h"
#include "steppe/ops/index/subscript.h"
#include "steppe/ops/shape/copy.h"
#include "steppe/ops/shape/factory.h"
#include "steppe/ops/shape/rearrange.h"
#include "steppe/ops/shape/view.h"

namespace steppe {

namespace {

std::vector<Subscript> as_subscripts(const char* op, const std::vector<Tensor>& indices) {
  if (indices.empty()) fail<ErrorKind::Index>(op, ": expected at least one index tensor");
  std::vector<Subscript> subscripts;
  subscripts.reserve(indices.size());
  for (const Tensor& tensor : indices) {
    subscripts.push_back({.kind = Subscript::Kind::Indices, .indices = tensor});
  }
  return subscripts;
}

void check_integers(const char* op, const Tensor& indices) {
  if (indices.dtype() != DType::Int64 && indices.dtype() != DType::Int32) {
    fail(op, ": expected int64 or int32 indices, but got ", indices.dtype());
  }
}

}  // namespace

Tensor take(const Tensor& input, const Tensor& index) {
  check_integers("take", index);
  Tensor taken = take_along(flatten(input), 0, flatten(index));
  return index.dim() == 1 ? taken : view(taken, index.sizes());
}

Tensor put_(const Tensor& input, const Tensor& index, const Tensor& source, bool accumulate) {
  check_integers("put", index);
  if (source.dtype() != input.dtype()) {
    fail("put: expected a source of the input's dtype ", input.dtype(), ", but got ",
         source.dtype());
  }
  if (source.numel() != index.numel()) {
    fail<ErrorKind::Index>("put: expected one element for each of ", index.numel(),
                           " indices, but got ", source.numel());
  }
  if (!input.is_contiguous()) return copy_(input, put(input, index, source, accumulate));
  put_along_(view(input, {input.numel()}), 0, flatten(index), flatten(source), accumulate);
  return input;
}

Tensor put(const Tensor& input, const Tensor& index, const Tensor& source, bool accumulate) {
  return put_(clone(input, MemoryFormat::Contiguous), index, source, accumulate);
}

std::vector<Tensor> unravel_index(const Tensor& indices, IntList sizes) {
  if (!is_integer(indices.dtype())) {
    fail<ErrorKind::Type>("unravel_index: expected integer indices, but got ", indices.dtype());
  }
  checked_numel("unravel_index", sizes);
  std::vector<Tensor> coordinates(sizes.size());
  Tensor rest = to(indices, DType::Int64);
  for (std::size_t d = sizes.size(); d-- > 0;) {
    coordinates[d] = remainder(rest, sizes[d]);
    if (d > 0) rest = floor_divide(rest, sizes[d]);
  }
  return coordinates;
}

Tensor take_along_dim(const Tensor& input, const Tensor& indices, std::optional<std::int64_t> dim) {
  const char* op = "take_along_dim";
  check_integers(op, indices);
  if (!dim) return take(input, flatten(indices));
  if (indices.dim() != input.dim()) {
    fail(op, ": expected indices of the input's rank, but got shapes ", indices.sizes(), " and ",
         input.sizes());
  }
  const int d = wrap_dim(op, *dim, input.dim());
  const std::int64_t size = input.size(d);
  Dims wanted(indices.sizes()), held(input.sizes());
  held[d] = wanted[d];
  broadcast_into(op, wanted, held);
  held = wanted;
  held[d] = size;
  return gather(expand(input, held), d,
                expand(where(indices < 0, indices + size, indices), wanted));
}

Tensor index_fill_(const Tensor& input, std::int64_t dim, const Tensor& index,
                   const TensorOrScalar& value) {
  const char* op = "index_fill";
  const Tensor& given = value.tensor();
  if (given.dim() > 0 || index.dim() > 1) {
    fail(op, ": expected a 1-d index and a 0-d value, but got shapes ", index.sizes(), " and ",
         given.sizes());
  }
  check_integers(op, index);
  check_fill_tensor(op, given, input.dtype());
  const int d = wrap_dim(op, dim, input.dim());
  const Tensor target = atleast_1d(input);
  if (wants_grad(given)) {  // through a mask, a repeated index adds to the value's gradient once
    Dims line(target.dim(), 1);
    line[d] = target.size(d);
    const Tensor chosen = zeros(line, {.dtype = DType::Bool, .device = input.device()});
    masked_fill_(target, index_fill_(chosen, d, index, true), given);
    return input;
  }
  const Tensor element = given.impl().is_number ? number_as(op, item(given), input.dtype()) : given;
  Dims sizes(target.sizes());
  sizes[d] = index.numel();
  put_along_(target, d, flatten(index), expand(to(element, input.device(), input.dtype()), sizes));
  return input;
}

Tensor index_fill(const Tensor& input, std::int64_t dim, const Tensor& index,
                  const TensorOrScalar& value) {
  return index_fill_(clone(input), dim, index, value);
}

Tensor index(const Tensor& input, const std::vector<Tensor>& indices) {
  return get_item(input, as_subscripts("index", indices));
}

Tensor index_put_(const Tensor& input, const std::vector<Tensor>& indices, const Tensor& values,
                  bool accumulate) {
  if (values.dtype() != input.dtype()) {
    fail("index_put: expected values of the input's dtype ", input.dtype(), ", but got ",
         values.dtype());
  }
  set_item(input, as_subscripts("index_put", indices), values, accumulate);
  return input;
}

Tensor index_put(const Tensor& input, const std::vector<Tensor>& indices, const Tensor& values,
                 bool accumulate) {
  return index_put_(clone(input), indices, values, accumulate);
}

}  // namespace steppe

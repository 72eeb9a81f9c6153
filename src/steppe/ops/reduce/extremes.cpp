#include "steppe/backend/calls/reduce.h"
#include "steppe/dispatch/allocate.h"
#include "steppe/dispatch/launch.h"
#include "steppe/graph/graph.h"
#include "steppe/ops/detail/reduced_dims.h"
#include "steppe/ops/elementwise/elementwise.h"
#include "steppe/ops/index/index.h"
#include "steppe/ops/reduce/reduce.h"
#include "steppe/ops/shape/factory.h"

namespace steppe {

using namespace detail;

namespace {

// An extreme of nothing has no value.
ReducedDims nonempty_dims(const char* op, const Tensor& input, IntList dims, bool keepdim) {
  const auto over = ReducedDims::of(op, input, dims, keepdim);
  if (over.term_count(input.sizes()) > 0) return over;
  if (dims.empty()) fail(op, ": expected some elements, but the input has shape ", input.sizes());
  fail<ErrorKind::Index>(op, ": expected the dimensions ", dims,
                         " not to be empty, but the input has shape ", input.sizes());
}

// As in PyTorch, max and min give a NaN's gradient to the NaNs, while amax and amin give NaN to
// all.
Tensor extreme(const char* node_name, Reduction reduction, const Tensor& input, ReducedDims over,
               bool nans_tie) {
  Tensor result = over.reduce(reduction, input, input.dtype());
  if (!wants_grad(input)) return result;
  record(node_name, {result}, {input}, {input, result}, [over, nans_tie](Backward& b) {
    const Tensor x = b.saved(0);
    Tensor ties = eq(x, over.restore(b.saved(1), x.sizes()));
    if (nans_tie) ties = ties | isnan(x);
    const Tensor share = over.restore(b.grad(), x.sizes()) /
                         over.keeping().reduce(Reduction::Sum, ties, compute_type(x.dtype()));
    b.give(0, nans_tie ? where(ties, share, 0) : share * ties);
  });
  return result;
}

ValuesAndIndices extreme_along(const char* op, const char* node_name, Reduction reduction,
                               const Tensor& input, std::int64_t dim, bool keepdim) {
  const auto over = nonempty_dims(op, input, {dim}, keepdim);
  const Dims sizes = over.result_sizes(input.sizes());
  Tensor values = allocate(sizes, input.dtype(), input.device());
  Tensor indices = allocate(sizes, DType::Int64, input.device());
  launch<kernel::Reduce>(over.params(reduction), {.values = values, .positions = indices},
                         {.source = input, .centre = Tensor()});
  if (wants_grad(input)) {
    record(node_name, {values}, {input}, {indices}, [over, dim](Backward& b) {
      const TensorType& type = b.input_type(0);
      if (type.sizes.empty()) return b.give(0, b.grad());
      b.give(0, scatter_(zeros(type.sizes, {.dtype = type.dtype, .device = type.device}), dim,
                         over.restore(b.saved(0), type.sizes), over.restore(b.grad(), type.sizes)));
    });
  }
  return {std::move(values), std::move(indices)};
}

Tensor position_of_extreme(const char* op, Reduction reduction, const Tensor& input,
                           std::optional<std::int64_t> dim, bool keepdim) {
  if (input.dtype() == DType::Bool) fail(op, ": expected numbers, but the input holds bool");
  if (!dim && input.numel() == 0) {
    fail<ErrorKind::Index>(op, ": expected some elements, but the input has shape ", input.sizes());
  }
  const auto over = nonempty_dims(op, input, dim ? IntList(&*dim, 1) : IntList(), keepdim);
  Tensor indices = allocate(over.result_sizes(input.sizes()), DType::Int64, input.device());
  launch<kernel::Reduce>(over.params(reduction), {.values = Tensor(), .positions = indices},
                         {.source = input, .centre = Tensor()});
  return indices;
}

}  // namespace

Tensor amax(const Tensor& input, IntList dims, bool keepdim) {
  const auto over = nonempty_dims("amax", input, dims, keepdim);
  return extreme("AmaxBackward0", Reduction::Max, input, over, false);
}

Tensor amin(const Tensor& input, IntList dims, bool keepdim) {
  const auto over = nonempty_dims("amin", input, dims, keepdim);
  return extreme("AminBackward0", Reduction::Min, input, over, false);
}

Tensor max(const Tensor& input) {
  return extreme("MaxBackward1", Reduction::Max, input, nonempty_dims("max", input, {}, false),
                 true);
}

Tensor min(const Tensor& input) {
  return extreme("MinBackward1", Reduction::Min, input, nonempty_dims("min", input, {}, false),
                 true);
}

ValuesAndIndices max(const Tensor& input, std::int64_t dim, bool keepdim) {
  return extreme_along("max", "MaxBackward0", Reduction::Max, input, dim, keepdim);
}

ValuesAndIndices min(const Tensor& input, std::int64_t dim, bool keepdim) {
  return extreme_along("min", "MinBackward0", Reduction::Min, input, dim, keepdim);
}

Tensor argmax(const Tensor& input, std::optional<std::int64_t> dim, bool keepdim) {
  return position_of_extreme("argmax", Reduction::Max, input, dim, keepdim);
}

Tensor argmin(const Tensor& input, std::optional<std::int64_t> dim, bool keepdim) {
  return position_of_extreme("argmin", Reduction::Min, input, dim, keepdim);
}

}  // namespace steppe

#include "steppe/backend/calls/reduce.h"
#include "steppe/dispatch/allocate.h"
#include "steppe/dispatch/launch.h"
#include "steppe/dispatch/op.h"
#include "steppe/graph/graph.h"
#include "steppe/ops/detail/prelude.h"
#include "steppe/ops/detail/reduced_dims.h"
#include "steppe/ops/elementwise/elementwise.h"
#include "steppe/ops/index/index.h"
#include "steppe/ops/reduce/reduce.h"
#include "steppe/ops/shape/factory.h"

namespace steppe {

namespace {

constexpr Op kAmax{"amax", "AmaxBackward0"};
constexpr Op kAmin{"amin", "AminBackward0"};
constexpr Op kMax{"max", "MaxBackward0"};
constexpr Op kMin{"min", "MinBackward0"};
constexpr Op kMaxOfAll{"max", "MaxBackward1"};
constexpr Op kMinOfAll{"min", "MinBackward1"};
constexpr Op kArgmax{"argmax"};
constexpr Op kArgmin{"argmin"};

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
Tensor extreme(const Op& op, Reduction reduction, const Tensor& input, IntList dims, bool keepdim,
               bool nans_tie) {
  if (has_op_mode()) {
    return call_in_mode(op, extreme, op, reduction, input, dims, keepdim, nans_tie);
  }
  const auto over = nonempty_dims(op.name, input, dims, keepdim);
  Tensor result = over.reduce(reduction, input, input.dtype());
  if (!wants_grad(input)) return result;
  record(op.node_name, {result}, {input}, {input, result}, [over, nans_tie](Backward& b) {
    const Tensor x = b.saved(0);
    Tensor ties = eq(x, over.restore(b.saved(1), x.sizes()));
    if (nans_tie) ties = ties | isnan(x);
    const Tensor share = over.restore(b.grad(), x.sizes()) /
                         over.keeping().reduce(Reduction::Sum, ties, compute_type(x.dtype()));
    b.give(0, nans_tie ? where(ties, share, 0) : share * ties);
  });
  return result;
}

ValuesAndIndices extreme_along(const Op& op, Reduction reduction, const Tensor& input,
                               std::int64_t dim, bool keepdim) {
  if (has_op_mode()) return call_in_mode(op, extreme_along, op, reduction, input, dim, keepdim);
  const auto over = nonempty_dims(op.name, input, {dim}, keepdim);
  const Dims sizes = over.result_sizes(input.sizes());
  Tensor values = allocate(sizes, input.dtype(), input.device());
  Tensor indices = allocate(sizes, DType::Int64, input.device());
  launch<kernel::Reduce>(over.params(reduction), {.values = values, .positions = indices},
                         {.source = input, .centre = Tensor()});
  if (wants_grad(input)) {
    record(op.node_name, {values}, {input}, {indices}, [over, dim](Backward& b) {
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
  return extreme(kAmax, Reduction::Max, input, dims, keepdim, false);
}

Tensor amin(const Tensor& input, IntList dims, bool keepdim) {
  return extreme(kAmin, Reduction::Min, input, dims, keepdim, false);
}

std::pair<Tensor, Tensor> aminmax(const Tensor& input, IntList dims, bool keepdim) {
  return {amin(input, dims, keepdim), amax(input, dims, keepdim)};
}

Tensor max(const Tensor& input) {
  return extreme(kMaxOfAll, Reduction::Max, input, {}, false, true);
}

Tensor min(const Tensor& input) {
  return extreme(kMinOfAll, Reduction::Min, input, {}, false, true);
}

ValuesAndIndices max(const Tensor& input, std::int64_t dim, bool keepdim) {
  return extreme_along(kMax, Reduction::Max, input, dim, keepdim);
}

ValuesAndIndices min(const Tensor& input, std::int64_t dim, bool keepdim) {
  return extreme_along(kMin, Reduction::Min, input, dim, keepdim);
}

Tensor argmax(const Tensor& input, std::optional<std::int64_t> dim, bool keepdim) {
  if (has_op_mode()) return call_in_mode(kArgmax, argmax, input, dim, keepdim);
  return position_of_extreme("argmax", Reduction::Max, input, dim, keepdim);
}

Tensor argmin(const Tensor& input, std::optional<std::int64_t> dim, bool keepdim) {
  if (has_op_mode()) return call_in_mode(kArgmin, argmin, input, dim, keepdim);
  return position_of_extreme("argmin", Reduction::Min, input, dim, keepdim);
}

}  // namespace steppe

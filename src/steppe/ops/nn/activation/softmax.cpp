#include "steppe/ops/nn/activation/softmax.h"

#include "steppe/backend/calls/softmax.h"
#include "steppe/dispatch/allocate.h"
#include "steppe/dispatch/launch.h"
#include "steppe/dispatch/op.h"
#include "steppe/graph/graph.h"
#include "steppe/ops/detail/prelude.h"
#include "steppe/ops/elementwise/elementwise.h"
#include "steppe/ops/reduce/reduce.h"
#include "steppe/ops/shape/copy.h"
#include "steppe/ops/shape/view.h"

namespace steppe {

namespace {

constexpr Op kSoftmax{"softmax", "SoftmaxBackward0"};
constexpr Op kLogSoftmax{"log_softmax", "LogSoftmaxBackward0"};

Tensor softmax_backward(SoftmaxParams params, const Tensor& grad, const Tensor& output);

void differentiate_backward(SoftmaxParams params, Backward& b) {
  const Tensor &outer = b.grad(), grad = b.saved(0), output = b.saved(1);
  const auto total = [&](const Tensor& terms) { return sum(terms, {params.dim}, true); };
  if (params.log) {
    const Tensor weighted = outer * exp(output);
    if (b.wants(0)) b.give(0, outer - total(weighted));
    if (b.wants(1)) b.give(1, weighted * -total(grad));
  } else {
    if (b.wants(0)) b.give(0, softmax_backward(params, outer, output));
    if (b.wants(1)) b.give(1, outer * (grad - total(grad * output)) - grad * total(outer * output));
  }
}

Tensor softmax_backward(SoftmaxParams params, const Tensor& grad, const Tensor& output) {
  Tensor result = allocate(output.sizes(), output.dtype(), output.device());
  launch<kernel::SoftmaxBackward>(params, {result}, {grad, output});
  if (wants_grad(grad, output)) {
    record(params.log ? "LogSoftmaxBackwardDataBackward0" : "SoftmaxBackwardDataBackward0",
           {result}, {grad, output}, {grad, output},
           [params](Backward& b) { differentiate_backward(params, b); });
  }
  return result;
}

Tensor softmax_forward(bool take_log, const Tensor& input, std::int64_t dim) {
  const Op& op = take_log ? kLogSoftmax : kSoftmax;
  const SoftmaxParams params{wrap_dim(op.name, dim, input.dim()), take_log};
  if (!is_floating(input.dtype())) {
    fail<ErrorKind::NotImplemented>(op.name, ": expected a floating input, but got ",
                                    input.dtype());
  }
  if (input.dim() == 0) return squeeze(softmax_forward(take_log, unsqueeze(input, 0), 0));
  Tensor output = allocate(input.sizes(), input.dtype(), input.device());
  launch<kernel::SoftmaxForward>(params, {output}, {input});
  if (wants_grad(input)) {
    record(op.node_name, {output}, {input}, {output},
           [params](Backward& b) { b.give(0, softmax_backward(params, b.grad(), b.saved(0))); });
  }
  return output;
}

}  // namespace

Tensor softmax(const Tensor& input, std::int64_t dim, std::optional<DType> dtype) {
  if (has_op_mode()) return call_in_mode(kSoftmax, softmax, input, dim, dtype);
  return dtype ? softmax_forward(false, to(input, *dtype), dim)
               : softmax_forward(false, input, dim);
}

Tensor log_softmax(const Tensor& input, std::int64_t dim, std::optional<DType> dtype) {
  if (has_op_mode()) return call_in_mode(kLogSoftmax, log_softmax, input, dim, dtype);
  return dtype ? softmax_forward(true, to(input, *dtype), dim) : softmax_forward(true, input, dim);
}

}  // namespace steppe

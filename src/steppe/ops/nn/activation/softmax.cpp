#include "steppe/ops/nn/activation/softmax.h"

#include "steppe/backend/calls/softmax.h"
#include "steppe/dispatch/allocate.h"
#include "steppe/dispatch/launch.h"
#include "steppe/graph/graph.h"
#include "steppe/ops/elementwise/elementwise.h"
#include "steppe/ops/reduce/reduce.h"
#include "steppe/ops/shape/copy.h"
#include "steppe/ops/shape/view.h"

namespace steppe {

using namespace detail;

namespace {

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

Tensor normalize(bool take_log, const Tensor& input, std::int64_t dim) {
  const char* op = take_log ? "log_softmax" : "softmax";
  const SoftmaxParams params{wrap_dim(op, dim, input.dim()), take_log};
  if (!is_floating(input.dtype())) {
    fail<ErrorKind::NotImplemented>(op, ": expected a floating input, but got ", input.dtype());
  }
  if (input.dim() == 0) return squeeze(normalize(take_log, unsqueeze(input, 0), 0));
  Tensor output = allocate(input.sizes(), input.dtype(), input.device());
  launch<kernel::SoftmaxForward>(params, {output}, {input});
  if (wants_grad(input)) {
    record(take_log ? "LogSoftmaxBackward0" : "SoftmaxBackward0", {output}, {input}, {output},
           [params](Backward& b) { b.give(0, softmax_backward(params, b.grad(), b.saved(0))); });
  }
  return output;
}

}  // namespace

Tensor softmax(const Tensor& input, std::int64_t dim, std::optional<DType> dtype) {
  return dtype ? normalize(false, to(input, *dtype), dim) : normalize(false, input, dim);
}

Tensor log_softmax(const Tensor& input, std::int64_t dim, std::optional<DType> dtype) {
  return dtype ? normalize(true, to(input, *dtype), dim) : normalize(true, input, dim);
}

}  // namespace steppe

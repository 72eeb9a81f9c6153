#include "steppe/ops/nn/activation/prelu.h"

#include <utility>

#include "steppe/backend/calls/prelu.h"
#include "steppe/dispatch/allocate.h"
#include "steppe/dispatch/launch.h"
#include "steppe/dispatch/op.h"
#include "steppe/graph/graph.h"
#include "steppe/ops/detail/prelude.h"
#include "steppe/ops/detail/window.h"
#include "steppe/ops/elementwise/elementwise.h"
#include "steppe/ops/reduce/reduce.h"
#include "steppe/ops/shape/view.h"

namespace steppe {
namespace detail {
namespace {

constexpr Op kPrelu{"prelu", "PreluKernelBackward0"};

// The shape in which `channels` slopes broadcast against the input.
Dims slope_shape(const Tensor& input, std::int64_t channels) {
  Dims sizes(input.dim(), 1);
  if (input.dim() > 1) sizes[1] = channels;
  return sizes;
}

void second_derivatives(Backward& b) {
  const Tensor grad = b.saved(0);
  const Tensor input = b.saved(1);
  const Tensor slope = b.saved(2);
  const Dims shape = slope_shape(input, slope.numel());
  const Tensor positive = gt(input, 0);
  Tensor for_grad;
  if (const Tensor& outer = b.grad(0); outer.defined()) {
    if (b.wants(0)) for_grad = where(positive, outer, outer * reshape(slope, shape));
    if (b.wants(2)) {
      b.give(2, reshape(sum_to_size(where(positive, 0, outer * grad), shape), slope.sizes()));
    }
  }
  if (b.grad(1).defined()) {
    const Tensor outer = reshape(b.grad(1), shape);
    if (b.wants(0)) {
      const Tensor through_slope = where(positive, 0, input * outer);
      for_grad = for_grad.defined() ? for_grad + through_slope : through_slope;
    }
    if (b.wants(1)) b.give(1, where(positive, 0, grad * outer));
  } else if (b.wants(1)) {
    b.give(1, zero_gradient(b.input_type(1)));
  }
  b.give(0, std::move(for_grad));
}

// The gradients of the input and of the slope, in one pass.
std::pair<Tensor, Tensor> prelu_backward(const Tensor& grad, const Tensor& input,
                                         const Tensor& slope, bool for_input, bool for_slope) {
  Tensor input_grad = for_input ? allocate_like(input) : Tensor();
  Tensor slope_grad = for_slope ? allocate_like(slope) : Tensor();
  launch<kernel::PreluBackward>({input_grad, slope_grad}, {grad, input, slope});
  if (wants_grad(grad, input, slope)) {
    record("PreluKernelBackwardBackward0", {input_grad, slope_grad}, {grad, input, slope},
           {grad, input, slope}, &second_derivatives);
  }
  return {std::move(input_grad), std::move(slope_grad)};
}

void check_slopes(const Tensor& input, const Tensor& weight) {
  if (input.dtype() != weight.dtype()) {
    fail("prelu: expected input and weight of one dtype, but got ", input.dtype(), " and ",
         weight.dtype());
  }
  if (!is_floating(input.dtype())) {
    fail<ErrorKind::NotImplemented>("prelu: expected a floating input, but got ", input.dtype());
  }
  if (weight.dim() > 1) {
    fail("prelu: expected a 0-d or 1-d weight, but got one of shape ", weight.sizes());
  }
  const std::int64_t channels = input.dim() > 1 ? input.sizes()[1] : 1;
  if (weight.numel() != 1 && weight.numel() != channels) {
    fail("prelu: weight has ", weight.numel(), " slopes, but input of shape ", input.sizes(),
         " has ", channels, channels == 1 ? " channel" : " channels");
  }
}

}  // namespace
}  // namespace detail

Tensor prelu(const Tensor& input, const Tensor& weight) {
  if (has_op_mode()) return call_in_mode(kPrelu, prelu, input, weight);
  check_slopes(input, weight);
  if (weight.dim() == 0) return prelu(input, unsqueeze(weight, 0));
  Tensor output = allocate_like(input);
  launch<kernel::PreluForward>({output}, {.input = input, .slope = weight});
  if (wants_grad(input, weight)) {
    record(kPrelu.node_name, {output}, {input, weight}, {input, weight}, [](Backward& b) {
      auto [input_grad, slope_grad] =
          prelu_backward(b.grad(), b.saved(0), b.saved(1), b.wants(0), b.wants(1));
      b.give(0, std::move(input_grad));
      b.give(1, std::move(slope_grad));
    });
  }
  return output;
}

}  // namespace steppe

#include "steppe/ops/nn/norm/batch_norm.h"

#include "steppe/backend/calls/batch_norm.h"
#include "steppe/dispatch/allocate.h"
#include "steppe/dispatch/launch.h"
#include "steppe/dispatch/op.h"
#include "steppe/graph/graph.h"
#include "steppe/ops/detail/inplace.h"
#include "steppe/ops/detail/prelude.h"
#include "steppe/ops/elementwise/elementwise.h"
#include "steppe/ops/reduce/reduce.h"
#include "steppe/ops/shape/copy.h"
#include "steppe/ops/shape/view.h"

namespace steppe {

namespace {

constexpr Op kBatchNorm{"batch_norm", "NativeBatchNormBackward0"};

void check_per_channel(const char* name, const Tensor& values, const Tensor& input) {
  if (!values.defined()) return;
  if (values.numel() != input.size(1) || values.dim() != 1) {
    fail(kBatchNorm.name, ": expected ", name, " of shape (", input.size(1),
         ",) for an input of shape ", input.sizes(), ", but got ", values.sizes());
  }
  if (values.dtype() != input.dtype() && values.dtype() != compute_type(input.dtype())) {
    fail(kBatchNorm.name, ": expected ", name, " of the input's dtype ", input.dtype(),
         ", but got ", values.dtype());
  }
}

void check_statistics(const Tensor& input, const Tensor& running_mean, const Tensor& running_var,
                      bool training) {
  check_per_channel("running_mean", running_mean, input);
  check_per_channel("running_var", running_var, input);
  if (!training && !(running_mean.defined() && running_var.defined())) {
    fail(kBatchNorm.name, ": evaluation needs running_mean and running_var");
  }
  if (running_mean.defined() != running_var.defined()) {
    fail<ErrorKind::Value>(kBatchNorm.name,
                           ": expected both running_mean and running_var, or neither");
  }
  if (wants_grad(running_mean, running_var)) {
    fail(kBatchNorm.name, ": the running statistics have no gradient, but they require one");
  }
  if (training && running_mean.defined()) {
    check_writable(kBatchNorm.name, running_mean, false);
    check_writable(kBatchNorm.name, running_var, false);
  }
}

Tensor allocate_output(const Tensor& input) {
  const bool channels_last = !input.is_contiguous() && (input.dim() == 4 || input.dim() == 5) &&
                             (is_channels_last(input.sizes(), input.strides()) ||
                              suggests_channels_last(input.sizes(), input.strides()));
  return allocate(input.sizes(), channels_last, input.dtype(), input.device());
}

// What the backward pass reads, in the order in which it is saved.
struct Saved {
  explicit Saved(const Backward& b)
      : input(b.saved(0)), weight(b.saved(1)), mean(b.saved(2)), inverse_std(b.saved(3)) {}

  Tensor input, weight, mean, inverse_std;
};

void batch_norm_backward(const BatchNormParams& params, Backward& b) {
  const Saved saved(b);
  const auto per_channel = [&](int i) {
    if (!b.wants(i)) return Tensor();
    return allocate(b.input_sizes(i), b.input_type(i).dtype, saved.input.device());
  };
  Tensor grads[] = {b.wants(0) ? allocate_output(saved.input) : Tensor(), per_channel(1),
                    per_channel(2)};
  launch<kernel::BatchNormBackward>(
      params, {.input_grad = grads[0], .weight_grad = grads[1], .bias_grad = grads[2]},
      {b.grad(), saved.input, saved.weight, saved.mean, saved.inverse_std});
  for (int i = 0; i < 3; ++i) b.give(i, std::move(grads[i]));
}

// The same in ordinary ops, for derivatives of any order. The saved statistics have no grad_fn, so
// the batch's are computed again.
void differentiable_backward(const BatchNormParams& params, Backward& b) {
  const Saved saved(b);
  const Tensor input = to(saved.input, saved.mean.dtype()), grad = to(b.grad(), input.dtype());
  Dims others, channel_sizes(input.dim(), 1);
  for (int d = 0; d < input.dim(); ++d) {
    if (d != 1) others.push_back(d);
  }
  channel_sizes[1] = input.size(1);
  const auto across = [&](const Tensor& values) { return reshape(values, channel_sizes); };
  const auto average = [&](const Tensor& values) {
    // An empty batch has no mean, and the NaN would reach the weight's derivatives.
    return input.numel() > 0 ? mean(values, others, true) : sum(values, others, true);
  };

  const Tensor deviation = input - (params.training ? average(input) : across(saved.mean));
  const Tensor inverse_std =
      params.training ? rsqrt(average(square(deviation)) + params.eps) : across(saved.inverse_std);
  const Tensor normalized = deviation * inverse_std, products = grad * normalized;
  if (b.wants(0)) {
    const Tensor scale = saved.weight.defined() ? inverse_std * across(saved.weight) : inverse_std;
    b.give(0, (params.training ? grad - average(grad) - normalized * average(products) : grad) *
                  scale);
  }
  if (b.wants(1)) b.give(1, sum(products, others));
  if (b.wants(2)) b.give(2, sum(grad, others));
}

}  // namespace

Tensor batch_norm(const Tensor& input, const Tensor& running_mean, const Tensor& running_var,
                  const Tensor& weight, const Tensor& bias, bool training, double momentum,
                  double eps) {
  if (has_op_mode()) {
    return call_in_mode(kBatchNorm, batch_norm, input, running_mean, running_var, weight, bias,
                        training, momentum, eps);
  }
  if (input.dim() == 1 && input.numel() == 0) return clone(input);  // as in PyTorch
  if (input.dim() < 2) {
    fail<ErrorKind::Index>(kBatchNorm.name, ": expected an input of shape (N, C, ...), but got ",
                           input.sizes());
  }
  if (training && input.numel() > 0 && input.numel() == input.size(1)) {
    fail<ErrorKind::Value>(kBatchNorm.name,
                           ": Expected more than 1 value per channel when training, but got ",
                           "an input of shape ", input.sizes());
  }
  if (!is_floating(input.dtype())) {
    fail<ErrorKind::NotImplemented>(kBatchNorm.name, ": expected a floating input, but got ",
                                    input.dtype());
  }
  if (!(eps >= 0))
    fail<ErrorKind::Value>(kBatchNorm.name, ": expected eps of 0 or more, but got ", eps);
  if (training && eps == 0)
    fail<ErrorKind::Value>(kBatchNorm.name, ": expected a positive eps when training");
  check_per_channel("weight", weight, input);
  check_per_channel("bias", bias, input);
  check_statistics(input, running_mean, running_var, training);

  const BatchNormParams params{training, momentum, eps};
  Tensor output = allocate_output(input);
  const Tensor mean = allocate({input.size(1)}, compute_type(input.dtype()), input.device());
  const Tensor inverse_std = allocate_like(mean), absent;
  if (training) {
    launch<kernel::BatchNormForward>(params, {output, mean, inverse_std, running_mean, running_var},
                                     {input, weight, bias, absent, absent});
  } else {
    launch<kernel::BatchNormForward>(params, {output, mean, inverse_std, absent, absent},
                                     {input, weight, bias, running_mean, running_var});
  }
  if (wants_grad(input, weight, bias)) {
    record(kBatchNorm.node_name, {output}, {input, weight, bias},
           {input, weight, mean, inverse_std}, [params](Backward& b) {
             is_grad_enabled() ? differentiable_backward(params, b)
                               : batch_norm_backward(params, b);
           });
  }
  return output;
}

}  // namespace steppe

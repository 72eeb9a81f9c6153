#include "steppe/ops/nn/norm/row_norm.h"

#include <limits>

#include "steppe/backend/calls/row_norm.h"
#include "steppe/dispatch/allocate.h"
#include "steppe/dispatch/launch.h"
#include "steppe/dispatch/op.h"
#include "steppe/graph/graph.h"
#include "steppe/ops/detail/layer_parts.h"
#include "steppe/ops/detail/prelude.h"
#include "steppe/ops/elementwise/elementwise.h"
#include "steppe/ops/nn/norm/batch_norm.h"
#include "steppe/ops/shape/view.h"

namespace steppe {

namespace {

constexpr Op kLayerNorm{"layer_norm", "NativeLayerNormBackward0"};
constexpr Op kRmsNorm{"rms_norm", "RmsNormBackward0"};
constexpr Op kGroupNorm{"group_norm", "NativeGroupNormBackward0"};
constexpr Op kInstanceNorm{"instance_norm", "InstanceNormBackward0"};

// The kernel's arithmetic in ordinary ops: for devices that lack it, and for higher derivatives.
class Composed {
 public:
  Composed(const RowNormParams& params, const Tensor& input) : params_(params) {
    const Tensor rows = as_rows(input);
    Tensor deviation = rows;
    // The second pass removes the mean's rounding error, which a small variance would magnify.
    for (int pass = 0; params.centred && pass < 2; ++pass) {
      deviation = deviation - average(deviation);
    }
    inverse_std_ = rsqrt(average(square(deviation)) + params.eps);
    normalized_ = deviation * inverse_std_;
  }

  Tensor forward(const Tensor& weight, const Tensor& bias) const {
    const Tensor scaled = weight.defined() ? normalized_ * across(weight) : normalized_;
    return bias.defined() ? scaled + across(bias) : scaled;
  }

  void backward(Backward& b, const Tensor& weight) const {
    const Tensor grad = as_rows(b.grad());
    const auto give = [&](int i, const Tensor& value) {
      b.give(i, reshape(value, b.input_sizes(i)));
    };
    if (b.wants(0)) {
      const Tensor scaled = weight.defined() ? grad * across(weight) : grad;
      const Tensor rest = scaled - normalized_ * average(scaled * normalized_);
      give(0, (params_.centred ? rest - average(scaled) : rest) * inverse_std_);
    }
    if (b.wants(1)) give(1, sum(grad * normalized_, {0, 3}));
    if (b.wants(2)) give(2, sum(grad, {0, 3}));
  }

 private:
  Tensor as_rows(const Tensor& x) const {
    const std::int64_t sample = params_.groups * params_.channels * params_.run;
    return reshape(to(x, compute_type(x.dtype())), {sample > 0 ? x.numel() / sample : 0,
                                                    params_.groups, params_.channels, params_.run});
  }
  Tensor across(const Tensor& x) const { return reshape(x, {params_.groups, params_.channels, 1}); }
  static Tensor average(const Tensor& x) { return mean(x, {2, 3}, true); }

  RowNormParams params_;
  Tensor inverse_std_, normalized_;
};

void row_norm_backward(const RowNormParams& params, bool channels_last, Backward& b) {
  const Tensor input = b.saved(0);
  Tensor grads[3];
  for (int i = 0; i < 3; ++i) {
    if (!b.wants(i)) continue;
    grads[i] =
        allocate(b.input_sizes(i), i == 0 && channels_last, b.input_type(i).dtype, input.device());
  }
  launch<kernel::RowNormBackward>(
      params, {.input_grad = grads[0], .weight_grad = grads[1], .bias_grad = grads[2]},
      {.grad = b.grad(),
       .input = input,
       .weight = b.saved(1),
       .mean = b.saved(2),
       .inverse_std = b.saved(3)});
  for (int i = 0; i < 3; ++i) b.give(i, std::move(grads[i]));
}

// The weight and the bias are 1-d.
Tensor row_norm(const char* node_name, const RowNormParams& params, const Tensor& input,
                const Tensor& weight, const Tensor& bias, bool channels_last = false) {
  Tensor output = allocate(input.sizes(), channels_last, input.dtype(), input.device());
  if (!has_kernel<kernel::RowNormForward>(input) || input.numel() == 0) {
    return copy_(output, reshape(Composed(params, input).forward(weight, bias), input.sizes()));
  }
  const Tensor mean = allocate({input.numel() / (params.channels * params.run)},
                               compute_type(input.dtype()), input.device());
  const Tensor inverse_std = allocate_like(mean);
  launch<kernel::RowNormForward>(params, {output, mean, inverse_std}, {input, weight, bias});
  if (wants_grad(input, weight, bias)) {
    record(node_name, {output}, {input, weight, bias}, {input, weight, mean, inverse_std},
           [params, channels_last](Backward& b) {
             if (!is_grad_enabled()) return row_norm_backward(params, channels_last, b);
             Composed(params, b.saved(0)).backward(b, b.saved(1));
           });
  }
  return output;
}

// Checks a weight, a bias or a running statistic, and gives it as 1-d.
Tensor flat(const char* op, const char* name, const Tensor& values, IntList sizes,
            const Tensor& input) {
  if (!values.defined()) return values;
  if (values.sizes() != sizes) {
    fail(op, ": expected ", name, " of shape ", sizes, " for an input of shape ", input.sizes(),
         ", but got ", values.sizes());
  }
  if (values.dtype() != input.dtype() && values.dtype() != compute_type(input.dtype())) {
    fail(op, ": expected ", name, " of the input's dtype ", input.dtype(), ", but got ",
         values.dtype());
  }
  return values.dim() == 1 ? values : flatten(values);
}

RowNormParams over_last(const char* op, const Tensor& input, IntList shape, double eps,
                        bool centred) {
  if (shape.empty() || shape.size() > input.sizes().size() ||
      shape != IntList(input.sizes().last(shape.size()))) {
    fail(op, ": expected an input whose shape ends in ", shape,
         ", of at least one dimension, but got ", input.sizes());
  }
  check_floating(op, input);
  return {1, checked_numel(op, shape), 1, eps, centred};
}

RowNormParams over_groups(const char* op, const Tensor& input, std::int64_t groups, double eps) {
  if (groups <= 0 || input.size(1) % groups != 0) {
    fail(op, ": expected a number of groups that divides the channels of an input of shape ",
         input.sizes(), ", but got ", groups);
  }
  check_floating(op, input);
  return {groups, input.size(1) / groups, checked_numel(op, input.sizes().subspan(2)), eps, true};
}

void track(const Tensor& input, const Tensor& running_mean, const Tensor& running_var,
           double momentum) {
  const NoGrad no_grad;
  const Tensor planes = flatten(to(input, compute_type(input.dtype())), 2);
  const auto move = [&](const Tensor& running, const Tensor& per_sample) {
    lerp_(running, to(mean(per_sample, {0}), running.dtype()), momentum);
  };
  move(running_mean, mean(planes, {2}));
  move(running_var, var(planes, {2}));
}

}  // namespace

Tensor layer_norm(const Tensor& input, IntList normalized_shape, const Tensor& weight,
                  const Tensor& bias, double eps) {
  if (has_op_mode()) {
    return call_in_mode(kLayerNorm, layer_norm, input, normalized_shape, weight, bias, eps);
  }
  const char* op = kLayerNorm.name;
  const RowNormParams params = over_last(op, input, normalized_shape, eps, true);
  return row_norm(kLayerNorm.node_name, params, input,
                  flat(op, "weight", weight, normalized_shape, input),
                  flat(op, "bias", bias, normalized_shape, input));
}

Tensor rms_norm(const Tensor& input, IntList normalized_shape, const Tensor& weight,
                std::optional<double> eps) {
  if (has_op_mode()) return call_in_mode(kRmsNorm, rms_norm, input, normalized_shape, weight, eps);
  const char* op = kRmsNorm.name;
  const double precision = input.dtype() == DType::Float64 ? std::numeric_limits<double>::epsilon()
                                                           : std::numeric_limits<float>::epsilon();
  const RowNormParams params =
      over_last(op, input, normalized_shape, eps.value_or(precision), false);
  return row_norm(kRmsNorm.node_name, params, input,
                  flat(op, "weight", weight, normalized_shape, input), {});
}

Tensor group_norm(const Tensor& input, std::int64_t num_groups, const Tensor& weight,
                  const Tensor& bias, double eps) {
  if (has_op_mode()) {
    return call_in_mode(kGroupNorm, group_norm, input, num_groups, weight, bias, eps);
  }
  const char* op = kGroupNorm.name;
  if (input.dim() < 2)
    fail(op, ": expected an input of shape (N, C, ...), but got ", input.sizes());
  if (checked_numel(op, input.sizes().subspan(1)) == 0) {
    fail(op, ": expected some elements in each group, but got shape ", input.sizes());
  }
  const RowNormParams params = over_groups(op, input, num_groups, eps);
  const bool channels_last = (input.dim() == 4 || input.dim() == 5) &&
                             suggests_channels_last(input.sizes(), input.strides());
  return row_norm(kGroupNorm.node_name, params, input,
                  flat(op, "weight", weight, {input.size(1)}, input),
                  flat(op, "bias", bias, {input.size(1)}, input), channels_last);
}

Tensor instance_norm(const Tensor& input, const Tensor& running_mean, const Tensor& running_var,
                     const Tensor& weight, const Tensor& bias, bool use_input_stats,
                     double momentum, double eps) {
  if (has_op_mode()) {
    return call_in_mode(kInstanceNorm, instance_norm, input, running_mean, running_var, weight,
                        bias, use_input_stats, momentum, eps);
  }
  const char* op = kInstanceNorm.name;
  if (!use_input_stats) {
    return contiguous(batch_norm(input, running_mean, running_var, weight, bias, false, 0, eps));
  }
  if (input.dim() < 3 || checked_numel(op, input.sizes().subspan(2)) == 1) {
    fail<ErrorKind::Value>(op, ": Expected more than 1 spatial element when training, but got an ",
                           "input of shape ", input.sizes());
  }
  if (running_mean.defined() != running_var.defined()) {
    fail<ErrorKind::Value>(op, ": expected both running_mean and running_var, or neither");
  }
  const auto per_channel = [&](const char* name, const Tensor& values) {
    return flat(op, name, values, {input.size(1)}, input);
  };
  const RowNormParams params =
      over_groups(op, input, std::max<std::int64_t>(input.size(1), 1), eps);
  Tensor output = row_norm(kInstanceNorm.node_name, params, input, per_channel("weight", weight),
                           per_channel("bias", bias));
  if (running_mean.defined() && input.numel() > 0) {
    track(input, per_channel("running_mean", running_mean), per_channel("running_var", running_var),
          momentum);
  }
  return output;
}

}  // namespace steppe

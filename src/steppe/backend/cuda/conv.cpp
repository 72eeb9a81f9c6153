// The three convolution kernels: chooses between cuDNN and the direct kernels, and stages operands.
#include <algorithm>

#include "steppe/backend/cuda/libraries/libraries.h"

namespace steppe::detail::gpu {
namespace {

// cuDNN wants two spatial dimensions or three.
Convolution with_two_spatial_dims(Convolution problem) {
  ConvParams& params = problem.params;
  if (params.spatial_dims > 1) return problem;
  params = {
      2, {1, params.stride[0]}, {0, params.pad_before[0]}, {1, params.dilation[0]}, params.groups};
  for (View* operand : {&problem.input, &problem.weight, &problem.output}) {
    operand->strides.insert(2, operand->strides[2] * operand->sizes[2]);
    operand->sizes.insert(2, 1);
  }
  return problem;
}

// The trailing padding that gives the output its size: equal to the leading one where that does,
// as more engines take it. It is negative where the windows stop short of the input's end.
int64_t implied_padding(const Convolution& problem, int d) {
  const ConvParams& params = problem.params;
  const int64_t reach = (problem.output.sizes[2 + d] - 1) * params.stride[d] +
                        (problem.weight.sizes[2 + d] - 1) * params.dilation[d] + 1;
  const int64_t least = reach - params.pad_before[d] - problem.input.sizes[2 + d];
  return std::clamp(params.pad_before[d], least, least + params.stride[d] - 1);
}

bool run_dense(const Convolution& problem, const int64_t (&pad_after)[3]) {
  const View& model =
      problem.kernel == Kernel::conv_backward_weight ? problem.input : problem.written();
  const bool channels_last =
      model.fastest_dim() == 1 && model.sizes[1] * model.sizes[0] < model.numel();
  const auto stage = [&](const View& operand) {
    const Dims strides =
        channels_last ? channels_last_strides(operand.sizes) : contiguous_strides(operand.sizes);
    return &operand == &problem.written() ? stand_in(operand, strides)
                                          : with_strides(operand, strides);
  };
  const Staged input = stage(problem.input), weight = stage(problem.weight),
               output = stage(problem.output);
  const Convolution staged{problem.kernel, problem.params, input, weight, output};
  if (!dnn_convolve(staged, pad_after)) return false;
  if (staged.written().data != problem.written().data) copy(problem.written(), staged.written());
  return true;
}

// Few of cuDNN's engines take uneven padding, so the input is first given an explicit border, or
// cut short, to leave only what is the same on both sides.
bool run_with_even_padding(const Convolution& problem) {
  int64_t pad_after[3] = {};
  Convolution even = problem;
  Dims sizes = problem.input.sizes, starts(sizes.size(), 0);
  bool is_even = true;
  for (int d = 0; d < problem.params.spatial_dims; ++d) {
    const int64_t before = problem.params.pad_before[d], after = implied_padding(problem, d);
    if (before < 0) return false;
    pad_after[d] = even.params.pad_before[d] = std::clamp<int64_t>(after, 0, before);
    starts[2 + d] = before - pad_after[d];
    sizes[2 + d] += before + after - 2 * pad_after[d];
    is_even = is_even && before == after;
  }
  if (is_even) return run_dense(problem, pad_after);

  const Staged bordered(problem.input.dtype, sizes,
                        dense_strides_like(sizes, problem.input.strides));
  View inside = bordered, covered = problem.input;
  for (int d = 2; d < inside.ndim(); ++d) {
    const int64_t length = std::clamp<int64_t>(sizes[d] - starts[d], 0, covered.sizes[d]);
    inside = inside.narrowed(d, starts[d], length);
    covered = covered.narrowed(d, 0, length);
  }
  even.input = bordered;
  if (problem.kernel != Kernel::conv_backward_input) {
    fill_with_zeros(bordered);
    copy(inside, covered);
    return run_dense(even, pad_after);
  }
  if (!run_dense(even, pad_after)) return false;
  if (covered.numel() != problem.input.numel()) fill_with_zeros(problem.input);
  copy(covered, inside);
  return true;
}

void convolve(const Convolution& problem, const View& bias) {
  if (problem.written().numel() == 0) return;
  const View channel_bias = bias.data ? bias.along(1, problem.output.ndim()) : View();
  if (problem.input.numel() == 0 || problem.weight.numel() == 0 || problem.output.numel() == 0) {
    return bias.data ? copy(problem.output, channel_bias) : fill_with_zeros(problem.written());
  }
  const bool is_depthwise = problem.params.groups > 1 && problem.weight.sizes[1] == 1;
  if (is_depthwise || !run_with_even_padding(with_two_spatial_dims(problem))) {
    return convolve_directly(problem, bias);
  }
  if (bias.data) apply(Formula::add, problem.output, problem.output, channel_bias);
}

}  // namespace

void entry::conv_forward(const CallOf<kernel::ConvForward>& call) {
  convolve({call.kernel, call.params, call.in.input, call.in.weight, call.out.output},
           View(call.in.bias));
}

void entry::conv_backward_input(const CallOf<kernel::ConvBackwardInput>& call) {
  convolve({call.kernel, call.params, call.out.input_grad, call.in.weight, call.in.grad}, {});
}

void entry::conv_backward_weight(const CallOf<kernel::ConvBackwardWeight>& call) {
  convolve({call.kernel, call.params, call.in.input, call.out.weight_grad, call.in.grad}, {});
}

}  // namespace steppe::detail::gpu

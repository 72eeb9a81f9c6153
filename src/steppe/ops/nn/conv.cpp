#include "steppe/ops/nn/conv.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <utility>

#include "steppe/backend/calls/conv.h"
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

constexpr Op kConv1d{"conv1d", "ConvolutionBackward0"};
constexpr Op kConv2d{"conv2d", "ConvolutionBackward0"};
constexpr Op kConv3d{"conv3d", "ConvolutionBackward0"};
constexpr Op kConvTranspose1d{"conv_transpose1d", "ConvolutionBackward0"};
constexpr Op kConvTranspose2d{"conv_transpose2d", "ConvolutionBackward0"};
constexpr Op kConvTranspose3d{"conv_transpose3d", "ConvolutionBackward0"};

// sum(output * conv(input, weight)) is linear in each of the three, and each kernel is its
// derivative by one of them. So every gradient of one kernel is a call to another.
enum Role : std::uint8_t { kOutput, kInput, kWeight };

// What the kernel that writes each role reads.
constexpr Role kOperandsOf[][2] = {{kInput, kWeight}, {kOutput, kWeight}, {kOutput, kInput}};

bool has_channels_innermost(const Tensor& tensor) {
  return !tensor.is_contiguous() && tensor.strides()[1] == 1;
}

Tensor sum_for_channels(const Tensor& grad) {
  constexpr int64_t kOtherDims[] = {0, 2, 3, 4};
  return sum(grad, IntList(kOtherDims, grad.dim() - 1));
}

void add_to_channels(const Tensor& target, const Tensor& bias) {
  const NoGrad no_grad;
  Dims sizes(target.dim() - 1, 1);
  sizes[0] = bias.size(0);
  add_(target, view(bias, sizes));
}

void convolve_transposed(const Tensor& result, const ConvParams& params, const Tensor& input,
                         const Tensor& weight, const Tensor& bias) {
  if (bias.defined() && is_half(result.dtype()) && result.device().is_cpu()) {
    // The bias may cancel a sum, which must not have been rounded to 16 bits by then.
    const NoGrad no_grad;
    const Tensor sums = allocate(result.sizes(), result.strides(), DType::Float32, result.device());
    convolve_transposed(sums, params, to(input, DType::Float32), to(weight, DType::Float32), bias);
    copy_(result, sums);
    return;
  }
  launch<kernel::ConvBackwardInput>(params, {result}, {.grad = input, .weight = weight});
  if (bias.defined()) add_to_channels(result, bias);
}

Tensor contract_into(const char* node, Role role, Tensor result, const ConvParams& params,
                     const Tensor& a, const Tensor& b, const Tensor& bias = {}) {
  switch (role) {
    case kOutput:
      launch<kernel::ConvForward>(params, {result}, {.input = a, .weight = b, .bias = bias});
      break;
    case kInput: convolve_transposed(result, params, a, b, bias); break;
    case kWeight:
      launch<kernel::ConvBackwardWeight>(params, {result}, {.grad = a, .input = b});
      break;
  }
  if (!wants_grad(a, b, bias)) return result;
  const std::array channels_last{has_channels_innermost(a), has_channels_innermost(b)};
  record(node, {result}, {a, b, bias},
         {saved_if(requires_grad(b), a), saved_if(requires_grad(a), b)},
         [role, params, channels_last](Backward& backward) {
           const Tensor& grad = backward.grad();
           for (int i = 0; i < 2; ++i) {
             if (!backward.wants(i)) continue;
             const Role wanted = kOperandsOf[role][i];
             const Tensor other = backward.saved(1 - i);
             const bool grad_first = kOperandsOf[wanted][0] == role;
             Tensor gradient =
                 allocate(backward.input_sizes(i), channels_last[i], grad.dtype(), grad.device());
             backward.give(
                 i, contract_into("ConvolutionBackwardBackward0", wanted, std::move(gradient),
                                  params, grad_first ? grad : other, grad_first ? other : grad));
           }
           if (backward.wants(2)) backward.give(2, sum_for_channels(grad));
         });
  return result;
}

struct ConvCall {
  const Op& op;
  int dims;
  IntList stride, padding, dilation;
  int64_t groups;
  bool same_padding = false;
  bool transposed = false;
  IntList output_padding = {};
};

void read_per_axis(const ConvCall& call, const char* name, IntList list, int64_t least,
                   int64_t* values) {
  if (list.size() != 1 && std::cmp_not_equal(list.size(), call.dims)) {
    fail(call.op.name, ": expected ", name, " to be one integer or ", call.dims, ", but got ",
         list);
  }
  for (int i = 0; i < call.dims; ++i) {
    values[i] = list[list.size() == 1 ? 0 : i];
    if (values[i] < least) {
      fail(call.op.name, ": expected ", name, " of at least ", least, ", but got ", list);
    }
  }
}

int64_t output_channels(const ConvCall& call, const Tensor& weight) {
  return call.transposed ? weight.size(1) * call.groups : weight.size(0);
}

void check_channels(const ConvCall& call, const Tensor& input, const Tensor& weight,
                    const Tensor& bias) {
  const char* op = call.op.name;
  if (call.groups < 1) fail(op, ": expected groups of at least 1, but got ", call.groups);
  if (weight.size(0) < call.groups || weight.size(0) % call.groups != 0) {
    fail(op, ": expected a positive multiple of groups = ", call.groups,
         call.transposed ? " input" : " output", " channels, but weight of shape ", weight.sizes(),
         " has ", weight.size(0));
  }
  const int64_t expected = call.transposed ? weight.size(0) : weight.size(1) * call.groups;
  if (const int64_t channels = input.size(-call.dims - 1); channels != expected) {
    fail(op, ": weight of shape ", weight.sizes(), " with groups = ", call.groups, " expects ",
         expected, " input channels, but input of shape ", input.sizes(), " has ", channels);
  }
  const int64_t filters = output_channels(call, weight);
  if (bias.defined() && (bias.dim() != 1 || bias.size(0) != filters)) {
    fail(op, ": weight of shape ", weight.sizes(), " expects a bias of ", filters,
         " elements, but got shape ", bias.sizes());
  }
}

void check_convolution(const ConvCall& call, const Tensor& input, const Tensor& weight,
                       const Tensor& bias) {
  const char* op = call.op.name;
  if (input.dim() != call.dims + 1 && input.dim() != call.dims + 2) {
    fail(op, ": expected a ", call.dims + 1, "-d (unbatched) or ", call.dims + 2,
         "-d input, but got shape ", input.sizes());
  }
  if (weight.dim() != call.dims + 2) {
    fail(op, ": expected a ", call.dims + 2, "-d weight, but got shape ", weight.sizes());
  }
  check_channels(call, input, weight, bias);
  for (const Tensor* other : {&weight, &bias}) {
    if (other->defined() && other->dtype() != input.dtype()) {
      fail(op, ": expected the ", other == &bias ? "bias" : "weight", " to be ", input.dtype(),
           " as the input is, but got ", other->dtype());
    }
  }
  if (!is_floating(input.dtype())) {
    fail<ErrorKind::NotImplemented>(op, ": expected a floating dtype, but got ", input.dtype());
  }
}

int64_t transposed_size(const ConvCall& call, const ConvParams& params, int axis,
                        const Tensor& input, int64_t window) {
  int64_t extra[3];
  read_per_axis(call, "output_padding", call.output_padding, 0, extra);
  const int64_t stride = params.stride[axis], steps = input.size(axis - call.dims) - 1;
  if (extra[axis] >= std::max(stride, params.dilation[axis])) {
    fail(call.op.name, ": expected output_padding ", call.output_padding, " to be below stride ",
         call.stride, " or dilation ", call.dilation);
  }
  const double reach = static_cast<double>(stride) * std::abs(static_cast<double>(steps));
  if (reach + static_cast<double>(extra[axis]) > 0x1p60) {
    fail(call.op.name, ": stride ", call.stride, " and output_padding ", call.output_padding,
         " are too large");
  }
  const int64_t size = steps * stride + window + extra[axis] - 2 * params.pad_before[axis];
  if (size < 1) {
    fail(call.op.name, ": the output would have size ", size, " along spatial dimension ", axis,
         " (input of shape ", input.sizes(), ", kernel span ", window, ", stride ", call.stride,
         ", padding ", call.padding, ")");
  }
  return size;
}

// Settles one axis's padding, and returns the output's size along it.
int64_t output_size(const ConvCall& call, ConvParams& params, int axis, const Tensor& input,
                    const Tensor& weight) {
  const int64_t size = input.size(axis - call.dims), taps = weight.size(axis - call.dims);
  if (taps == 0) {
    fail(call.op.name, ": expected a kernel of at least 1 element, but got shape ", weight.sizes());
  }
  if (size == 0 && input.size(0) != 0) {
    fail(call.op.name, ": only the batch or the channels may be empty, but got shape ",
         input.sizes());
  }
  // In doubles, which cannot overflow, to bound what the integers below and the kernels may reach.
  const double reach = static_cast<double>(params.dilation[axis]) * static_cast<double>(taps - 1);
  if (reach + 2 * static_cast<double>(params.pad_before[axis]) > 0x1p60) {
    fail(call.op.name, ": padding ", call.padding, " and dilation ", call.dilation,
         " are too large");
  }
  const int64_t window = params.dilation[axis] * (taps - 1) + 1;
  if (call.transposed) return transposed_size(call, params, axis, input, window);
  if (call.same_padding) {
    if (params.stride[axis] != 1) {
      fail(call.op.name, ": padding=\"same\" needs a stride of 1, but got ", call.stride);
    }
    params.pad_before[axis] = (window - 1) / 2;
    return size;
  }
  const int64_t padded = size + 2 * params.pad_before[axis];
  if (padded < window) {
    fail(call.op.name, ": the kernel spans ", window, " along spatial dimension ", axis,
         " (weight of shape ", weight.sizes(), ", dilation ", call.dilation,
         "), but the padded input has ", padded, " (shape ", input.sizes(), ", padding ",
         call.padding, ")");
  }
  return (padded - window) / params.stride[axis] + 1;
}

Tensor convolve_batch(const Op& op, Role role, const ConvParams& params, IntList sizes,
                      const Tensor& input, const Tensor& weight, const Tensor& bias) {
  // In one dimension PyTorch heeds only the weight's layout.
  const bool channels_last = params.spatial_dims == 1
                                 ? has_channels_innermost(weight)
                                 : suggests_channels_last(input.sizes(), input.strides()) ||
                                       suggests_channels_last(weight.sizes(), weight.strides());
  return contract_into(op.node_name, role,
                       allocate(sizes, channels_last, input.dtype(), input.device()), params, input,
                       weight, bias);
}

Tensor convolve(const ConvCall& call, const Tensor& input, const Tensor& weight,
                const Tensor& bias) {
  if (has_op_mode()) return call_in_mode(call.op, convolve, call, input, weight, bias);
  check_convolution(call, input, weight, bias);
  ConvParams params{call.dims, {1, 1, 1}, {0, 0, 0}, {1, 1, 1}, call.groups};
  read_per_axis(call, "stride", call.stride, 1, params.stride);
  read_per_axis(call, "padding", call.padding, 0, params.pad_before);
  read_per_axis(call, "dilation", call.dilation, 1, params.dilation);
  const bool batched = input.dim() == weight.dim();
  Dims sizes{batched ? input.size(0) : 1, output_channels(call, weight)};
  for (int axis = 0; axis < call.dims; ++axis) {
    sizes.push_back(output_size(call, params, axis, input, weight));
  }
  const Role role = call.transposed ? kInput : kOutput;
  if (batched) return convolve_batch(call.op, role, params, sizes, input, weight, bias);
  return squeeze(convolve_batch(call.op, role, params, sizes, unsqueeze(input, 0), weight, bias),
                 {0});
}

}  // namespace

Tensor conv1d(const Tensor& input, const Tensor& weight, const Tensor& bias, IntList stride,
              IntList padding, IntList dilation, int64_t groups) {
  return convolve({kConv1d, 1, stride, padding, dilation, groups}, input, weight, bias);
}
Tensor conv1d(const Tensor& input, const Tensor& weight, const Tensor& bias, IntList stride,
              Padding padding, IntList dilation, int64_t groups) {
  return convolve({kConv1d, 1, stride, {0}, dilation, groups, padding == Padding::Same}, input,
                  weight, bias);
}
Tensor conv2d(const Tensor& input, const Tensor& weight, const Tensor& bias, IntList stride,
              IntList padding, IntList dilation, int64_t groups) {
  return convolve({kConv2d, 2, stride, padding, dilation, groups}, input, weight, bias);
}
Tensor conv2d(const Tensor& input, const Tensor& weight, const Tensor& bias, IntList stride,
              Padding padding, IntList dilation, int64_t groups) {
  return convolve({kConv2d, 2, stride, {0}, dilation, groups, padding == Padding::Same}, input,
                  weight, bias);
}
Tensor conv3d(const Tensor& input, const Tensor& weight, const Tensor& bias, IntList stride,
              IntList padding, IntList dilation, int64_t groups) {
  return convolve({kConv3d, 3, stride, padding, dilation, groups}, input, weight, bias);
}
Tensor conv3d(const Tensor& input, const Tensor& weight, const Tensor& bias, IntList stride,
              Padding padding, IntList dilation, int64_t groups) {
  return convolve({kConv3d, 3, stride, {0}, dilation, groups, padding == Padding::Same}, input,
                  weight, bias);
}

Tensor conv_transpose1d(const Tensor& input, const Tensor& weight, const Tensor& bias,
                        IntList stride, IntList padding, IntList output_padding, int64_t groups,
                        IntList dilation) {
  return convolve(
      {kConvTranspose1d, 1, stride, padding, dilation, groups, false, true, output_padding}, input,
      weight, bias);
}
Tensor conv_transpose2d(const Tensor& input, const Tensor& weight, const Tensor& bias,
                        IntList stride, IntList padding, IntList output_padding, int64_t groups,
                        IntList dilation) {
  return convolve(
      {kConvTranspose2d, 2, stride, padding, dilation, groups, false, true, output_padding}, input,
      weight, bias);
}
Tensor conv_transpose3d(const Tensor& input, const Tensor& weight, const Tensor& bias,
                        IntList stride, IntList padding, IntList output_padding, int64_t groups,
                        IntList dilation) {
  return convolve(
      {kConvTranspose3d, 3, stride, padding, dilation, groups, false, true, output_padding}, input,
      weight, bias);
}

}  // namespace steppe

#include "steppe/backend/calls/conv.h"

#include <algorithm>
#include <numeric>
#include <optional>
#include <utility>

#include "steppe/backend/cpu/block_library.h"
#include "steppe/backend/cpu/kernels/bfloat16/convolve.h"
#include "steppe/backend/cpu/kernels/conv/convolution.h"
#include "steppe/backend/cpu/kernels/conv/overhang.h"
#include "steppe/backend/cpu/kernels/conv/subpixel.h"
#include "steppe/backend/cpu/kernels/conv/volume_search.h"
#include "steppe/backend/cpu/kernels/gemm/subnormals.h"
#include "steppe/backend/cpu/kernels/loops/dense_copy.h"

// The convolution kernels, and the choice of algorithm, which follows from shapes and strides.
namespace steppe::detail::cpu::STEPPE_SIMD {
namespace {

void convolve(const Convolution& conv) {
  if ((suits_depthwise(conv) || suits_widened_depthwise(conv)) && convolve_depthwise(conv)) return;
  if (suits_pointwise(conv)) return convolve_pointwise(conv);
  if (convolve_by_pairs(conv)) return;
  if (suits_winograd(conv)) return convolve_by_winograd(conv);
  if (suits_rows(conv)) return convolve_by_rows(conv);
  convolve_by_gemm(conv);
}

void weight_gradient(const Convolution& conv) {
  if (suits_depthwise(conv)) {
    weight_gradient_depthwise(conv);
    if (all_finite(conv.weight, conv.groups)) return;
  }
  if (suits_winograd(conv)) return weight_gradient_by_winograd(conv);
  if (suits_rows(conv)) return weight_gradient_by_rows(conv);
  weight_gradient_by_gemm(conv);
}

Volume volume_of(const Operand& operand, int grouped_dim, int64_t groups) {
  Volume volume{static_cast<std::byte*>(operand.data), operand.dtype, {1, 1, 1, 1, 1}};
  for (int dim = 0; dim < operand.ndim; ++dim) {
    const int place = dim < 2 ? dim : dim + Volume::kDims - operand.ndim;
    volume.sizes[place] = operand.sizes[dim];
    volume.strides[place] = operand.strides[dim];
  }
  volume.sizes[grouped_dim] /= groups;
  volume.group_stride = volume.sizes[grouped_dim] * volume.strides[grouped_dim];
  return volume;
}

// A window that spans an axis only adds channels, if the strides allow. So a kernel as wide as its
// input has a dense product in every direction, and one as large as its input is a plain GEMM.
void fold_into_channels(Convolution& conv, int axis) {
  const int dim = 2 + axis;
  const int64_t taps = conv.weight.sizes[dim], channels = conv.weight.sizes[1];
  if (taps == 1 || taps != conv.input.sizes[dim] || conv.output.sizes[dim] != 1 ||
      conv.pad[axis] != 0 || conv.dilation[axis] != 1) {
    return;
  }
  bool taps_inside = true, taps_outside = true;
  for (const Volume* volume : {&conv.input, &conv.weight}) {
    taps_inside &= channels == 1 || volume->strides[1] == taps * volume->strides[dim];
    taps_outside &= volume->strides[dim] == channels * volume->strides[1];
  }
  if (!taps_inside && !taps_outside) return;
  for (Volume* volume : {&conv.input, &conv.weight}) {
    if (taps_inside) volume->strides[1] = volume->strides[dim];
    volume->sizes[1] *= std::exchange(volume->sizes[dim], 1);
  }
}

// Vectors run along W, so an axis with nothing to do trades places with the one before it.
void move_outward_if_idle(Convolution& conv, int axis) {
  const int dim = 2 + axis;
  if (conv.input.sizes[dim] > 1 || conv.weight.sizes[dim] > 1 || conv.output.sizes[dim] > 1) return;
  for (Volume* volume : {&conv.input, &conv.weight, &conv.output}) {
    std::swap(volume->sizes[dim], volume->sizes[dim - 1]);
    std::swap(volume->strides[dim], volume->strides[dim - 1]);
  }
  for (int64_t* steps : {conv.stride, conv.pad, conv.dilation}) {
    std::swap(steps[axis], steps[axis - 1]);
  }
}

Convolution describe(const ConvParams& params, const Operand& input, const Operand& weight,
                     const Operand& output) {
  Convolution conv{.input = volume_of(input, 1, params.groups),
                   .weight = volume_of(weight, 0, params.groups),
                   .output = volume_of(output, 1, params.groups),
                   .bias = {},
                   .groups = params.groups};
  for (int i = 0; i < params.spatial_dims; ++i) {
    const int axis = i + 3 - params.spatial_dims;
    // A step that is never taken could be large enough to overflow an offset.
    if (conv.output.sizes[2 + axis] > 1) conv.stride[axis] = params.stride[i];
    if (conv.weight.sizes[2 + axis] > 1) conv.dilation[axis] = params.dilation[i];
    conv.pad[axis] = params.pad_before[i];
  }
  for (const int axis : {0, 1, 2, 1, 0}) fold_into_channels(conv, axis);
  for (const int axis : {1, 2, 1}) move_outward_if_idle(conv, axis);
  return conv;
}

// Algorithms stage an image at a time, which takes one element from each cache line if the batch is
// the innermost axis. Such images are first copied together, in the layout of those opposite them.
class Images {
 public:
  Images(const Operand& given, const Operand& opposite) : operand_(given) {
    if (!is_interleaved(given)) return;
    const bool channels_last = opposite.sizes[1] > 1 && opposite.strides[1] == 1;
    const IntList sizes = given.size_list();
    const Dims strides = channels_last ? channels_last_strides(sizes) : contiguous_strides(sizes);
    operand_ = copy_.emplace(given, given.dtype, strides).read();
  }

  const Operand& operand() const { return operand_; }

 private:
  static bool is_interleaved(const Operand& images) {
    constexpr int64_t kLeastImage = 16, kMostBytes = int64_t{64} << 20;
    return images.sizes[0] > 1 && images.strides[0] == 1 &&
           images.numel >= kLeastImage * images.sizes[0] &&
           images.numel * element_size(images.dtype) <= kMostBytes;
  }

  Operand operand_;
  std::optional<DenseCopy> copy_;
};

// The result of a sum with no terms: the bias, or zeros.
void fill(const Volume& target, int64_t groups, Volume bias = {}) {
  double zero = 0;
  if (bias.data == nullptr) bias = {reinterpret_cast<std::byte*>(&zero), target.dtype};
  if (target.groups_extend(1)) {
    return copy_volume(target.joined(1, 0, groups), bias.joined(1, 0, groups));
  }
  for (int64_t group = 0; group < groups; ++group) {
    copy_volume(target.in_group(group), bias.in_group(group));
  }
}

// The inputs that are `phase` past a multiple of the stride meet only some of the taps. So each
// phase is a dense convolution of the output's gradient, and nothing is multiplied by inserted
// zeros. This narrows `gradient` to one phase of one axis.
void select_phase(Convolution& gradient, const Convolution& conv, int axis, int64_t phase) {
  const int dim = 2 + axis;
  const int64_t stride = conv.stride[axis], dilation = conv.dilation[axis];
  const int64_t taps = conv.weight.sizes[dim];
  const int64_t padded = phase + conv.pad[axis];
  const int64_t common = std::gcd(stride, dilation);
  int64_t first = 0;
  while (first < taps && (padded - first * dilation) % stride != 0) ++first;
  const int64_t count = ceil_div(taps - first, stride / common);
  gradient.output.narrow(dim, phase, ceil_div(conv.input.sizes[dim] - phase, stride), stride);
  gradient.weight.narrow(dim, first, count, stride / common);
  gradient.dilation[axis] = dilation / common;
  gradient.pad[axis] = (count - 1) * (dilation / common) - (padded - first * dilation) / stride;
}

void convolve_phases(const Convolution& gradient, const Convolution& conv, int axis) {
  if (gradient.weight.numel() == 0) return fill(gradient.output, gradient.groups);
  if (axis == 3) return convolve_without_overhang(gradient, convolve);
  const int64_t phases = std::min(conv.stride[axis], conv.input.sizes[2 + axis]);
  for (int64_t phase = 0; phase < phases; ++phase) {
    Convolution part = gradient;
    select_phase(part, conv, axis, phase);
    convolve_phases(part, conv, axis + 1);
  }
}

void compute_output(const ConvParams& params, const ProductOperands& operands,
                    const Fusion& fusion) {
  const auto& [output, images, weight, bias] = operands;
  const Images input(images, output);
  Convolution conv = describe(params, input.operand(), weight, output);
  if (bias.present()) {
    const int64_t channels = conv.output.sizes[1];
    conv.bias = {static_cast<std::byte*>(bias.data),
                 bias.dtype,
                 {1, channels, 1, 1, 1},
                 {0, bias.strides[0], 0, 0, 0},
                 channels * bias.strides[0]};
  }
  if (conv.input.numel() == 0) return fill(conv.output, conv.groups, conv.bias);
  conv.epilogue = fusion.epilogue;
  conv.kept = fusion.kept;
  convolve_without_overhang(conv, convolve);
}

void compute_input_gradient(const ConvParams& params, const Operand& input_grad,
                            const Operand& output_grad, const Operand& weight) {
  const Images grad(output_grad, input_grad);
  Convolution conv = describe(params, input_grad, weight, grad.operand());
  if (conv.output.numel() == 0) return fill(conv.input, conv.groups);
  // A lone window may take any stride, and this one gives each input only the tap that met it.
  for (int axis = 0; axis < 3; ++axis) {
    const int dim = 2 + axis;
    if (conv.output.sizes[dim] > 1) continue;
    const int64_t window = (conv.weight.sizes[dim] - 1) * conv.dilation[axis] + 1;
    conv.stride[axis] = std::max(window, conv.input.sizes[dim] + conv.pad[axis]);
  }
  Convolution gradient{.input = conv.output,
                       .weight = conv.weight,
                       .output = conv.input,
                       .bias = {},
                       .groups = conv.groups,
                       .flipped = true};
  std::swap(gradient.weight.sizes[0], gradient.weight.sizes[1]);
  std::swap(gradient.weight.strides[0], gradient.weight.strides[1]);
  if (suits_subpixel(conv)) {
    if (!reaches_all_phases(conv)) fill(conv.input, conv.groups);
    input_gradient_by_subpixel(conv, convolve);
  } else {
    convolve_phases(gradient, conv, 0);
  }
  confine_special_weights(conv);
}

void compute_weight_gradient(const ConvParams& params, const Operand& weight_grad,
                             const Operand& output_grad, const Operand& images) {
  const Images grad(output_grad, images), input(images, output_grad);
  const Convolution conv = describe(params, input.operand(), weight_grad, grad.operand());
  if (conv.input.numel() == 0 || conv.output.numel() == 0) return fill(conv.weight, conv.groups);
  weight_gradient_without_overhang(conv, weight_gradient);
}

bool may_take_winograd(const Operand& weight) {
  return std::min(weight.sizes[0], weight.sizes[1]) >= kFewestWinogradChannels &&
         weight.ndim >= 4 && weight.numel >= 9 * weight.sizes[0] * weight.sizes[1];
}

ProductForm forward_form(const Operand& weight) {
  return {.terms = weight.numel / weight.sizes[0], .may_transform = may_take_winograd(weight)};
}

}  // namespace

KeptForms::Key weight_key(const Convolution& conv, int64_t option) {
  const Volume& weight = conv.weight;
  KeptForms::Key key{option,      key_of(weight.data), static_cast<int64_t>(weight.dtype),
                     conv.groups, weight.group_stride, elementwise_flushes()};
  for (int dim = 0; dim < Volume::kDims; ++dim) {
    key.push_back(weight.sizes[dim]);
    key.push_back(weight.strides[dim]);
  }
  return key;
}

void apply_epilogue(const Convolution& conv, Volume part) {
  if (conv.epilogue == nullptr || part.numel() == 0) return;
  // Takes the dimensions that make one contiguous run out of the loops.
  int64_t run = 1;
  for (int dim = 0; dim < Volume::kDims; ++dim) {
    if (part.sizes[dim] == 1 || part.strides[dim] != run) continue;
    run *= std::exchange(part.sizes[dim], 1);
    dim = -1;
  }
  // The longest of the others makes the fewest calls.
  const auto longest = std::ranges::max_element(part.sizes) - part.sizes;
  std::swap(part.sizes[longest], part.sizes[4]);
  std::swap(part.strides[longest], part.strides[4]);
  for (int64_t n = 0; n < part.sizes[0]; ++n) {
    for (int64_t c = 0; c < part.sizes[1]; ++c) {
      for (int64_t z = 0; z < part.sizes[2]; ++z) {
        for (int64_t y = 0; y < part.sizes[3]; ++y) {
          Volume row = part;
          row.shift(n * part.strides[0] + c * part.strides[1] + z * part.strides[2] +
                    y * part.strides[3]);
          conv.epilogue->apply(row.data, part.sizes[4], run, part.strides[4]);
        }
      }
    }
  }
}

void conv_forward(const CallOf<kernel::ConvForward>& call) {
  const Operand &output = call.out.output, &weight = call.in.weight;
  if (output.numel == 0) return;
  run_product({output, call.in.input, weight, call.in.bias}, forward_form(weight),
              [&](const ProductOperands& operands, const Fusion& fusion) {
                compute_output(call.params, operands, fusion);
              });
}

void fused_conv(const CallOf<kernel::FusedConv>& call) {
  run_product(call, forward_form(call.in.weight),
              [&](const ProductOperands& operands, const Fusion& fusion) {
                compute_output(call.params.conv, operands, fusion);
              });
}

void conv_backward_input(const CallOf<kernel::ConvBackwardInput>& call) {
  const Operand &gradient = call.out.input_grad, &weight = call.in.weight;
  if (gradient.numel == 0) return;
  const ProductForm form{.terms = weight.numel / gradient.sizes[1],
                         .may_transform = may_take_winograd(weight)};
  run_product({gradient, call.in.grad, weight, Operand()}, form,
              [&](const ProductOperands& operands, const Fusion& /*fusion*/) {
                compute_input_gradient(call.params, operands.result, operands.first,
                                       operands.second);
              });
}

void conv_backward_weight(const CallOf<kernel::ConvBackwardWeight>& call) {
  const Operand& gradient = call.out.weight_grad;
  if (gradient.numel == 0) return;
  const ProductForm form{.terms = call.in.grad.numel / gradient.sizes[0],
                         .may_transform = may_take_winograd(gradient)};
  run_product({gradient, call.in.grad, call.in.input, Operand()}, form,
              [&](const ProductOperands& operands, const Fusion& /*fusion*/) {
                compute_weight_gradient(call.params, operands.result, operands.first,
                                        operands.second);
              });
}

}  // namespace steppe::detail::cpu::STEPPE_SIMD

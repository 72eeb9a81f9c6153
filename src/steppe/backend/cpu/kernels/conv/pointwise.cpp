#include "steppe/backend/cpu/kernels/conv/convolution.h"
#include "steppe/backend/cpu/kernels/gemm/gemm.h"

namespace steppe::detail::cpu::STEPPE_SIMD {
namespace {

// Whether one stride walks all the pixels of an image.
bool has_flat_pixels(const Volume& image, int64_t step) {
  for (int dim = 4; dim >= 2; step *= image.sizes[dim--]) {
    if (image.sizes[dim] > 1 && image.strides[dim] != step) return false;
  }
  return true;
}

}  // namespace

bool suits_pointwise(const Convolution& conv) {
  const Volume& input = conv.input;
  const Volume& output = conv.output;
  if (conv.weight.area() != 1) return false;
  // Narrow groups would be a great many tiny products.
  if (conv.groups > 1 && conv.weight.sizes[0] * conv.weight.sizes[1] < 64) return false;
  for (int axis = 0; axis < 3; ++axis) {
    const bool same_size = input.sizes[2 + axis] == output.sizes[2 + axis];
    if (conv.stride[axis] != 1 || conv.pad[axis] != 0 || !same_size) return false;
  }
  if (input.is_channels_last() && output.is_channels_last()) {
    return has_flat_pixels(input, input.strides[4]) && has_flat_pixels(output, output.strides[4]);
  }
  // Each image is a product of its own, whose last vector small images would mostly waste. But a
  // lone image would not repay the transposing of the weights either.
  const int64_t fewest_vectors = input.sizes[0] == 1 && conv.kept == nullptr ? 2 : 8;
  return has_flat_pixels(input, 1) && has_flat_pixels(output, 1) &&
         input.area() >= fewest_vectors * kLanes<float>;
}

void convolve_pointwise(const Convolution& conv) {
  const Volume& input = conv.input;
  const Volume& weight = conv.weight;
  const Volume& output = conv.output;
  const Volume& bias = conv.bias;
  const bool last = input.is_channels_last() && output.is_channels_last();
  Product product{.c = {output.data, output.dtype, last ? output.strides[4] : 1, output.strides[1]},
                  .a = {input.data, input.dtype, last ? input.strides[4] : 1, input.strides[1]},
                  .b = {weight.data, weight.dtype, weight.strides[1], weight.strides[0]},
                  .addend = {bias.data, bias.dtype, 0, bias.strides[1]},
                  .rows = input.area(),
                  .columns = weight.sizes[0],
                  .depth = weight.sizes[1],
                  .epilogue = conv.epilogue,
                  .kept = conv.kept};
  BatchAxes batch;
  if (conv.groups > 1) {
    batch.push_back({conv.groups, output.group_stride, input.group_stride, weight.group_stride,
                     bias.group_stride});
  }
  if (input.sizes[0] > 1)
    batch.push_back({input.sizes[0], output.strides[0], input.strides[0], 0, 0});
  gemm(product, batch);
}

}  // namespace steppe::detail::cpu::STEPPE_SIMD

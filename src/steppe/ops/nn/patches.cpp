// The patches of an image are a strided view of it, once it is padded.

#include "steppe/ops/nn/patches.h"

#include <algorithm>
#include <array>

#include "steppe/dispatch/allocate.h"
#include "steppe/dispatch/op.h"
#include "steppe/graph/graph.h"
#include "steppe/ops/detail/layer_parts.h"
#include "steppe/ops/detail/prelude.h"
#include "steppe/ops/shape/factory.h"
#include "steppe/ops/shape/pad.h"
#include "steppe/ops/shape/view.h"

namespace steppe {
namespace {

constexpr Op kIm2col{"unfold", "Im2ColBackward0"};
constexpr Op kCol2im{"fold", "Col2ImBackward0"};

using HeightAndWidth = std::array<int64_t, 2>;

HeightAndWidth read_pair(const Op& op, const char* name, IntList list, int64_t least) {
  if (list.empty() || list.size() > 2 || std::ranges::min(list) < least ||
      std::ranges::max(list) > INT32_MAX) {
    fail(op.name, ": expected ", name, " to be one or two numbers from ", least,
         " to 2^31 - 1, but got ", list);
  }
  return {list.front(), list.back()};
}

struct Patches {
  Patches(const Op& op, HeightAndWidth image, IntList kernel_size, IntList dilations,
          IntList paddings, IntList strides)
      : size(image),
        kernel(read_pair(op, "kernel_size", kernel_size, 1)),
        dilation(read_pair(op, "dilation", dilations, 1)),
        padding(read_pair(op, "padding", paddings, 0)),
        stride(read_pair(op, "stride", strides, 1)) {
    for (int d = 0; d < 2; ++d) {
      const int64_t room = size[d] + 2 * padding[d] - (kernel[d] - 1) * dilation[d] - 1;
      if (room < 0) {
        fail(op.name, ": a kernel of size ", kernel_size, " and dilation ", dilations,
             " does not fit an image of size ", IntList(size), " with padding ", paddings);
      }
      count[d] = room / stride[d] + 1;
    }
  }

  // A padded image (N, C, H, W) as (N, C, kernel rows, kernel columns, patch rows, patch columns).
  Tensor view_of(const Tensor& image) const {
    const IntList step = image.strides();
    return alias(image, {image.size(0), image.size(1), kernel[0], kernel[1], count[0], count[1]},
                 {step[0], step[1], step[2] * dilation[0], step[3] * dilation[1],
                  step[2] * stride[0], step[3] * stride[1]},
                 image.storage_offset());
  }
  bool is_padded() const { return padding[0] > 0 || padding[1] > 0; }

  HeightAndWidth size, kernel, dilation, padding, stride, count{};
};

Tensor add_patches(const Patches& patches, const Tensor& columns);

Tensor copy_patches(const Patches& patches, const Tensor& image) {
  const auto [rows, columns] = patches.padding;
  const Tensor source = patches.view_of(
      patches.is_padded() ? pad(detach(image), {columns, columns, rows, rows}) : image);
  const IntList sizes = source.sizes();
  Tensor result = allocate({sizes[0], checked_numel("unfold", sizes.subspan(1, 3)),
                            checked_numel("unfold", sizes.last(2))},
                           image.dtype(), image.device());
  copy_(alias(result, sizes, contiguous_strides(sizes), 0), source);
  if (wants_grad(image)) {
    record(kIm2col.node_name, {result}, {image}, {},
           [patches](Backward& b) { b.give(0, add_patches(patches, b.grad())); });
  }
  return result;
}

Tensor sum_of_patches(const Patches& patches, const Tensor& columns) {
  const NoGrad no_grad;
  const auto [height, width] = patches.size;
  const auto [top, left] = patches.padding;
  const int64_t channels = columns.size(1) / (patches.kernel[0] * patches.kernel[1]);
  const Tensor image = zeros({columns.size(0), channels, height + 2 * top, width + 2 * left},
                             {compute_type(columns.dtype()), columns.device()});
  const Tensor target = patches.view_of(image), source = reshape(columns, target.sizes());
  // The taps within one stride fall on different elements, and so are added at once.
  HeightAndWidth together{};
  for (int d = 0; d < 2; ++d) {
    together[d] = patches.count[d] == 1 ? patches.kernel[d]
                                        : (patches.stride[d] - 1) / patches.dilation[d] + 1;
  }
  for (int64_t y = 0; y < patches.kernel[0]; y += together[0]) {
    for (int64_t x = 0; x < patches.kernel[1]; x += together[1]) {
      const auto part = [&](const Tensor& all) {
        return alias(all,
                     {all.size(0), all.size(1), std::min(together[0], all.size(2) - y),
                      std::min(together[1], all.size(3) - x), all.size(4), all.size(5)},
                     all.strides(), all.storage_offset() + y * all.stride(2) + x * all.stride(3));
      };
      add_(part(target), part(source));
    }
  }
  return to(patches.is_padded() ? pad(image, {-left, -left, -top, -top}) : image, columns.dtype());
}

Tensor add_patches(const Patches& patches, const Tensor& columns) {
  Tensor result = sum_of_patches(patches, columns);
  if (wants_grad(columns)) {
    record(kCol2im.node_name, {result}, {columns}, {},
           [patches](Backward& b) { b.give(0, copy_patches(patches, b.grad())); });
  }
  return result;
}

void check_patch_input(const Op& op, const Tensor& input, int rank) {
  if ((input.dim() != rank && input.dim() != rank + 1) ||
      std::ranges::min(input.sizes().last(rank)) == 0) {
    fail(op.name, ": expected a ", rank, "-d or ", rank + 1,
         "-d input of which only the batch may be empty, but got shape ", input.sizes());
  }
  if (input.dtype() != DType::Bool) check_floating(op.name, input);
}

}  // namespace

Tensor im2col(const Tensor& input, IntList kernel_size, IntList dilation, IntList padding,
              IntList stride) {
  if (has_op_mode()) {
    return call_in_mode(kIm2col, im2col, input, kernel_size, dilation, padding, stride);
  }
  check_patch_input(kIm2col, input, 3);
  const Patches patches(kIm2col, {input.size(-2), input.size(-1)}, kernel_size, dilation, padding,
                        stride);
  if (input.dim() == 4) return copy_patches(patches, input);
  return squeeze(copy_patches(patches, unsqueeze(input, 0)), {0});
}

Tensor col2im(const Tensor& input, IntList output_size, IntList kernel_size, IntList dilation,
              IntList padding, IntList stride) {
  if (has_op_mode()) {
    return call_in_mode(kCol2im, col2im, input, output_size, kernel_size, dilation, padding,
                        stride);
  }
  check_patch_input(kCol2im, input, 2);
  const Patches patches(kCol2im, read_pair(kCol2im, "output_size", output_size, 0), kernel_size,
                        dilation, padding, stride);
  const int64_t taps = patches.kernel[0] * patches.kernel[1];
  const int64_t count = checked_numel("fold", patches.count);
  if (input.size(-2) % taps != 0 || input.size(-1) != count) {
    fail("fold: expected an input of shape (N, C * ", taps, ", ", count, "), but got ",
         input.sizes());
  }
  if (input.dim() == 3) return add_patches(patches, input);
  return squeeze(add_patches(patches, unsqueeze(input, 0)), {0});
}

}  // namespace steppe

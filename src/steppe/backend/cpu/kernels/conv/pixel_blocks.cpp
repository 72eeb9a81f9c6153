#include "steppe/backend/cpu/kernels/conv/pixel_blocks.h"

#include <algorithm>
#include <numeric>

#include "steppe/backend/cpu/kernels/gemm/matrix.h"
#include "steppe/backend/cpu/kernels/gemm/panel.h"
#include "steppe/backend/cpu/kernels/gemm/subnormals.h"

namespace steppe::detail::cpu::STEPPE_SIMD {
namespace {

constexpr int64_t kMostStagedElements = int64_t{1} << 21;
constexpr int kPixelDims[] = {0, 2, 3, 4};

}  // namespace

PixelBlocks::PixelBlocks(const Convolution& conv, int64_t most_pixels, int64_t multiple,
                         Staging staging)
    : conv_(conv), staging_(staging) {
  for (int i = 0; i < 4; ++i) sizes_[i] = conv.output.sizes[kPixelDims[i]];
  do {
    cut(most_pixels, multiple);
    lay_out();
    most_pixels /= 2;
  } while (staged_size() > kMostStagedElements && most_pixels >= 8);
}

// A block spans the inner axes whole, a piece of the next, and one index of the rest.
void PixelBlocks::cut(int64_t most_pixels, int64_t multiple) {
  int split = 3;
  int64_t inner = 1;
  for (; split > 0 && inner * sizes_[split] <= most_pixels; --split) inner *= sizes_[split];
  while (split < 3 && sizes_[split] == 1) inner /= sizes_[++split];
  int64_t outer = 1;
  for (int i = 0; i < split; ++i) outer *= sizes_[i];
  int64_t pieces = ceil_div(sizes_[split], most_pixels / inner);
  while (outer * pieces % multiple != 0 && outer * pieces < 8 * multiple) ++pieces;
  count_ = 1;
  for (int i = 0; i < 4; ++i) {
    extent_[i] = i < split ? 1 : i == split ? ceil_div(sizes_[i], pieces) : sizes_[i];
    pieces_[i] = ceil_div(sizes_[i], extent_[i]);
    count_ *= pieces_[i];
  }
}

void PixelBlocks::lay_out() {
  staged_.dtype = compute_type(conv_.input.dtype);
  const int64_t lanes = staged_.dtype == DType::Float64 ? kLanes<double> : kLanes<float>;
  staged_.sizes[0] = extent_[0];
  staged_.sizes[1] = conv_.input.sizes[1];
  for (int axis = 0; axis < 3; ++axis) {
    const int64_t taps = conv_.weight.sizes[2 + axis], pixels = extent_[1 + axis];
    const int64_t stride = conv_.stride[axis], dilation = conv_.dilation[axis];
    const int64_t whole = (pixels - 1) * stride + (taps - 1) * dilation + 1;
    // Taps that share little of what they read each get their own pixels, and nothing between.
    const bool apart = taps * pixels < whole;
    axes_[axis] = apart ? StagedAxis{taps, pixels, stride, 1, pixels}
                        : StagedAxis{1, whole, 1, stride, dilation};
    if (!apart && axis == 2 && staging_ == Staging::Rows) {
      const int64_t common = std::gcd(stride, dilation), phases = std::min(taps, stride / common);
      const int64_t shift = dilation / common;
      axes_[axis] = {phases, pixels + (taps - 1) / phases * shift, stride, 1, shift};
    }
    if (axis == 2 && staging_ == Staging::Rows && 2 * pixels > lanes) {
      axes_[axis].run_length = spread_stride<float>(round_up(axes_[axis].run_length, lanes));
      if (apart) axes_[axis].tap_step = axes_[axis].run_length;
    }
    staged_.sizes[2 + axis] = axes_[axis].runs * axes_[axis].run_length;
  }
  const bool channels_last = staging_ == Staging::AsGiven && conv_.input.is_channels_last();
  int64_t step = channels_last ? spread_stride<float>(staged_.sizes[1]) : 1;
  for (int dim = 4; dim >= 2; step *= staged_.sizes[dim--]) staged_.strides[dim] = step;
  staged_.strides[1] = channels_last ? 1 : spread_stride<float>(step);
  staged_.strides[0] = channels_last ? step : staged_.strides[1] * staged_.sizes[1];
}

PixelBlocks::Block PixelBlocks::operator[](int64_t index) const {
  Block block;
  for (int i = 3; i >= 0; index /= pieces_[i--]) {
    block.first[i] = index % pieces_[i] * extent_[i];
    block.count[i] = std::min(extent_[i], sizes_[i] - block.first[i]);
  }
  return block;
}

void PixelBlocks::stage_runs(const Volume& target, const Volume& source, const Block& block,
                             int axis) const {
  if (axis == 3) return copy_volume(target, source);
  const StagedAxis& staged = axes_[axis];
  const int dim = 2 + axis;
  for (int64_t run = 0; run < staged.runs; ++run) {
    const int64_t origin =
        block.first[1 + axis] * conv_.stride[axis] - conv_.pad[axis] + run * conv_.dilation[axis];
    const int64_t begin = origin < 0 ? ceil_div(-origin, staged.source_step) : 0;
    const int64_t end =
        std::min(staged.run_length, ceil_div(source.sizes[dim] - origin, staged.source_step));
    if (begin >= end) continue;
    Volume to = target, from = source;
    to.narrow(dim, run * staged.run_length + begin, end - begin);
    from.narrow(dim, origin + begin * staged.source_step, end - begin, staged.source_step);
    stage_runs(to, from, block, axis + 1);
  }
}

void PixelBlocks::stage(void* staged, const Block& block, Volume source, Margins& cleared) const {
  stop_at_subnormals();
  Volume target = staged_;
  target.sizes[1] = source.sizes[1];
  target.data = static_cast<std::byte*>(staged);
  target.sizes[0] = block.count[0];
  source.narrow(0, block.first[0], block.count[0]);
  Margins margins;
  for (int axis = 0; axis < 3; ++axis) {
    const int64_t first = block.first[1 + axis] * conv_.stride[axis] - conv_.pad[axis];
    const int64_t last = first + (block.count[1 + axis] - 1) * conv_.stride[axis] +
                         (conv_.weight.sizes[2 + axis] - 1) * conv_.dilation[axis];
    margins[2 * axis] = std::max<int64_t>(0, -first);
    margins[2 * axis + 1] = std::max<int64_t>(0, last + 1 - source.sizes[2 + axis]);
  }
  if (margins != cleared && margins != Margins{} && cleared != kAllCleared) {
    std::memset(staged, 0, staged_size() * element_size(target.dtype));
  }
  cleared = margins;
  stage_runs(target, source, block, 0);
}

void PixelBlocks::write_pixel_offsets(int64_t* offsets) const {
  write_offsets(offsets, 0, extent_,
                {pixel_stride(0), pixel_stride(1), pixel_stride(2), pixel_stride(3)});
}

Volume PixelBlocks::output(const Block& block, int64_t group, int64_t channel,
                           int64_t channels) const {
  Volume part = conv_.output.in_group(group);
  part.narrow(1, channel, channels);
  for (int i = 0; i < 4; ++i) part.narrow(kPixelDims[i], block.first[i], block.count[i]);
  return part;
}

Volume PixelBlocks::as_matrix(const Volume& part, void* matrix, int64_t row_stride) const {
  Volume result = part;
  result.data = static_cast<std::byte*>(matrix);
  result.dtype = staged_.dtype;
  result.strides[1] = 1;
  for (int i = 3; i >= 0; row_stride *= part.sizes[kPixelDims[i--]]) {
    result.strides[kPixelDims[i]] = row_stride;
  }
  return result;
}

void write_offsets(int64_t* offsets, int64_t origin, const int64_t (&sizes)[4],
                   const int64_t (&steps)[4]) {
  offsets[0] = origin;
  int64_t done = 1;
  for (int axis = 3; axis >= 0; done *= sizes[axis--]) {
    int64_t* next = offsets + done;
    for (int64_t i = 1, step = steps[axis]; i < sizes[axis]; ++i) {
      for (int64_t j = 0; j < done; ++j) *next++ = offsets[j] + i * step;
    }
  }
}

}  // namespace steppe::detail::cpu::STEPPE_SIMD

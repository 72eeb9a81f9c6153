#pragma once

#include <algorithm>
#include <array>
#include <span>

#include "steppe/backend/calls/pool.h"
#include "steppe/backend/cpu/kernels/loops/convert.h"
#include "steppe/backend/cpu/kernels/simd/simd.h"

// The shapes that the pooling kernels share. Every operand is seen as (N, C, D, H, W).
namespace steppe::detail::cpu::STEPPE_SIMD::pooling {

inline constexpr int kAxes = 5;
inline constexpr int kBatch = 0;
inline constexpr int kChannel = 1;
inline constexpr int kDepth = 2;
inline constexpr int kHeight = 3;
inline constexpr int kWidth = 4;

using Extents = std::array<int64_t, kAxes>;

inline int64_t volume(const Extents& size) {
  return size[0] * size[1] * size[2] * size[3] * size[4];
}

// These take a numerator of either sign.
constexpr int64_t divide_down(int64_t a, int64_t b) { return a / b - (a % b < 0 ? 1 : 0); }
constexpr int64_t divide_up(int64_t a, int64_t b) { return -divide_down(-a, b); }

struct Range {
  int64_t first;
  int64_t count;

  int64_t end() const { return first + count; }
  bool operator==(const Range&) const = default;
};

struct Region {
  Extents first;
  Extents size;

  Range along(int axis) const { return {first[axis], size[axis]}; }
};

struct Grid {
  void* data;  // null for an operand that was not given
  DType dtype;
  Extents size;
  Extents stride;

  static Grid dense(void* data, DType dtype, const Extents& size, bool channels_last) {
    const int64_t pixel = channels_last ? size[kChannel] : 1;
    const int64_t row = size[kWidth] * pixel;
    const int64_t slice = size[kHeight] * row;
    const int64_t block = size[kDepth] * slice;
    if (channels_last) return {data, dtype, size, {block, 1, slice, row, pixel}};
    return {data, dtype, size, {size[kChannel] * block, block, slice, row, pixel}};
  }

  int64_t offset_of(const Extents& index) const {
    int64_t offset = 0;
    for (int a = 0; a < kAxes; ++a) offset += index[a] * stride[a];
    return offset;
  }
  int64_t last_offset() const {
    return offset_of({size[0] - 1, size[1] - 1, size[2] - 1, size[3] - 1, size[4] - 1});
  }
  Grid part(const Region& region) const {
    void* first = static_cast<std::byte*>(data) + offset_of(region.first) * element_size(dtype);
    return {first, dtype, region.size, stride};
  }

  bool is_adjacent(int axis) const { return stride[axis] == 1 || size[axis] == 1; }
  bool has_channels_last() const { return stride[kChannel] == 1 && size[kChannel] > 1; }
  bool has_batch_last() const {
    return stride[kBatch] == 1 && size[kBatch] > 1 && !has_channels_last();
  }
  bool is_dense(bool channels_last) const {
    const Extents wanted = dense(data, dtype, size, channels_last).stride;
    for (int a = 0; a < kAxes; ++a) {
      if (size[a] > 1 && stride[a] != wanted[a]) return false;
    }
    return true;
  }

  // It borrows from this grid.
  Operand operand() const {
    if (!data) return {};
    return {data, size.data(), stride.data(), volume(size), kAxes, dtype};
  }
};

inline void copy_grid(const Grid& target, const Grid& source) {
  if (volume(target.size) > 0) copy_operand(target.operand(), source.operand());
}

// Cuts a box into tiles, which are numbered in row-major order.
struct Tiling {
  Tiling() = default;
  Tiling(const Extents& box, const Extents& tile) : size(box), extent(tile) {
    for (int a = 0; a < kAxes; ++a) counts[a] = ceil_div(size[a], extent[a]);
  }

  int64_t count() const { return volume(counts); }
  Region operator[](int64_t index) const {
    Region tile{};
    for (int a = kAxes - 1; a >= 0; --a) {
      if (index > 0 && counts[a] > 1) {
        tile.first[a] = index % counts[a] * extent[a];
        index /= counts[a];
      }
      tile.size[a] = std::min(extent[a], size[a] - tile.first[a]);
    }
    return tile;
  }

  Extents size;
  Extents extent;
  Extents counts;
};

// The windows along one spatial axis. The default is an axis of size 1.
struct Axis {
  int64_t inputs = 1;
  int64_t outputs = 1;
  int64_t kernel = 1;  // if adaptive, no window is longer
  int64_t stride = 1;
  int64_t dilation = 1;
  int64_t pad_before = 0;
  int64_t pad_after = 0;
  bool adaptive = false;  // whether the windows are uneven
  bool counts_padding = false;
  int64_t fixed_divisor = 0;

  int64_t span() const { return (kernel - 1) * dilation + 1; }
  // Where tap 0 of an even window is. That may be in the padding.
  int64_t origin(int64_t output) const { return output * stride - pad_before; }

  // How many taps of a window fall before the input.
  int64_t skipped_taps(int64_t output) const {
    return adaptive || origin(output) >= 0 ? 0 : ceil_div(-origin(output), dilation);
  }

  // The inputs of a window, `dilation` apart.
  Range window(int64_t output) const {
    if (adaptive) return inputs_of({output, 1});
    const int64_t start = origin(output);
    const int64_t skipped = skipped_taps(output);
    const int64_t taps = start + span() <= inputs ? kernel : ceil_div(inputs - start, dilation);
    return {start + skipped * dilation, taps - skipped};
  }

  // This axis's factor of an average's divisor.
  int64_t divisor(int64_t output) const {
    if (fixed_divisor != 0) return fixed_divisor;
    if (adaptive || !counts_padding) return window(output).count;
    return std::min(kernel, inputs + pad_after - origin(output));
  }

  Range inputs_of(Range range) const {
    if (adaptive) return rescaled(range, inputs, outputs);
    const int64_t first = std::max<int64_t>(origin(range.first), 0);
    return {first, std::min(origin(range.end() - 1) + span(), inputs) - first};
  }

  // The even windows that span any of these inputs, as if windows went on past both ends.
  Range unclipped_outputs_of(Range range) const {
    const int64_t first = divide_up(range.first + pad_before - span() + 1, stride);
    return {first, (range.end() - 1 + pad_before) / stride + 1 - first};
  }

  Range outputs_of(Range range) const {
    if (adaptive) return rescaled(range, outputs, inputs);
    const Range all = unclipped_outputs_of(range);
    const int64_t first = std::clamp<int64_t>(all.first, 0, outputs);
    return {first, std::min(all.end(), outputs) - first};
  }

  // Bounds on the lengths of inputs_of and outputs_of, for any range of `count`.
  int64_t most_inputs(int64_t count) const {
    return std::min(
        inputs, adaptive ? ceil_div(count * inputs, outputs) + 1 : (count - 1) * stride + span());
  }
  int64_t most_outputs(int64_t count) const {
    return std::min(outputs, adaptive ? ceil_div(count * outputs, inputs) + 1
                                      : (count + span() - 2) / stride + 1);
  }

 private:
  static Range rescaled(Range range, int64_t to, int64_t from) {
    const int64_t first = range.first * to / from;
    return {first, ceil_div(range.end() * to, from) - first};
  }
};

// One call. In the backward pass, `input` and `output` are their gradients.
struct Problem {
  PoolMethod method;
  Axis axes[3];
  Grid input;
  Grid output;
  Grid winners;
  Grid saved_input;  // these two are for the backward pass of Lp
  Grid saved_output;
  std::span<const std::byte> upcoming;  // memory that the caller will read next, or none

  const Axis& axis(int a) const { return axes[a - kDepth]; }
  bool has_compact_winners() const { return winners.data && winners.dtype == DType::UInt8; }

  // Whether a position in a plane may be too large for a 32-bit lane.
  bool has_huge_planes() const {
    return axes[0].inputs * axes[1].inputs * axes[2].inputs > (1 << 30);
  }
  // The factor of an average's divisor that a row of outputs shares.
  double row_divisor(int64_t z, int64_t y) const {
    return static_cast<double>(axes[0].divisor(z)) * static_cast<double>(axes[1].divisor(y));
  }

  // What a step along a spatial axis adds to a winner: a tap's step if compact, else an input's.
  int64_t winner_stride(int a) const {
    int64_t stride = 1;
    for (int inner = a + 1; inner < kAxes; ++inner) {
      stride *= has_compact_winners() ? axis(inner).kernel : axis(inner).inputs;
    }
    return stride;
  }
};

}  // namespace steppe::detail::cpu::STEPPE_SIMD::pooling

#pragma once

#include <array>

#include "steppe/backend/cpu/kernels/conv/convolution.h"

namespace steppe::detail::cpu::STEPPE_SIMD {

// Cuts the output's pixels, across rows and images alike, into blocks of one shape. The input that
// a block reads is staged once, with its padding, in the layout that it came in. There the element
// under a tap is at the pixel's offset plus the tap's, with no bounds to check and no im2col.
class PixelBlocks {
 public:
  // The first index and the count along N, D, H and W.
  struct Block {
    int64_t pixels() const { return count[0] * count[1] * count[2] * count[3]; }

    int64_t first[4];
    int64_t count[4];
  };

  // With Rows, the input is staged channels first and the phases of a stride along W are set apart,
  // so that what a tap reads for a row of pixels is contiguous.
  enum class Staging : std::uint8_t { AsGiven, Rows };

  // Where blocks are few, their number is made a multiple of `multiple`.
  PixelBlocks(const Convolution& conv, int64_t most_pixels, int64_t multiple,
              Staging staging = Staging::AsGiven);

  int64_t count() const { return count_; }
  Block operator[](int64_t index) const;
  int64_t most_pixels() const { return extent_[0] * extent_[1] * extent_[2] * extent_[3]; }

  // In elements of the compute type.
  int64_t staged_size() const { return staged_.sizes[0] * staged_.strides[0]; }
  void stage(void* staged, const Block& block, int64_t group) const {
    Margins none{};
    stage(staged, block, conv_.input.in_group(group), none);
  }
  // How far a block reaches past each end of each axis.
  using Margins = std::array<int64_t, 6>;
  static constexpr Margins kAllCleared{-1};
  // `source` is laid out as the input is, and may have fewer channels. `cleared` starts as zeros,
  // or as kAllCleared if the memory does. It stays with the memory, so that padding which is still
  // in place is not written again.
  void stage(void* staged, const Block& block, Volume source, Margins& cleared) const;
  // Writes most_pixels() offsets, in row-major order. A smaller block uses the first of them.
  void write_pixel_offsets(int64_t* offsets) const;
  // The staged distances between channels (1) and between taps (2 to 4).
  int64_t tap_stride(int dim) const {
    return staged_.strides[dim] * (dim == 1 ? 1 : axes_[dim - 2].tap_step);
  }

  // The staged distance between pixels along N, D, H or W (0 to 3).
  int64_t pixel_stride(int i) const {
    return i == 0 ? staged_.strides[0] : staged_.strides[1 + i] * axes_[i - 1].pixel_step;
  }
  // Where a tap along W lies. Unlike tap_stride(4), this holds for Rows too.
  int64_t column_tap_offset(int64_t tap) const {
    const StagedAxis& axis = axes_[2];
    return (tap % axis.runs * axis.run_length + tap / axis.runs * axis.tap_step) *
           staged_.strides[4];
  }

  // The block's part of the output, for some channels of one group.
  Volume output(const Block& block, int64_t group, int64_t channel, int64_t channels) const;
  // The same elements as a matrix of the compute type, with a row for each pixel.
  Volume as_matrix(const Volume& part, void* matrix, int64_t row_stride) const;

 private:
  // An axis is staged as `runs` runs of the input, one for each tap if taps are far apart.
  struct StagedAxis {
    int64_t runs, run_length, source_step;
    int64_t pixel_step, tap_step;
  };

  void cut(int64_t most_pixels, int64_t multiple);
  void lay_out();
  void stage_runs(const Volume& target, const Volume& source, const Block& block, int axis) const;

  const Convolution& conv_;
  Staging staging_;
  int64_t sizes_[4], extent_[4], pieces_[4];
  int64_t count_;
  StagedAxis axes_[3];
  Volume staged_;
};

// Writes the offset of each index of a 4-d array, in row-major order.
void write_offsets(int64_t* offsets, int64_t origin, const int64_t (&sizes)[4],
                   const int64_t (&steps)[4]);

}  // namespace steppe::detail::cpu::STEPPE_SIMD

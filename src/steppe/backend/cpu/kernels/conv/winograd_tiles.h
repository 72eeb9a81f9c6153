#pragma once

#include <algorithm>

#include "steppe/backend/cpu/kernels/conv/convolution.h"
#include "steppe/backend/cpu/kernels/conv/winograd_transforms.h"
#include "steppe/core/function_ref.h"

// How Winograd's algorithm sees one group of a convolution. Tiles lie in the planes of H and W, and
// each phase of a dilation has planes of its own. Taps along D only add input channels: the depth
// of the products counts the channels under each of them in turn.
namespace steppe::detail::cpu::STEPPE_SIMD {

inline int64_t product_depth(const Convolution& conv) {
  return conv.weight.sizes[2] * conv.weight.sizes[1];
}

// Which of `count` indices, `step` apart from `origin`, are in [0, size).
inline void clip(int64_t origin, int64_t step, int64_t count, int64_t size, int64_t& begin,
                 int64_t& end) {
  begin = origin < 0 ? ceil_div(-origin, step) : 0;
  end = std::max(begin, std::min(count, ceil_div(size - origin, step)));
}

// 2 or 4, or 0 where a direct product is faster or the convolution is of another kind.
int winograd_tile(const Convolution& conv);

// Calls the body with each group as a convolution of its own, a bounded number of images at a time
// if `split_batch`.
void for_each_group(const Convolution& conv, bool split_batch,
                    FunctionRef<void(const Convolution&)> body);

// An odd number of cache lines, so that a tile's points fall in different sets of the cache.
template <class T>
constexpr int64_t point_stride(int64_t elements) {
  constexpr int64_t kLine = 64 / sizeof(T);
  return (ceil_div(elements, kLine) | 1) * kLine;
}

// The pixels of a block that lie inside a tensor. They are staged densely, channels last, from
// index 1. Index 0 stands for all those outside.
struct Frame {
  int64_t rows() const { return end[0] - begin[0]; }
  int64_t columns() const { return end[1] - begin[1]; }

  int64_t origin[2];         // where the block's corner is in the tensor, along H and W
  int64_t begin[2], end[2];  // from that corner, in steps of the dilation
};

struct TileBlock {
  struct Tile {
    int64_t number, plane, row, column;  // the last two in pixels, from the block's corner
  };

  int64_t planes() const { return count[0] * count[1]; }
  int64_t tiles() const { return planes() * count[2] * count[3]; }
  int64_t staged_pixels(const Frame& frame) const {
    return 1 + planes() * frame.rows() * frame.columns();
  }

  template <class Body>
  void for_each_tile(const Body& body) const {
    int64_t number = 0;
    for (int64_t plane = 0; plane < planes(); ++plane) {
      for (int64_t i = 0; i < count[2]; ++i) {
        for (int64_t j = 0; j < count[3]; ++j) body(Tile{number++, plane, i * side, j * side});
      }
    }
  }
  // Write the staged index of each pixel of a tile's patch, or of its outputs.
  void index_input(const Tile& tile, int* index) const;
  void index_output(const Tile& tile, int* index) const;

  int side;
  int64_t first[2];  // along N and D
  int64_t count[4];  // images, slices, and tiles along H and W
  Frame input, output;
};

// Cuts the tiles into boxes of nearly equal size, and moves their pixels.
class TileBlocks {
 public:
  // Where blocks are few, their number is made a multiple of `multiple`.
  TileBlocks(const Convolution& conv, int tile, int64_t most_tiles, int64_t multiple);

  int64_t count() const { return count_; }
  TileBlock operator[](int64_t index) const;
  int64_t most_tiles() const { return extent_[0] * extent_[1] * extent_[2] * extent_[3]; }
  // Bounds the staged pixels of either frame.
  int64_t most_pixels() const {
    return 1 + extent_[0] * extent_[1] * (extent_[2] * tile_ + 2) * (extent_[3] * tile_ + 2);
  }

  // Staged pixels are `stride` elements of the compute type. What is not read is set to zero.
  void read_input(const TileBlock& block, void* staged, int64_t stride) const;
  void read_output(const TileBlock& block, void* staged, int64_t stride) const;
  void write_output(const TileBlock& block, void* staged, int64_t stride, int64_t first_channel,
                    int64_t channels) const;

  Volume output_of(const TileBlock& block) const;
  // The input under the last tap along D, which the blocks before have not read.
  Volume newest_input_of(const TileBlock& block) const;

 private:
  Volume part_of(Volume volume, const TileBlock& block, const Frame& frame) const;

  const Convolution& conv_;
  int tile_;
  int64_t sizes_[4], pieces_[4], extent_[4];
  int64_t count_;
};

// All the tiles of a convolution's group.
int64_t count_tiles(const Convolution& conv, int tile);

// The weight for some output channels, from `first_depth` on but under one tap along D.
Volume filters_of(const Convolution& conv, int64_t first_depth, int64_t most_depth,
                  int64_t first_column, int64_t columns);

// Some of the depth and some of the output channels of the weight.
template <class T>
class FilterChunk {
 public:
  // `memory` has room for 9 * depth * columns, with the columns rounded up to whole vectors.
  FilterChunk(const Convolution& conv, T* memory, int64_t first_depth, int64_t depth,
              int64_t first_column, int64_t columns);

  PackedFilters<T> packed() const;
  void read() const;
  void write() const;

 private:
  void move(bool reading) const;

  const Convolution& conv_;
  PackedFilters<T> stored_;
  int64_t first_depth_, first_column_, columns_;
};

}  // namespace steppe::detail::cpu::STEPPE_SIMD

#pragma once

#include "steppe/backend/cpu/kernels/conv/winograd_tiles.h"
#include "steppe/backend/cpu/kernels/simd/vec.h"
#include "steppe/backend/cpu/runtime/allocator.h"

// Winograd's transforms spread each value's rounding error, and a NaN or an infinity, over a whole
// tile. This finds the results that would suffer from a value outside their own receptive field, so
// that they can be redone directly. What is found depends on the values, never on how work is cut.
namespace steppe::detail::cpu::STEPPE_SIMD {

// The rounding error that a tile adds to a result is below this times the magnitudes of its
// factors.
template <class T>
inline constexpr T kWinogradNoise = 64 * std::numeric_limits<T>::epsilon();

// Bit i is lane i.
template <class T>
unsigned lane_bits(Mask<T> mask) {
  std::uint8_t bytes[8] = {};
  hn::StoreMaskBits(Tag<T>(), mask.raw, bytes);
  return bytes[0] | bytes[1] << 8;
}

// What a tile's input tells about its outputs.
template <class T>
struct TileSummary {
  T peak;  // the magnitude of its largest pixel
  // A bit for each output that sees only zeros while others do not. It is just the bias.
  std::uint16_t blank;
};

// The outputs that an outlier in the input would spoil, or that hold only rounding error.
template <class T>
class SpoiledPixels {
 public:
  explicit SpoiledPixels(const Convolution& conv);

  // Notes a block's spoiled pixels, and sums up each of its tiles.
  void inspect(const TileBlock& block, const T* staged, int64_t stride,
               TileSummary<T>* tiles) const;
  // Notes the pixels with a result whose terms are all zero, but which is not the bias. Each
  // channel's error is below its `noise` times the peak. Both arrays start at channel 0.
  void inspect_results(const TileBlock& block, const TileBlock::Tile& tile, TilePixels<T> results,
                       int64_t first_channel, T peak, const T* noise, const T* bias) const;
  void redo() const;

 private:
  std::uint16_t inspect_outputs(const TileBlock& block, const TileBlock::Tile& tile, const T* patch,
                                T peak) const;
  int64_t pixel_of(const TileBlock& block, const TileBlock::Tile& tile, int row, int column) const;
  bool has_term(int64_t pixel, int64_t channel) const;
  void redo(const int64_t* pixels, int64_t count) const;

  const Convolution& conv_;
  int64_t pixels_;
  Scratch<std::uint8_t> spoiled_;
};

// The channels that hold an outlier. Each part gathers on its own, so threads need no lock.
template <class T>
class SpoiledChannels {
 public:
  SpoiledChannels(int64_t channels, int64_t parts);

  void inspect(int64_t part, int64_t first_channel, const PackedFilters<T>& filters) const;
  // The top left `rows` by `columns` pixels of a square.
  void inspect(int64_t part, TilePixels<T> square, int side, int rows, int columns) const;

  void spoil(int64_t channel) const { peaks(0)[channel] = kInfinity<T>; }

  // Of a vector of channels, over all the parts.
  struct Summary {
    Vec<T> peak, total;
    Mask<T> has_zero;  // among the taps of the filters
  };
  Summary summary(int64_t first_channel) const;

  // Calls body(first, count) for runs that cover the spoiled channels. Each channel has had
  // `terms` filters or tiles inspected.
  void for_each_run(int64_t terms, FunctionRef<void(int64_t, int64_t)> body) const;

 private:
  T* peaks(int64_t part) const { return sums_.data() + 3 * part * stride_; }
  T* rests(int64_t part) const { return peaks(part) + stride_; }
  T* leasts(int64_t part) const { return rests(part) + stride_; }

  int64_t channels_, parts_, stride_;
  // For each part and channel: the largest magnitude, the sum of the others, and the least tap.
  Scratch<T> sums_;
};

}  // namespace steppe::detail::cpu::STEPPE_SIMD

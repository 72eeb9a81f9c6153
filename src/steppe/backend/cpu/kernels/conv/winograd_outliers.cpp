#include "steppe/backend/cpu/kernels/conv/winograd_outliers.h"

#include <atomic>
#include <bit>
#include <cmath>

#include "steppe/backend/cpu/kernels/conv/winograd_exact.h"
#include "steppe/backend/cpu/runtime/parallel.h"

namespace steppe::detail::cpu::STEPPE_SIMD {
namespace {

// A magnitude is a sum of absolute values. One is an outlier if it is this many times what a result
// is made of.
constexpr int kOutlierRatio = 8;
// A pixel that is this many times each of the others in its patch spoils the whole tile, since even
// an output that sees it may do so through a small weight.
constexpr int kLoneRatio = 6;
// In a channel, an outlier exceeds all of a typical channel, and this many of its terms.
constexpr int kTermRatio = 256;
// Magnitudes up to this cannot overflow in the transforms and products.
template <class T>
constexpr T kLargestSafe = static_cast<T>(sizeof(T) == 4 ? 1e16 : 1e150);

// The lanes hold kCount pixels' sums in order, each still in kLanes / kCount terms.
template <class T, int kCount>
HWY_INLINE Vec<T> partial_magnitudes(const T* staged, int64_t stride, int64_t pixel, int64_t last) {
  if constexpr (kCount == 1) {
    const T* values = staged + std::min(pixel, last) * stride;
    Vec<T> sum = abs(Vec<T>::load(values));
    for (int64_t c = kLanes<T>; c < stride; c += kLanes<T>) {
      sum = sum + abs(Vec<T>::load(values + c));
    }
    return sum;
  } else {
    const auto low = partial_magnitudes<T, kCount / 2>(staged, stride, pixel, last).raw;
    const auto high =
        partial_magnitudes<T, kCount / 2>(staged, stride, pixel + kCount / 2, last).raw;
    return hn::Add(hn::ConcatEven(Tag<T>(), high, low), hn::ConcatOdd(Tag<T>(), high, low));
  }
}

// Compared as integers, a NaN is the largest of magnitudes.
template <class T, int kCount>
HWY_INLINE T largest(const T* magnitudes, const int* index) {
  using Bits = hwy::MakeUnsigned<T>;
  Bits peaks[4] = {};
#pragma GCC unroll 36
  for (int i = 0; i < kCount; ++i) {
    peaks[i % 4] = std::max(peaks[i % 4], std::bit_cast<Bits>(magnitudes[index[i]]));
  }
  return std::bit_cast<T>(std::max(std::max(peaks[0], peaks[1]), std::max(peaks[2], peaks[3])));
}

template <class T>
HWY_INLINE void add_magnitude(Vec<T> magnitude, T* peaks, T* rests) {
  magnitude = select(magnitude <= kLargestSafe<T>, magnitude, kInfinity<T>);
  const Vec<T> peak = Vec<T>::load(peaks);
  (Vec<T>::load(rests) + min_of_numbers(peak, magnitude)).store(rests);
  max_of_numbers(peak, magnitude).store(peaks);
}

// Narrows the input and the output to one pixel, and the window to the taps that meet the input.
void select_pixel(const Convolution& conv, int64_t pixel, Volume& input, Volume& window,
                  Volume& output) {
  for (int axis = 2; axis >= 0; --axis) {
    const int dim = 2 + axis;
    const int64_t position = pixel % conv.output.sizes[dim], step = conv.dilation[axis];
    const int64_t origin = position * conv.stride[axis] - conv.pad[axis];
    const int64_t begin = origin < 0 ? ceil_div(-origin, step) : 0;
    const int64_t end = std::min(window.sizes[dim], ceil_div(input.sizes[dim] - origin, step));
    input.narrow(dim, origin + begin * step, std::max<int64_t>(end - begin, 0), step);
    window.narrow(dim, begin, input.sizes[dim]);
    output.narrow(dim, position, 1);
    pixel /= conv.output.sizes[dim];
  }
  input.narrow(0, pixel, 1);
  output.narrow(0, pixel, 1);
}

}  // namespace

template <class T>
SpoiledPixels<T>::SpoiledPixels(const Convolution& conv)
    : conv_(conv), pixels_(conv.output.sizes[0] * conv.output.area()), spoiled_(pixels_) {
  std::memset(spoiled_.data(), 0, pixels_);
}

template <class T>
void SpoiledPixels<T>::inspect(const TileBlock& block, const T* staged, int64_t stride,
                               TileSummary<T>* tiles) const {
  const int64_t pixels = block.staged_pixels(block.input);
  const Scratch<T> magnitudes(round_up(pixels, kLanes<T>));
  for (int64_t i = 0; i < pixels; i += kLanes<T>) {
    partial_magnitudes<T, kLanes<T>>(staged, stride, i, pixels - 1).store(&magnitudes[i]);
  }
  const int side = block.side + 2;
  block.for_each_tile([&](const TileBlock::Tile& tile) {
    int index[kMostPoints];
    block.index_input(tile, index);
    const T peak = side == 4 ? largest<T, 16>(magnitudes.data(), index)
                             : largest<T, 36>(magnitudes.data(), index);
    // Every output sees one of the four pixels in the middle.
    const int* middle = index + (side / 2 - 1) * (side + 1);
    const T least = std::min(std::min(magnitudes[middle[0]], magnitudes[middle[1]]),
                             std::min(magnitudes[middle[side]], magnitudes[middle[side + 1]]));
    tiles[tile.number] = {peak, 0};
    if (peak <= kLoneRatio * least && peak <= kLargestSafe<T>) return;
    T patch[kMostPoints];
    for (int i = 0; i < side * side; ++i) patch[i] = magnitudes[index[i]];
    tiles[tile.number].blank = inspect_outputs(block, tile, patch, peak);
  });
}

template <class T>
std::uint16_t SpoiledPixels<T>::inspect_outputs(const TileBlock& block, const TileBlock::Tile& tile,
                                                const T* patch, T peak) const {
  const int side = block.side + 2;
  const Frame& frame = block.output;
  int rivals = 0, nonzero = 0;
  for (int i = 0; i < side * side; ++i) {
    rivals += peak <= kLoneRatio * patch[i];
    nonzero += patch[i] != 0;
  }
  const bool whole_tile = !(peak <= kLargestSafe<T>) || (rivals == 1 && nonzero > 1);
  std::uint16_t blank = 0;
  for (int i = 0; i < block.side && tile.row + i < frame.end[0]; ++i, patch += side) {
    T columns[6] = {};
    for (int j = 0; j < side; ++j) columns[j] = patch[j] + patch[side + j] + patch[2 * side + j];
    for (int j = 0; j < block.side && tile.column + j < frame.end[1]; ++j) {
      const T field = columns[j] + columns[j + 1] + columns[j + 2];
      // An output that sees a NaN is rightly NaN.
      if ((!whole_tile && peak <= kOutlierRatio * field) || std::isnan(field)) continue;
      if (field == 0) {
        blank |= 1 << (i * block.side + j);
        continue;
      }
      spoiled_[pixel_of(block, tile, i, j)] = 1;
    }
  }
  return blank;
}

template <class T>
int64_t SpoiledPixels<T>::pixel_of(const TileBlock& block, const TileBlock::Tile& tile, int row,
                                   int column) const {
  const int64_t* sizes = conv_.output.sizes;
  const int64_t image = block.first[0] + tile.plane / block.count[1];
  const int64_t slice = block.first[1] + tile.plane % block.count[1];
  const int64_t y = block.output.origin[0] + (tile.row + row) * conv_.dilation[1];
  const int64_t x = block.output.origin[1] + (tile.column + column) * conv_.dilation[2];
  return ((image * sizes[2] + slice) * sizes[3] + y) * sizes[4] + x;
}

template <class T>
void SpoiledPixels<T>::inspect_results(const TileBlock& block, const TileBlock::Tile& tile,
                                       TilePixels<T> results, int64_t first_channel, T peak,
                                       const T* noise, const T* bias) const {
  for (int i = 0; i < block.side * block.side; ++i) {
    if (results.index[i] == 0) continue;
    for (int64_t c = 0; c < results.stride; c += kLanes<T>) {
      const int64_t channel = first_channel + c;
      const Vec<T> sum = abs(Vec<T>::load(results[i] + c) - Vec<T>::load(bias + channel));
      const Mask<T> doubtful = (sum < Vec<T>::load(noise + channel) * peak) & (sum > T(0));
      if (!any(doubtful)) continue;
      const int64_t pixel = pixel_of(block, tile, i / block.side, i % block.side);
      // Another thread may have other channels of this pixel.
      const std::atomic_ref spoiled(spoiled_[pixel]);
      // By chance a sum is rarely this small, so many in one vector are not worth a search.
      unsigned lanes = lane_bits(doubtful);
      const bool many = std::popcount(lanes) > kLanes<T> / 4 + 1;
      if (spoiled.load(std::memory_order_relaxed) != 0) break;
      while (!many && lanes != 0 && has_term(pixel, channel + std::countr_zero(lanes))) {
        lanes &= lanes - 1;
      }
      if (lanes != 0) {
        spoiled.store(1, std::memory_order_relaxed);
        break;
      }
    }
  }
}

template <class T>
bool SpoiledPixels<T>::has_term(int64_t pixel, int64_t channel) const {
  Volume input = conv_.input, filters = conv_.weight, output = conv_.output;
  filters.narrow(0, channel, 1);
  for (int dim = 2; conv_.flipped && dim < Volume::kDims; ++dim) {
    filters.narrow(dim, filters.sizes[dim] - 1, filters.sizes[dim], -1);
  }
  select_pixel(conv_, pixel, input, filters, output);
  return count_zero_terms(input, filters) < input.numel();
}

template <class T>
void SpoiledPixels<T>::redo() const {
  if (std::memchr(spoiled_.data(), 1, pixels_) == nullptr) return;
  int64_t total = 0;
  for (int64_t pixel = 0; pixel < pixels_; ++pixel) total += spoiled_[pixel];
  if (2 * total > pixels_) return convolve_by_gemm(conv_);
  constexpr int64_t kAtOnce = 256;
  int64_t pixels[kAtOnce], count = 0;
  for (int64_t pixel = 0; pixel < pixels_; ++pixel) {
    if (spoiled_[pixel] != 0) pixels[count++] = pixel;
    if (count == kAtOnce || (count > 0 && pixel == pixels_ - 1)) {
      redo(pixels, count);
      count = 0;
    }
  }
}

// Each pixel's window is gathered as a small image of its own, which has one output.
template <class T>
void SpoiledPixels<T>::redo(const int64_t* pixels, int64_t count) const {
  const int64_t channels = conv_.weight.sizes[1], outputs = conv_.weight.sizes[0];
  const int64_t window_size = 9 * product_depth(conv_);
  const Scratch<T> windows(count * window_size), results(count * outputs);
  const Convolution gathered{.input = {reinterpret_cast<std::byte*>(windows.data()),
                                       dtype_of<T>,
                                       {count, channels, conv_.weight.sizes[2], 3, 3},
                                       {window_size, 1, 9 * channels, 3 * channels, channels}},
                             .weight = conv_.weight,
                             .output = {reinterpret_cast<std::byte*>(results.data()),
                                        dtype_of<T>,
                                        {count, outputs, 1, 1, 1},
                                        {outputs, 1, outputs, outputs, outputs}},
                             .bias = conv_.bias,
                             .flipped = conv_.flipped};
  for (const bool gathering : {true, false}) {
    parallel_for(count, grain_for(4 * (gathering ? window_size : outputs)),
                 [&](int64_t i, int64_t end) {
                   for (; i < end; ++i) {
                     Volume input = conv_.input, output = conv_.output;
                     Volume window = gathered.input, result = gathered.output;
                     window.narrow(0, i, 1);
                     result.narrow(0, i, 1);
                     if (gathering) std::memset(window.data, 0, window_size * sizeof(T));
                     select_pixel(conv_, pixels[i], input, window, output);
                     gathering ? copy_volume(window, input) : copy_volume(output, result);
                     if (!gathering) apply_epilogue(conv_, output);
                   }
                 });
    if (gathering) convolve_by_gemm(gathered);
  }
}

template <class T>
SpoiledChannels<T>::SpoiledChannels(int64_t channels, int64_t parts)
    : channels_(channels),
      parts_(parts),
      stride_(round_up(channels, 64 / sizeof(T))),
      sums_(3 * parts * stride_) {
  for (int64_t part = 0; part < parts; ++part) {
    std::memset(peaks(part), 0, 2 * stride_ * sizeof(T));
    for (int64_t c = 0; c < stride_; c += kLanes<T>) Vec<T>(kInfinity<T>).store(leasts(part) + c);
  }
}

template <class T>
void SpoiledChannels<T>::inspect(int64_t part, int64_t first_channel,
                                 const PackedFilters<T>& filters) const {
  const int64_t step = filters.tap_stride;
  T *peak = peaks(part) + first_channel, *rest = rests(part) + first_channel;
  T* const least = leasts(part) + first_channel;
  for (int64_t k = 0; k < filters.depth; ++k) {
    for (int64_t o = 0; o < filters.width; o += kLanes<T>) {
      Vec<T> low = Vec<T>::load(least + o);
      const auto row = [step, &low](const T* taps) {
        const Vec<T> a = abs(Vec<T>::load(taps)), b = abs(Vec<T>::load(taps + step));
        const Vec<T> c = abs(Vec<T>::load(taps + 2 * step));
        low = min_of_numbers(low, min_of_numbers(min_of_numbers(a, b), c));
        return a + b + c;
      };
      const T* taps = filters.data + k * filters.depth_stride + o;
      add_magnitude(row(taps) + row(taps + 3 * step) + row(taps + 6 * step), peak + o, rest + o);
      low.store(least + o);
    }
  }
}

template <class T>
void SpoiledChannels<T>::inspect(int64_t part, TilePixels<T> square, int side, int rows,
                                 int columns) const {
  for (int64_t c = 0; c < channels_; c += kLanes<T>) {
    Vec<T> sum = T(0);
    for (int i = 0; i < rows; ++i) {
      Vec<T> row = T(0);
      for (int j = i * side; j < i * side + columns; j += 2) {
        row = row + (abs(Vec<T>::load(square[j] + c)) + abs(Vec<T>::load(square[j + 1] + c)));
      }
      sum = sum + row;
    }
    add_magnitude(sum, peaks(part) + c, rests(part) + c);
  }
}

template <class T>
typename SpoiledChannels<T>::Summary SpoiledChannels<T>::summary(int64_t first_channel) const {
  Vec<T> peak = T(0), total = T(0), least = kInfinity<T>;
  for (int64_t part = 0; part < parts_; ++part) {
    const Vec<T> own = Vec<T>::load(peaks(part) + first_channel);
    peak = max_of_numbers(peak, own);
    total = total + own + Vec<T>::load(rests(part) + first_channel);
    least = min_of_numbers(least, Vec<T>::load(leasts(part) + first_channel));
  }
  // A channel that is not finite is redone anyway.
  return {select(isfinite(peak), peak, 0), select(isfinite(peak), total, 0), least == T(0)};
}

// A peak is judged by the upper quartile of all channels' rests, not by its own: in a channel that
// is nearly dead an ordinary value is no outlier, and many outliers in one must not hide each
// other.
template <class T>
void SpoiledChannels<T>::for_each_run(int64_t terms,
                                      FunctionRef<void(int64_t, int64_t)> body) const {
  T *peak = peaks(0), *rest = rests(0);
  for (int64_t part = 1; part < parts_; ++part) {
    for (int64_t c = 0; c < channels_; c += kLanes<T>) {
      add_magnitude(Vec<T>::load(peaks(part) + c), peak + c, rest + c);
      (Vec<T>::load(rest + c) + Vec<T>::load(rests(part) + c)).store(rest + c);
    }
  }
  int64_t live = 0;
  for (int64_t c = 0; c < channels_; ++c) {
    if (rest[c] > 0 && rest[c] < kInfinity<T>) rest[live++] = rest[c];
  }
  T* quartile = rest + live * 3 / 4;
  std::nth_element(rest, quartile, rest + live, [](T a, T b) { return a < b; });
  const T ratio = std::max(T(1), kTermRatio / static_cast<T>(terms));
  const T limit = live > 0 ? ratio * *quartile : kLargestSafe<T>;
  for (int64_t first = 0; first < channels_; ++first) {
    if (peak[first] <= limit) continue;
    // Each run is a pass over the other operands, so those that are close are joined.
    int64_t last = first;
    for (int64_t c = first + 1; c < channels_ && c <= last + 2 * kLanes<T>; ++c) {
      if (peak[c] > limit) last = c;
    }
    body(first, last - first + 1);
    first = last;
  }
}

template class SpoiledPixels<float>;
template class SpoiledPixels<double>;
template class SpoiledChannels<float>;
template class SpoiledChannels<double>;

}  // namespace steppe::detail::cpu::STEPPE_SIMD

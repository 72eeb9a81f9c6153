#include <algorithm>
#include <utility>

#include "steppe/backend/cpu/kernels/conv/convolution.h"
#include "steppe/backend/cpu/kernels/conv/unrolled.h"
#include "steppe/backend/cpu/kernels/conv/volume_search.h"
#include "steppe/backend/cpu/kernels/gemm/panel.h"
#include "steppe/backend/cpu/kernels/gemm/subnormals.h"
#include "steppe/backend/cpu/runtime/allocator.h"
#include "steppe/backend/cpu/runtime/parallel.h"

// Vectors run across the channels, and a tile is a few pixels of one row. Channels-last images are
// read in place, skipping the taps that fall on padding. Small images of any other layout are
// transposed whole, a slice of channels at a time.
namespace steppe::detail::cpu::STEPPE_SIMD {
namespace {

constexpr int kTilePixels = 8;
// Neighbouring taps that share their loads, where the stride allows.
constexpr int kRunTaps = 3;
constexpr int64_t kMostTransposedPixels = 1024;
// A window is summed in one run, which must be short to be accurate.
constexpr int64_t kMostTaps = 2048;

// One tap, or a run of them.
struct Tap {
  int64_t input, weight;  // offsets; the first is that of the tile's first pixel
  unsigned columns;       // a bit for each input that it reads, less the padding
};

template <class T>
struct Tile {
  const Tap* runs;
  const Tap* singles;  // also the end of the runs
  const Tap* end;
  int64_t weight_step;  // within a run
  int64_t channels, pixels;
  const T* input;
  int64_t input_step;  // between pixels
  T* output;
  int64_t output_step;
};

template <bool kWhole, class T>
HWY_INLINE Native<T> load_lanes(const T* source, int64_t lanes) {
  return kWhole ? hn::LoadU(Tag<T>(), source) : load_first(Tag<T>(), source, lanes);
}

// Calls body(pixel, tap of the run, values) for each product that involves no padding.
template <bool kWhole, int kTaps, class T, class Body>
HWY_INLINE void for_each_product(const Tile<T>& tile, const Tap& tap, int64_t channel,
                                 const Body& body) {
  constexpr int kColumns = kTilePixels + kTaps - 1;
  const auto sweep = [&](unsigned columns, int64_t pixels) __attribute__((always_inline)) {
    const T* source = tile.input + channel + tap.input;
    STEPPE_TILE_LOOP(int i = 0; i < kColumns; ++i, source += tile.input_step) {
      if (HWY_UNLIKELY((columns >> i & 1) == 0)) continue;
      auto values = load_lanes<kWhole>(source, tile.channels - channel);
      if constexpr (kTaps > 1) keep_in_register(values);
      STEPPE_TILE_LOOP(int t = 0; t < kTaps; ++t) {
        if (i < t || i - t >= kTilePixels) continue;
        if (t == kTaps - 1 || HWY_LIKELY(i - t < pixels)) body(i - t, t, values);
      }
    }
  };
  constexpr unsigned kAll = (1U << kColumns) - 1;
  kWhole&& tap.columns == kAll ? sweep(kAll, kTilePixels) : sweep(tap.columns, Body::reach(tile));
}

template <class T, int kTaps>
struct AddToPixels {
  // Sums past the tile's end are dropped, so they need no check.
  static int64_t reach(const Tile<T>& /*tile*/) { return kTilePixels; }
  HWY_INLINE void operator()(int pixel, int tap, Native<T> values) const {
    sums[pixel] = hn::MulAdd(values, weights[tap], sums[pixel]);
  }
  Native<T> (&sums)[kTilePixels];
  const Native<T> (&weights)[kTaps];
};

template <class T, int kTaps>
struct AddToTaps {
  static int64_t reach(const Tile<T>& tile) { return tile.pixels; }
  HWY_INLINE void operator()(int pixel, int tap, Native<T> values) const {
    sums[tap] = hn::MulAdd(values, gradients[pixel], sums[tap]);
  }
  Native<T> (&sums)[kTaps];
  const Native<T> (&gradients)[kTilePixels];
};

template <bool kWhole, int kTaps, class T>
HWY_INLINE void filter_taps(const Tile<T>& tile, const Tap* tap, const Tap* end, int64_t channel,
                            const T* weights, Native<T> (&sums)[kTilePixels]) {
  for (; tap != end; ++tap) {
    Native<T> factors[kTaps];
    STEPPE_TILE_LOOP(int t = 0; t < kTaps; ++t) {
      factors[t] = hn::LoadU(Tag<T>(), weights + channel + tap->weight + t * tile.weight_step);
    }
    for_each_product<kWhole, kTaps>(tile, *tap, channel, AddToPixels<T, kTaps>{sums, factors});
  }
}

template <bool kWhole, class T>
HWY_INLINE void filter_vector(const Tile<T>& tile, int64_t channel, const T* weights, const T* bias,
                              const TileEpilogue<T>* epilogue) {
  const Tag<T> d;
  Native<T> column[kTilePixels][1];
  auto& sums = reinterpret_cast<Native<T>(&)[kTilePixels]>(column);
  STEPPE_TILE_LOOP(int i = 0; i < kTilePixels; ++i) sums[i] = hn::LoadU(d, bias + channel);
  filter_taps<kWhole, kRunTaps>(tile, tile.runs, tile.singles, channel, weights, sums);
  filter_taps<kWhole, 1>(tile, tile.singles, tile.end, channel, weights, sums);
  if (std::is_same_v<T, float> && epilogue != nullptr) {
    epilogue->apply(
        column,
        [&](const T* array, int)
            __attribute__((always_inline)) { return Vec<T>::load(array + channel); },
        [&](const T* residual, int i, int) __attribute__((always_inline)) {
          residual += std::min<int64_t>(i, tile.pixels - 1) * tile.output_step + channel;
          return Vec<T>(load_lanes<kWhole>(residual, tile.channels - channel));
        });
  }
  T* target = tile.output + channel;
  STEPPE_TILE_LOOP(int i = 0; i < kTilePixels; ++i, target += tile.output_step) {
    if (i == tile.pixels) break;
    kWhole ? hn::StoreU(sums[i], d, target)
           : store_first(sums[i], d, target, tile.channels - channel);
  }
}

template <bool kWhole, int kTaps, class T>
HWY_INLINE void correlate_taps(const Tile<T>& tile, const Tap* tap, const Tap* end, int64_t channel,
                               const Native<T> (&gradients)[kTilePixels], T* totals) {
  const Tag<T> d;
  for (; tap != end; ++tap) {
    Native<T> sums[kTaps];
    STEPPE_TILE_LOOP(int t = 0; t < kTaps; ++t) sums[t] = hn::Zero(d);
    for_each_product<kWhole, kTaps>(tile, *tap, channel, AddToTaps<T, kTaps>{sums, gradients});
    T* total = totals + channel + tap->weight;
    STEPPE_TILE_LOOP(int t = 0; t < kTaps; ++t, total += tile.weight_step) {
      hn::StoreU(hn::Add(hn::LoadU(d, total), sums[t]), d, total);
    }
  }
}

template <bool kWhole, class T>
HWY_INLINE void correlate_vector(const Tile<T>& tile, int64_t channel, T* totals) {
  Native<T> gradients[kTilePixels];
  STEPPE_TILE_LOOP(int i = 0; i < kTilePixels; ++i) {
    const T* source = tile.output + std::min<int64_t>(i, tile.pixels - 1) * tile.output_step;
    gradients[i] = load_lanes<kWhole>(source + channel, tile.channels - channel);
  }
  correlate_taps<kWhole, kRunTaps>(tile, tile.runs, tile.singles, channel, gradients, totals);
  correlate_taps<kWhole, 1>(tile, tile.singles, tile.end, channel, gradients, totals);
}

// Tiles come by value, so that no store can seem to change them.
template <class T>
HWY_NOINLINE void filter_tile(const Tile<T> tile, const T* weights, const T* bias,
                              const TileEpilogue<T>* epilogue) {
  int64_t channel = 0;
  for (; channel + kLanes<T> <= tile.channels; channel += kLanes<T>) {
    filter_vector<true>(tile, channel, weights, bias, epilogue);
  }
  if (channel < tile.channels) filter_vector<false>(tile, channel, weights, bias, epilogue);
}

template <class T>
HWY_NOINLINE void correlate_strip_tile(const Tile<T> tile, T* totals) {
  int64_t channel = 0;
  for (; channel + kLanes<T> <= tile.channels; channel += kLanes<T>) {
    correlate_vector<true>(tile, channel, totals);
  }
  if (channel < tile.channels) correlate_vector<false>(tile, channel, totals);
}

bool is_in_place(const Volume& image) {
  return image.group_stride == 1 && image.dtype == compute_type(image.dtype);
}

// The work is a list of strips: a band of rows of one image, or a piece of a long row, in one slice
// of the channels.
template <class T>
struct StripPlan {
  explicit StripPlan(const Convolution& convolution)
      : conv(convolution),
        taps(conv.weight.area()),
        padded_channels(round_up(conv.groups, kLanes<T>)),
        in_place(is_in_place(conv.input) && is_in_place(conv.output)),
        row_tiles(ceil_div(conv.output.sizes[4], kTilePixels)),
        image_tiles(conv.output.sizes[2] * conv.output.sizes[3] * row_tiles) {
    // A slice's weights stay in L1, and so do its transposed images.
    constexpr int64_t kL1Vectors = 16384 / sizeof(Native<T>), kStripTiles = 64;
    const int64_t held = in_place ? taps : std::max(conv.input.area(), conv.output.area());
    slice = kLanes<T> * even_block(padded_channels / kLanes<T>, ceil_div(kL1Vectors, held));
    slices = ceil_div(conv.groups, slice);
    strip_tiles = in_place ? even_block(image_tiles, kStripTiles) : image_tiles;
    image_strips = ceil_div(image_tiles, strip_tiles);
    strips = conv.output.sizes[0] * image_strips;
  }

  int64_t grain(int64_t tasks) const {
    const double cycles = static_cast<double>(strips * strip_tiles * kTilePixels) *
                          static_cast<double>(ceil_div(conv.groups, kLanes<T>) * (taps + 4));
    return static_cast<int64_t>(kCyclesPerThread * static_cast<double>(tasks) / cycles) + 1;
  }

  // The weights with a row of channels for each tap.
  template <class U>
  Volume by_taps(U* memory) const {
    Volume result = conv.weight.joined(0, 0, conv.groups);
    result.sizes[0] = padded_channels;
    result = result.dense(memory, {1, 2, 3, 4, 0});
    result.sizes[0] = conv.groups;
    return result;
  }

  const Convolution& conv;
  int64_t taps, padded_channels;
  bool in_place;
  int64_t row_tiles, image_tiles;
  int64_t slice, slices, strip_tiles, image_strips, strips;
};

// One thread's working memory, and the strip that it holds.
template <class T>
class StripWorker {
 public:
  explicit StripWorker(const StripPlan<T>& plan)
      : plan_(plan),
        conv_(plan.conv),
        input_memory_(is_in_place(conv_.input) ? 0 : plan.slice * conv_.input.area()),
        output_memory_(is_in_place(conv_.output) ? 0 : plan.slice * conv_.output.area()),
        taps_(plan.taps) {}

  void stage(int64_t strip, int64_t slice) {
    stop_at_slow_subnormals();
    const int64_t channel = slice * plan_.slice;
    const auto part_of = [&](const Volume& images) {
      Volume part = images.joined(1, channel, std::min(plan_.slice, conv_.groups - channel));
      part.narrow(0, strip / plan_.image_strips, 1);
      return part;
    };
    input_ = part_of(conv_.input);
    if (!is_in_place(conv_.input)) {
      const Volume source = std::exchange(input_, transposed(input_, input_memory_.data()));
      copy_volume(input_, source);
    }
    output = part_of(conv_.output);
    pixels = is_in_place(conv_.output) ? output : transposed(output, output_memory_.data());
    first_tile_ = strip % plan_.image_strips * plan_.strip_tiles;
  }

  template <class Body>
  void for_each_tile(const Body& body) {
    const int64_t width = output.sizes[4], height = output.sizes[3];
    int64_t x = first_tile_ % plan_.row_tiles * kTilePixels;
    int64_t y = first_tile_ / plan_.row_tiles % height, z = first_tile_ / plan_.row_tiles / height;
    for (int64_t left = std::min(plan_.strip_tiles, plan_.image_tiles - first_tile_); left > 0;
         --left) {
      const int64_t count = std::min<int64_t>(kTilePixels, width - x);
      const int64_t origin[] = {z * conv_.stride[0] - conv_.pad[0],
                                y * conv_.stride[1] - conv_.pad[1],
                                x * conv_.stride[2] - conv_.pad[2]};
      list_taps(origin, count);
      const int64_t* steps = input_.strides;
      body(Tile<T>{.runs = taps_.data(),
                   .singles = singles_,
                   .end = taps_end_,
                   .weight_step = conv_.flipped ? -plan_.padded_channels : plan_.padded_channels,
                   .channels = output.sizes[1],
                   .pixels = count,
                   .input = input_.as<T>() + origin[0] * steps[2] + origin[1] * steps[3] +
                            origin[2] * steps[4],
                   .input_step = conv_.stride[2] * steps[4],
                   .output = pixels.as<T>() + z * pixels.strides[2] + y * pixels.strides[3] +
                             x * pixels.strides[4],
                   .output_step = pixels.strides[4]});
      if ((x += kTilePixels) < width) continue;
      x = 0;
      if (++y == height) y = 0, ++z;
    }
  }

  Volume output;
  Volume pixels;  // the output itself, or its place in working memory

 private:
  Volume transposed(Volume part, T* memory) const {
    const int64_t channels = std::exchange(part.sizes[1], plan_.slice);
    part = part.dense(memory, {0, 2, 3, 4, 1});
    part.sizes[1] = channels;
    return part;
  }

  bool is_inside(int axis, int64_t index) const {
    return index >= 0 && index < conv_.input.sizes[2 + axis];
  }

  void list_taps(const int64_t (&origin)[3], int64_t count) {
    const int64_t* sizes = conv_.weight.sizes + 2;
    const int64_t* dilation = conv_.dilation;
    const int64_t span = (count - 1) * conv_.stride[2];
    // Tiles that meet no padding all have the same list.
    bool interior = count == kTilePixels;
    for (int axis = 0; axis < 3; ++axis) {
      const int64_t last = origin[axis] + (sizes[axis] - 1) * dilation[axis];
      interior &= origin[axis] >= 0 && is_inside(axis, last + (axis == 2 ? span : 0));
    }
    if (std::exchange(listed_interior_, interior) && interior) return;
    Tap* next = taps_.data();
    singles_ = next;
    for (int64_t x = 0, run = 1; x < sizes[2]; x += run) {
      run = conv_.stride[2] == dilation[2] && x + kRunTaps <= sizes[2] ? kRunTaps : 1;
      const int64_t first = origin[2] + x * dilation[2];
      int64_t begin = 0, end = count + run - 1;
      while (begin < end && !is_inside(2, first + begin * conv_.stride[2])) ++begin;
      while (begin < end && !is_inside(2, first + (end - 1) * conv_.stride[2])) --end;
      if (begin == end) continue;
      for (int64_t z = 0; z < sizes[0]; ++z) {
        if (!is_inside(0, origin[0] + z * dilation[0])) continue;
        const int64_t column =
            z * dilation[0] * input_.strides[2] + x * dilation[2] * input_.strides[4];
        for (int64_t y = 0; y < sizes[1]; ++y) {
          if (!is_inside(1, origin[1] + y * dilation[1])) continue;
          const int64_t tap = (z * sizes[1] + y) * sizes[2] + x;
          *next++ = {column + y * dilation[1] * input_.strides[3],
                     (conv_.flipped ? plan_.taps - 1 - tap : tap) * plan_.padded_channels,
                     (1U << end) - (1U << begin)};
        }
      }
      if (run > 1) singles_ = next;
    }
    taps_end_ = next;
  }

  const StripPlan<T>& plan_;
  const Convolution& conv_;
  Scratch<T> input_memory_, output_memory_;
  Scratch<Tap> taps_;
  const Tap* singles_ = nullptr;
  const Tap* taps_end_ = nullptr;
  bool listed_interior_ = false;
  Volume input_;
  int64_t first_tile_ = 0;
};

// Filters a tile of the output itself, and applies the epilogue.
template <class T>
void filter_and_finish(const Tile<T>& tile, const T* weights, const T* bias,
                       const Epilogue& epilogue) {
  if constexpr (std::is_same_v<T, float>) {
    if (const auto in_tiles = epilogue.for_tiles(tile.output, tile.channels, tile.output_step)) {
      filter_tile(tile, weights, bias, &*in_tiles);
      return epilogue.activate(tile.output, tile.pixels, tile.channels, tile.output_step);
    }
  }
  filter_tile<T>(tile, weights, bias, nullptr);
  epilogue.apply(tile.output, tile.pixels, tile.channels, tile.output_step);
}

template <class T>
struct WeightsByTaps {
  explicit WeightsByTaps(const StripPlan<T>& plan)
      : memory(plan.taps * plan.padded_channels),
        finite(all_finite(plan.conv.weight, plan.conv.groups)) {
    const Convolution& conv = plan.conv;
    if (plan.padded_channels != conv.groups)
      std::fill_n(memory.data(), plan.taps * plan.padded_channels, 0);
    copy_volume(plan.by_taps(memory.data()), conv.weight.joined(0, 0, conv.groups));
  }

  Scratch<T> memory;
  bool finite;
};

template <class T>
void filter_strips(const StripPlan<T>& plan, const T* weights, const T* bias) {
  const Convolution& conv = plan.conv;
  if constexpr (std::is_same_v<T, float>) {
    if (suits_depthwise_3x3(conv)) {
      return convolve_depthwise_3x3(conv, weights, plan.padded_channels, bias);
    }
  }
  const bool in_place = is_in_place(conv.output);
  const int64_t tasks = plan.strips * plan.slices;
  parallel_for(tasks, plan.grain(tasks), [&](int64_t task, int64_t end) {
    StripWorker<T> worker(plan);
    for (; task < end; ++task) {
      const int64_t slice = task % plan.slices, channel = slice * plan.slice;
      worker.stage(task / plan.slices, slice);
      worker.for_each_tile([&](const Tile<T>& tile) {
        const T* own = &weights[channel];
        in_place&& conv.epilogue ? filter_and_finish(tile, own, &bias[channel], *conv.epilogue)
                                 : filter_tile<T>(tile, own, &bias[channel], nullptr);
      });
      if (in_place) continue;
      copy_volume(worker.output, worker.pixels);
      apply_epilogue(conv, worker.output);
    }
  });
}

// The same images with their channels last, in float32 working memory.
Volume widened(const Volume& image, int64_t groups, float* memory) {
  Volume result = image.joined(1, 0, groups).dense(memory, {0, 2, 3, 4, 1});
  result.sizes[1] = result.group_stride = 1;
  return result;
}

// Channels-last images of 16-bit floats are widened a band at a time, which stays in the cache.
void filter_widened_bands(const Convolution& conv, const float* weights, const float* bias) {
  constexpr int64_t kBandElements = 16384, kRowMultiple = 4;
  int dim = 2;
  while (dim < 4 && conv.output.sizes[dim] == 1) ++dim;
  const int64_t groups = conv.groups, stride = conv.stride[dim - 2];
  const int64_t height = conv.output.sizes[dim], input_height = conv.input.sizes[dim];
  const int64_t window = (conv.weight.sizes[dim] - 1) * conv.dilation[dim - 2] + 1;
  const int64_t input_row = groups * conv.input.area() / input_height;
  const int64_t output_row = groups * conv.output.area() / height;
  // Neighbouring bands share a window of rows, which must be the lesser part of each.
  const int64_t wanted_rows = std::max(kBandElements / input_row, 2 * window) / stride + 1;
  const int64_t band_rows = round_up(even_block(height, wanted_rows), kRowMultiple);
  const int64_t bands = ceil_div(height, band_rows);
  const int64_t cycles = band_rows * ceil_div(output_row, kLanes<float>) * (conv.weight.area() + 8);
  const int64_t grain = static_cast<int64_t>(kCyclesPerThread) / cycles + 1;
  parallel_for(conv.output.sizes[0] * bands, grain, [&](int64_t task, int64_t end) {
    const Scratch<float> inputs(std::min(input_height, (band_rows - 1) * stride + window) *
                                input_row);
    const Scratch<float> sums(band_rows * output_row);
    for (; task < end; ++task) {
      const int64_t y = task % bands * band_rows, rows = std::min(band_rows, height - y);
      const int64_t top = y * stride - conv.pad[dim - 2];
      const int64_t first = std::clamp<int64_t>(top, 0, input_height - 1);
      const int64_t last = std::clamp(top + (rows - 1) * stride + window, first + 1, input_height);
      Volume input = conv.input, output = conv.output;
      for (Volume* images : {&input, &output}) images->narrow(0, task / bands, 1);
      input.narrow(dim, first, last - first);
      output.narrow(dim, y, rows);
      Convolution band = conv;
      band.input = widened(input, groups, inputs.data());
      band.output = widened(output, groups, sums.data());
      band.pad[dim - 2] = first - top;
      band.epilogue = nullptr;
      copy_volume(band.input.joined(1, 0, groups), input.joined(1, 0, groups));
      filter_strips(StripPlan<float>(band), weights, bias);
      output = output.joined(1, 0, groups);
      bool is_like_sums = groups % kLanes<float> == 0;
      for (int i = 2; i < Volume::kDims; ++i) {
        is_like_sums &= output.sizes[i] == 1 || output.strides[i] == band.output.strides[i];
      }
      const bool is_finished =
          conv.epilogue != nullptr && is_like_sums &&
          conv.epilogue->apply_to_sums(sums.data(), groups, {output.data, output.dtype, groups, 1},
                                       output.area(), groups);
      copy_volume(output, band.output.joined(1, 0, groups));
      if (!is_finished) apply_epilogue(conv, output);
    }
  });
}

template <class T>
bool forward_by_strips(const Convolution& conv) {
  const StripPlan<T> plan(conv);
  const auto weights = conv.kept ? conv.kept->get<WeightsByTaps<T>>(weight_key(conv), plan)
                                 : std::make_shared<const WeightsByTaps<T>>(plan);
  // The padding is skipped, though its zeros times a value that is not finite are NaN. The border
  // in an input's gradient is no padding, and has no terms.
  if (!weights->finite && !conv.flipped) return false;
  const Scratch<T> bias(plan.padded_channels);
  std::fill(&bias[conv.groups], &bias[plan.padded_channels], 0);
  read_bias(bias.data(), conv);
  if constexpr (std::is_same_v<T, float>) {
    if (suits_widened_depthwise(conv)) {
      filter_widened_bands(conv, weights->memory.data(), bias.data());
      return true;
    }
  }
  filter_strips<T>(plan, weights->memory.data(), bias.data());
  return true;
}

// The strips are shared among a capped number of parts, by shape alone. A part moves its recent
// sums to its totals every so often, which keeps the rounding error small.
template <class T>
void weight_gradient_by_strips(const Convolution& conv) {
  constexpr int64_t kWantedTasks = 32, kRecentTiles = 256;
  const StripPlan<T> plan(conv);
  const int64_t parts = std::min(plan.strips, ceil_div(kWantedTasks, plan.slices));
  const int64_t size = plan.taps * plan.padded_channels, tasks = parts * plan.slices;
  const int64_t recent_strips = ceil_div(kRecentTiles, plan.strip_tiles);
  const Scratch<T> totals(parts * size);
  parallel_for(tasks, plan.grain(tasks), [&](int64_t task, int64_t end) {
    const Tag<T> d;
    StripWorker<T> worker(plan);
    const Scratch<T> recent(size);
    std::fill_n(recent.data(), size, 0);
    for (; task < end; ++task) {
      const int64_t part = task / plan.slices, slice = task % plan.slices;
      const int64_t first = part * plan.strips / parts, last = (part + 1) * plan.strips / parts;
      T* const own = totals.data() + part * size + slice * plan.slice;
      for (int64_t begin = first; begin < last; begin += recent_strips) {
        for (int64_t strip = begin; strip < std::min(last, begin + recent_strips); ++strip) {
          worker.stage(strip, slice);
          if (!is_in_place(conv.output)) copy_volume(worker.pixels, worker.output);
          worker.for_each_tile(
              [&](const Tile<T>& tile) { correlate_strip_tile(tile, recent.data()); });
        }
        for (int64_t row = 0; row < size; row += plan.padded_channels) {
          for (int64_t i = row; i < row + worker.output.sizes[1]; i += kLanes<T>) {
            const auto before = begin == first ? hn::Zero(d) : hn::LoadU(d, own + i);
            hn::StoreU(hn::Add(before, hn::LoadU(d, recent.data() + i)), d, own + i);
            hn::StoreU(hn::Zero(d), d, recent.data() + i);
          }
        }
      }
    }
  });
  sum_parts(totals.data(), parts, size, size);
  copy_volume(conv.weight.joined(0, 0, conv.groups), plan.by_taps(totals.data()));
}

}  // namespace

bool suits_widened_depthwise(const Convolution& conv) {
  const Volume& weight = conv.weight;
  return weight.sizes[0] == 1 && weight.sizes[1] == 1 && weight.area() <= kMostTaps &&
         conv.groups >= kLanes<float> && element_size(conv.output.dtype) == 2 &&
         conv.input.group_stride == 1 && conv.output.group_stride == 1;
}

bool suits_depthwise(const Convolution& conv) {
  const Volume& weight = conv.weight;
  if (weight.sizes[0] > 1 || weight.sizes[1] > 1 || weight.area() > kMostTaps) return false;
  const int64_t lanes = weight.dtype == DType::Float64 ? kLanes<double> : kLanes<float>;
  if (2 * conv.groups < lanes) return false;
  if (is_in_place(conv.input) && is_in_place(conv.output)) return true;
  // Rows this short would leave vectors along them half empty, or mostly meet padding.
  const bool has_short_rows =
      conv.output.sizes[4] <= lanes / 2 || conv.input.sizes[4] < weight.sizes[4];
  return has_short_rows && conv.groups >= lanes &&
         std::max(conv.input.area(), conv.output.area()) <= kMostTransposedPixels;
}

bool convolve_depthwise(const Convolution& conv) {
  return conv.output.dtype == DType::Float64 ? forward_by_strips<double>(conv)
                                             : forward_by_strips<float>(conv);
}

void weight_gradient_depthwise(const Convolution& conv) {
  conv.weight.dtype == DType::Float64 ? weight_gradient_by_strips<double>(conv)
                                      : weight_gradient_by_strips<float>(conv);
}

}  // namespace steppe::detail::cpu::STEPPE_SIMD

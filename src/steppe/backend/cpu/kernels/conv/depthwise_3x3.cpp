// The commonest depthwise filter, on channels-last float32 images. A vector of channels keeps its
// nine weights in registers and slides along a band of rows, so each input is loaded about once.
#include <algorithm>

#include "steppe/backend/cpu/kernels/conv/convolution.h"
#include "steppe/backend/cpu/kernels/conv/unrolled.h"
#include "steppe/backend/cpu/kernels/gemm/panel.h"
#include "steppe/backend/cpu/kernels/gemm/subnormals.h"
#include "steppe/backend/cpu/runtime/allocator.h"
#include "steppe/backend/cpu/runtime/parallel.h"

namespace steppe::detail::cpu::STEPPE_SIMD {
namespace {

constexpr int kBandRows = kVectorRegisters == 32 ? 4 : 2;

template <int kStride>
struct Band {
  static constexpr int kInputRows = (kBandRows - 1) * kStride + 3;

  const float* input[kInputRows];  // a row of zeros where it is padding
  int64_t input_step, input_width, pad;
  float* output;
  int64_t output_step, output_row_step, output_width, rows;
  const float *weights, *bias;
  int64_t tap_step;
  TileEpilogue<float> epilogue;
};

template <int kStride>
class BandSlider {
 public:
  HWY_INLINE BandSlider(const Band<kStride>& band, int64_t channel)
      : band_(band),
        channel_(channel),
        column_(-band.pad),
        offset_(channel - band.pad * band.input_step),
        written_(channel) {
    STEPPE_TILE_LOOP(int tap = 0; tap < 9; ++tap) {
      weights_[tap] = hn::LoadU(D(), band.weights + tap * band.tap_step + channel);
    }
  }

  HWY_INLINE void run() {
    Sums bias, first, second, done;
    STEPPE_TILE_LOOP(int i = 0; i < kBandRows; ++i)
    bias[i][0] = hn::LoadU(D(), band_.bias + channel_);
    load();
    add<0>(first, bias);
    if constexpr (kStride == 1) {
      load();
      add<1>(second, first);
      add<0>(first, bias);
    }
    for (int64_t left = band_.output_width; left > 0; --left) {
      if constexpr (kStride == 2) {
        load();
        add<1>(second, first);
      }
      load();
      add<2>(done, second);
      if constexpr (kStride == 1) add<1>(second, first);
      add<0>(first, bias);
      store(done);
    }
  }

 private:
  using D = Tag<float>;
  using Sums = Native<float>[kBandRows][1];
  static constexpr int kInputRows = Band<kStride>::kInputRows;

  HWY_INLINE void load() {
    if (HWY_LIKELY(static_cast<std::uint64_t>(column_) <
                   static_cast<std::uint64_t>(band_.input_width))) {
      STEPPE_TILE_LOOP(int y = 0; y < kInputRows; ++y)
      values_[y] = hn::LoadU(D(), band_.input[y] + offset_);
    } else {
      STEPPE_TILE_LOOP(int y = 0; y < kInputRows; ++y) values_[y] = hn::Zero(D());
    }
    ++column_;
    offset_ += band_.input_step;
  }

  // Adds the loaded column, under this column of the filter.
  template <int kColumn>
  HWY_INLINE void add(Sums& sums, const Sums& before) const {
    STEPPE_TILE_LOOP(int i = 0; i < kBandRows; ++i) {
      Native<float> sum = before[i][0];
      STEPPE_TILE_LOOP(int y = 0; y < 3; ++y) {
        sum = hn::MulAdd(values_[i * kStride + y], weights_[3 * y + kColumn], sum);
      }
      sums[i][0] = sum;
    }
  }

  HWY_INLINE void store(Sums& sums) {
    const int64_t row_step = band_.output_row_step;
    band_.epilogue.apply(
        sums,
        [&](const float* array, int)
            __attribute__((always_inline)) { return Vec<float>::load(array + channel_); },
        [&](const float* residual, int i, int) __attribute__((always_inline)) {
          return Vec<float>::load(residual + written_ + (i < band_.rows ? i * row_step : 0));
        });
    float* target = band_.output + written_;
    STEPPE_TILE_LOOP(int i = 0; i < kBandRows; ++i, target += row_step) {
      if (i == 0 || i < band_.rows) hn::StoreU(sums[i][0], D(), target);
    }
    written_ += band_.output_step;
  }

  const Band<kStride>& band_;
  int64_t channel_, column_, offset_, written_;
  Native<float> weights_[9], values_[kInputRows];
};

// The band comes by value, so that no store can seem to change it.
template <int kStride>
HWY_NOINLINE void filter_band(const Band<kStride> band, int64_t channels) {
  // The last vector may repeat some channels, and writes the same values again.
  for (int64_t channel = 0; channel < channels; channel += kLanes<float>) {
    BandSlider<kStride>(band, std::min(channel, channels - kLanes<float>)).run();
  }
}

template <int kStride>
void filter_bands(const Convolution& conv, const float* weights, int64_t tap_step,
                  const float* bias) {
  const Volume &input = conv.input, &output = conv.output;
  const int64_t channels = conv.groups, height = output.sizes[3], width = output.sizes[4];
  const int64_t row_cycles = 8 * width * ceil_div(channels, kLanes<float>);
  const auto grain = static_cast<int64_t>(kCyclesPerThread) / (4 * row_cycles) + 1;
  // Threads split the rows, as they do in the products before and after.
  parallel_for(output.sizes[0] * height, grain, [&](int64_t row, int64_t end) {
    const int64_t row_size = (input.sizes[4] - 1) * input.strides[4] + channels;
    const Scratch<float, 49152> zeros(row_size);
    std::fill_n(zeros.data(), row_size, 0);
    Band<kStride> band{.input = {},
                       .input_step = input.strides[4],
                       .input_width = input.sizes[4],
                       .pad = conv.pad[2],
                       .output = nullptr,
                       .output_step = output.strides[4],
                       .output_row_step = output.strides[3],
                       .output_width = width,
                       .rows = 0,
                       .weights = conv.flipped ? weights + 8 * tap_step : weights,
                       .bias = bias,
                       .tap_step = conv.flipped ? -tap_step : tap_step,
                       .epilogue = {}};
    for (; row < end; row += band.rows) {
      stop_at_slow_subnormals();
      const int64_t image = row / height, y = row % height;
      band.rows = std::min({int64_t{kBandRows}, end - row, height - y});
      for (int i = 0; i < Band<kStride>::kInputRows; ++i) {
        const int64_t source = y * kStride - conv.pad[1] + i;
        const bool is_read =
            source >= 0 && source < input.sizes[3] && i < (band.rows - 1) * kStride + 3;
        band.input[i] =
            is_read ? input.as<float>() + image * input.strides[0] + source * input.strides[3]
                    : zeros.data();
      }
      band.output = output.as<float>() + image * output.strides[0] + y * output.strides[3];
      const auto in_tiles = conv.epilogue
                                ? conv.epilogue->for_tiles(band.output, channels, band.output_step)
                                : std::nullopt;
      band.epilogue = in_tiles.value_or(TileEpilogue<float>());
      filter_band(band, channels);
      if (conv.epilogue == nullptr) continue;
      // A result with an epilogue is dense.
      in_tiles ? conv.epilogue->activate(band.output, band.rows * width, channels, channels)
               : conv.epilogue->apply(band.output, band.rows * width, channels, channels);
    }
  });
}

}  // namespace

bool suits_depthwise_3x3(const Convolution& conv) {
  const Volume &input = conv.input, &output = conv.output;
  const bool is_planar =
      input.sizes[2] == 1 && output.sizes[2] == 1 && conv.weight.sizes[2] == 1 && conv.pad[0] == 0;
  const bool has_pixels_in_order =
      output.strides[4] == conv.groups && output.strides[3] == output.sizes[4] * conv.groups;
  return is_planar && has_pixels_in_order && output.dtype == DType::Float32 &&
         conv.groups >= kLanes<float> && input.group_stride == 1 && output.group_stride == 1 &&
         input.strides[4] <= 4 * conv.groups && conv.weight.sizes[3] == 3 &&
         conv.weight.sizes[4] == 3 && conv.dilation[1] == 1 && conv.dilation[2] == 1 &&
         conv.stride[1] == conv.stride[2] && conv.stride[1] <= 2;
}

void convolve_depthwise_3x3(const Convolution& conv, const float* weights, int64_t tap_step,
                            const float* bias) {
  conv.stride[1] == 1 ? filter_bands<1>(conv, weights, tap_step, bias)
                      : filter_bands<2>(conv, weights, tap_step, bias);
}

}  // namespace steppe::detail::cpu::STEPPE_SIMD

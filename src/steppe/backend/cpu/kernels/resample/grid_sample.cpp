// Sampling on a grid. The places and weights of a block of points are found once, with a point in
// each lane, and then serve every channel.

#include "steppe/backend/calls/grid_sample.h"

#include <algorithm>

#include "steppe/backend/cpu/kernels/loops/row_major.h"
#include "steppe/backend/cpu/kernels/simd/vec.h"
#include "steppe/backend/cpu/runtime/parallel.h"

namespace steppe::detail::cpu::STEPPE_SIMD {
namespace {

using GridPad = GridSampleParams::Padding;

// For each tap of each point: an offset in a channel, negative outside the image, and a weight.
template <class T>
class GridTaps {
 public:
  using Index = hwy::MakeSigned<T>;
  using V = Vec<T>;
  using Indices = Vec<Index>;

  static int count_for(const GridSampleParams& params, int rank) {
    return params.taps * params.taps * (rank == 3 ? params.taps : 1);
  }
  // The tables stay in L1, unless many planes make it better to read more of each at a time.
  static int64_t block_for(int count, int64_t planes, int64_t points) {
    const int64_t most = planes > 4 ? 16384 / count : std::clamp(1024 / count, 16, 256);
    return round_up(std::clamp<int64_t>(points, 1, most), kLanes<T>);
  }

  GridTaps(const GridSampleParams& params, IntList sizes, IntList strides, int64_t points)
      : params_(params),
        sizes_(sizes),
        strides_(strides),
        rank_(static_cast<int>(sizes.size())),
        count(count_for(params, rank_)),
        block(points),
        offsets(count * block),
        weights(count * block) {}

  void find(const T* grid, int64_t points) const {
    if (params_.taps == 1) return rank_ == 2 ? find<1, 2>(grid, points) : find<1, 3>(grid, points);
    if (params_.taps == 2) return rank_ == 2 ? find<2, 2>(grid, points) : find<2, 3>(grid, points);
    rank_ == 2 ? find<4, 2>(grid, points) : find<4, 3>(grid, points);
  }

 private:
  // Brings a position inside, and multiplies `slope` by the derivative of that. A NaN goes to 0.
  HWY_INLINE V padded(V x, T size, V& slope) const {
    if (params_.padding == GridPad::Zeros) return x;
    if (params_.padding == GridPad::Reflection) {
      const T low = params_.align_corners ? 0 : -0.5, period = 2 * (size - 1 - 2 * low);
      if (period == 0) return slope = T{0};
      const V distance = abs(x - low), rest = distance - floor(distance / period) * period;
      const Mask<T> returns = rest > period - rest;
      slope = select(x < low, -slope, slope);
      slope = select(returns, -slope, slope);
      x = select(returns, period - rest, rest) + low;
    }
    slope = select((x > T{0}) & (x < size - 1), slope, T{0});
    return select(x > T{0}, min_of_numbers(x, size - 1), T{0});
  }

  // Keys' kernel with a slope of -0.75, or a derivative of it, for the taps around `t` in [0, 1).
  static HWY_INLINE void cubic_weights(V t, int order, V* weight) {
    // The coefficients of t^3, t^2, t and 1.
    constexpr T kTerms[4][4] = {
        {-0.75, 1.5, -0.75, 0}, {1.25, -2.25, 0, 1}, {-1.25, 1.5, 0.75, 0}, {0.75, -0.75, 0, 0}};
    if (order == 0) {  // as products, which do not cancel
      const V s = T{1} - t, both = s * t;
      weight[0] = both * s * T{-0.75};
      weight[1] = fma(both, fnma(t, T{1.25}, T{1}), s);
      weight[2] = fma(both, fnma(s, T{1.25}, T{1}), t);
      weight[3] = both * t * T{-0.75};
      return;
    }
    for (int k = 0; k < 4; ++k) {
      const auto [a, b, c, d] = kTerms[k];
      weight[k] = order == 1   ? fma(fma(t, 3 * a, 2 * b), t, c)
                  : order == 2 ? fma(t, 6 * a, 2 * b)
                               : V(order == 3 ? 6 * a : 0);
    }
  }

  template <int kTaps>
  HWY_INLINE void along(int axis, V coordinate, Indices* offset, V* weight) const {
    const auto size = static_cast<T>(sizes_[rank_ - 1 - axis]);
    const int order = params_.orders[axis];
    const T scale = (params_.align_corners ? size - 1 : size) / 2;
    V x = fma(coordinate + T{1}, scale, params_.align_corners ? T{0} : T{-0.5}), slope = scale;
    if constexpr (kTaps < 4) x = padded(x, size, slope);
    const V whole = kTaps == 1 ? rint(x) : floor(x), t = x - whole;
    if constexpr (kTaps == 1) {
      weight[0] = static_cast<T>(order == 0);
    } else if constexpr (kTaps == 2) {
      weight[0] = order == 0 ? T{1} - t : order == 1 ? -slope : V(0);
      weight[1] = order == 0 ? t : order == 1 ? slope : V(0);
    } else {
      cubic_weights(t, order, weight);
      for (int k = 0; k < kTaps * order; ++k) weight[k % kTaps] = weight[k % kTaps] * scale;
    }
    for (int k = 0; k < kTaps; ++k) {
      V place = whole + static_cast<T>(kTaps == 4 ? k - 1 : k);
      if constexpr (kTaps == 4) place = padded(place, size, slope);
      const Mask<T> inside = (place >= T{0}) & (place < size);
      const Indices index = hn::ConvertTo(Tag<Index>(), select(inside, place, T{0}).raw);
      offset[k] = select(inside.template as<Index>(),
                         index * static_cast<Index>(strides_[rank_ - 1 - axis]), Index{-1});
    }
  }

  template <int kTaps, int kRank>
  void find(const T* grid, int64_t points) const {
    const auto joined = [](Indices a, Indices b) {
      return (a + b) | shift_right<8 * sizeof(T) - 1>(a | b);
    };
    for (int64_t p = 0; p < points; p += kLanes<T>) {
      T rest[kRank * kLanes<T>];
      const T* next = grid + p * kRank;
      if (p + kLanes < T >> points) {
        std::fill_n(rest, kRank * kLanes<T>, 0);
        std::copy_n(next, (points - p) * kRank, rest);
        next = rest;
      }
      V point[3], weight[3][kTaps];
      Indices offset[3][kTaps];
      if constexpr (kRank == 2) {
        hn::LoadInterleaved2(Tag<T>(), next, point[0].raw, point[1].raw);
      } else {
        hn::LoadInterleaved3(Tag<T>(), next, point[0].raw, point[1].raw, point[2].raw);
      }
      for (int axis = 0; axis < kRank; ++axis) {
        along<kTaps>(axis, point[axis], offset[axis], weight[axis]);
      }
      int64_t at = p;
      for (int z = 0; z < (kRank == 3 ? kTaps : 1); ++z) {
        for (int y = 0; y < kTaps; ++y) {
          const Indices row = kRank == 3 ? joined(offset[2][z], offset[1][y]) : offset[1][y];
          const V share = kRank == 3 ? weight[2][z] * weight[1][y] : weight[1][y];
          for (int x = 0; x < kTaps; ++x, at += block) {
            joined(row, offset[0][x]).store(&offsets[at]);
            (share * weight[0][x]).store(&weights[at]);
          }
        }
      }
    }
  }

  const GridSampleParams& params_;
  IntList sizes_, strides_;
  int rank_;

 public:
  int count;
  int64_t block;
  Scratch<Index> offsets;  // [tap][point], as are the weights
  Scratch<T> weights;
};

// The element at each offset, or 0 where that is negative.
template <class T, class Index>
HWY_INLINE Vec<T> gather_inside(const T* channel, const Index* offsets) {
  const Vec<Index> offset = Vec<Index>::load(offsets);
  const Mask<Index> outside = offset < Index{0};
  if (all(outside)) return T{0};
  const Vec<T> value = hn::GatherIndex(Tag<T>(), channel, select(outside, 0, offset).raw);
  return select(outside.template as<T>(), T{0}, value);
}

// The same for each element and the next in memory. A gather costs by the lane and not by the byte,
// so two floats are read as one.
template <class T, class Index>
HWY_INLINE void gather_two_inside(const T* channel, const Index* offsets, Vec<T>& first,
                                  Vec<T>& second) {
  if constexpr (std::is_same_v<T, float>) {
    const auto half = [&](const Index* from) {
      const hn::Half<Tag<Index>> d;
      const auto index = hn::PromoteTo(Tag<int64_t>(), hn::Max(hn::LoadU(d, from), hn::Zero(d)));
      return hn::BitCast(Tag<T>(),
                         hn::GatherOffset(Tag<double>(), reinterpret_cast<const double*>(channel),
                                          hn::ShiftLeft<2>(index)));
    };
    const auto low = half(offsets), high = half(offsets + kLanes<double>);
    const Mask<T> outside = (Vec<Index>::load(offsets) < 0).template as<T>();
    first = select(outside, T{0}, Vec<T>(hn::ConcatEven(Tag<T>(), high, low)));
    second = select(outside, T{0}, Vec<T>(hn::ConcatOdd(Tag<T>(), high, low)));
  } else {
    first = gather_inside(channel, offsets);
    second = gather_inside(channel + 1, offsets);
  }
}

template <class T>
HWY_INLINE void store_points(Vec<T> values, T* target, int64_t left) {
  left < kLanes<T> ? values.store_first(target, left) : values.store(target);
}

template <class T>
void read_channel(T* target, const T* channel, const GridTaps<T>& taps, int64_t points) {
  using Index = typename GridTaps<T>::Index;
  const int64_t block = taps.block, end = taps.count * block;
  const Index* offsets = taps.offsets.data();
  const T* weights = taps.weights.data();
  for (int64_t p = 0; p < points; p += kLanes<T>) {
    Vec<T> sum = T{0};
    if (end == block) sum = gather_inside(channel, offsets + p) * Vec<T>::load(weights + p);
    for (int64_t at = p; at + block < end; at += 2 * block) {
      const auto a = Vec<Index>::load(offsets + at), b = Vec<Index>::load(offsets + at + block);
      Vec<T> left, right;
      if (all((a >= Index{0}) & (b == a + Index{1}))) {
        gather_two_inside(channel, offsets + at, left, right);
      } else {
        left = gather_inside(channel, offsets + at);
        right = gather_inside(channel, offsets + at + block);
      }
      sum = fma(left, Vec<T>::load(weights + at), sum);
      sum = fma(right, Vec<T>::load(weights + at + block), sum);
    }
    store_points(sum, target + p, points - p);
  }
}

// Two channels that are neighbours in memory. Their samples are `apart`.
template <class T>
void read_two_channels(T* target, int64_t apart, const T* channel, const GridTaps<T>& taps,
                       int64_t points) {
  const int64_t block = taps.block, end = taps.count * block;
  for (int64_t p = 0; p < points; p += kLanes<T>) {
    Vec<T> sum = T{0}, next_sum = T{0}, value, next;
    for (int64_t at = p; at < end; at += block) {
      const Vec<T> weight = Vec<T>::load(&taps.weights[at]);
      gather_two_inside(channel, &taps.offsets[at], value, next);
      sum = fma(value, weight, sum);
      next_sum = fma(next, weight, next_sum);
    }
    store_points(sum, target + p, points - p);
    store_points(next_sum, target + apart + p, points - p);
  }
}

template <class T>
void sample_grid(const CallOf<kernel::GridSample>& call) {
  const Operand& image = call.in.source;
  const int rank = image.ndim - 2, count = GridTaps<T>::count_for(call.params, rank);
  const int64_t batch = image.sizes[0], channels = image.sizes[1];
  const int64_t points = call.out.result.numel / (batch * channels);
  const int64_t block = GridTaps<T>::block_for(count, image.strides[1] == 1 ? 1 : channels, points);
  const int64_t blocks = ceil_div(points, block);
  const RowMajorInput<T> grid(call.in.grid);
  const RowMajorOutput<T> result(call.out.result);
  const int64_t grain = grain_for(2 * std::min(block, points) * count * (channels + 1));
  parallel_for(batch * blocks, grain, [&](int64_t begin, int64_t end) {
    const GridTaps<T> taps(call.params, image.size_list().subspan(2),
                           image.stride_list().subspan(2), block);
    for (int64_t item = begin; item < end; ++item) {
      const int64_t n = item / blocks, first = item % blocks * block;
      const int64_t length = std::min(block, points - first);
      taps.find(grid.data() + (n * points + first) * rank, length);
      for (int64_t c = 0; c < channels; ++c) {
        T* target = &result[(n * channels + c) * points + first];
        const T* channel = image.as<T>() + n * image.strides[0] + c * image.strides[1];
        if (image.strides[1] == 1 && c + 1 < channels) {
          read_two_channels(target, points, channel, taps, length);
          ++c;
        } else {
          read_channel(target, channel, taps, length);
        }
      }
    }
  });
  result.finish();
}

// Each thread has channels of its own, so the sums have a fixed order.
template <class T>
void spread_grid(const CallOf<kernel::GridSample>& call) {
  const Operand& image = call.out.result;
  const IntList sizes = image.size_list().subspan(2);
  const Dims strides = contiguous_strides(sizes);
  const int64_t channels = image.sizes[1], planes = image.sizes[0] * channels;
  const int64_t plane = image.numel / planes, points = call.in.source.numel / planes;
  const RowMajorInput<T> grid(call.in.grid), samples(call.in.source);
  const RowMajorOutput<T> result(image);
  const int count = GridTaps<T>::count_for(call.params, image.ndim - 2);
  parallel_for(planes, grain_for(plane + 4 * count * points), [&](int64_t begin, int64_t end) {
    const GridTaps<T> taps(call.params, sizes, strides,
                           GridTaps<T>::block_for(count, channels, points));
    for (int64_t n = begin / channels; n * channels < end; ++n) {
      const int64_t low = std::max(begin, n * channels), high = std::min(end, (n + 1) * channels);
      std::fill(&result[low * plane], &result[high * plane], 0);
      for (int64_t first = 0; first < points; first += taps.block) {
        const int64_t length = std::min(taps.block, points - first);
        taps.find(grid.data() + (n * points + first) * std::ssize(sizes), length);
        for (int64_t c = low; c < high; ++c) {
          T* target = &result[c * plane];
          const T* values = samples.data() + c * points + first;
          for (int tap = 0; tap < count; ++tap) {
            const auto* offset = &taps.offsets[tap * taps.block];
            const T* weight = &taps.weights[tap * taps.block];
            for (int64_t p = 0; p < length; ++p) {
              T discarded = 0;  // a choice of address, since a branch here is hard to predict
              *(offset[p] < 0 ? &discarded : target + offset[p]) += weight[p] * values[p];
            }
          }
        }
      }
    }
  });
  result.finish();
}

}  // namespace

void grid_sample(const CallOf<kernel::GridSample>& call) {
  if (call.out.result.numel == 0) return;
  const bool wide = call.out.result.dtype == DType::Float64;
  if (call.params.transposed) return (wide ? spread_grid<double> : spread_grid<float>)(call);
  (wide ? sample_grid<double> : sample_grid<float>)(call);
}

}  // namespace steppe::detail::cpu::STEPPE_SIMD

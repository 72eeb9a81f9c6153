// Interpolation along one dimension, for filters of many taps and for bytes. Vectors run along the
// inner dimensions. Where those are short, a block of lines is transposed, and they run across it.

#include <algorithm>
#include <cmath>
#include <vector>

#include "steppe/backend/calls/remap.h"
#include "steppe/backend/cpu/kernels/loops/row_major.h"
#include "steppe/backend/cpu/kernels/simd/vec.h"
#include "steppe/backend/cpu/runtime/parallel.h"
#include "steppe/backend/taps.h"

namespace steppe::detail::cpu::STEPPE_SIMD {
namespace {

// Each filter's write() gives result `i` from source slices of `length` elements.
template <class T>
class FloatFilter {
 public:
  static constexpr int64_t kLines = 2 * kLanes<T>;

  FloatFilter(const RemapParams& params, int64_t from, int64_t to) : taps_(params, 0, from, to) {}

  HWY_INLINE void write(T* target, const T* source, int64_t length, int64_t i) const {
    const int64_t first = taps_.start(i), count = taps_.start(i + 1) - first;
    const int64_t* index = taps_.indices.data() + first;
    const T* weight = taps_.weights.data() + first;
    int64_t at = 0;
    for (; at + kLines <= length; at += kLines) {
      Vec<T> low = T{0}, high = T{0};
      for (int64_t k = 0; k < count; ++k) {
        const T* slice = source + index[k] * length + at;
        low = fma(Vec<T>::load(slice), weight[k], low);
        high = fma(Vec<T>::load(slice + kLanes<T>), weight[k], high);
      }
      low.store(target + at);
      high.store(target + at + kLanes<T>);
    }
    for (; at < length; at += kLanes<T>) {
      const int64_t lanes = std::min(length - at, kLanes<T>);
      Vec<T> sum = T{0};
      for (int64_t k = 0; k < count; ++k) {
        sum = fma(Vec<T>::load_first(source + index[k] * length + at, lanes), weight[k], sum);
      }
      sum.store_first(target + at, lanes);
    }
  }

 private:
  Taps<T> taps_;
};

// The weights are 16-bit, with as many fraction bits as the largest allows. That gives the bytes
// that PyTorch gives.
class ByteFilter {
 public:
  static constexpr int64_t kLines = kLanes<std::uint8_t>;

  ByteFilter(const RemapParams& params, int64_t from, int64_t to) : starts_(to + 1) {
    const Taps<double> taps(params, 0, from, to);
    std::vector<double> exact;
    exact.reserve(taps.weights.size());
    taps_.reserve(taps.weights.size());
    for (int64_t i = 0; i < to; ++i) {
      for (int64_t k = taps.start(i); k < taps.start(i + 1); ++k) {
        // Taps that an edge has put on one element are rounded as one.
        if (k == taps.start(i) || taps.indices[k] != taps.indices[k - 1]) {
          taps_.push_back({taps.indices[k], 0, 0});
          exact.push_back(0);
        }
        exact.back() += taps.weights[k];
      }
      starts_[i + 1] = std::ssize(taps_);
    }
    const double largest = *std::ranges::max_element(exact);
    while (std::ldexp(largest, bits_) + 0.5 >= 1 << 15) --bits_;
    const double unit = std::ldexp(1.0, bits_);
    for (std::size_t k = 0; k < exact.size(); ++k) {
      const auto weight = static_cast<std::int16_t>(exact[k] * unit + std::copysign(0.5, exact[k]));
      taps_[k].low = static_cast<std::uint16_t>(weight);
      taps_[k].high = taps_[k].low << 16;
    }
  }

  HWY_INLINE void write(std::uint8_t* target, const std::uint8_t* source, int64_t length,
                        int64_t i) const {
    const Tag<std::uint8_t> d;
    if (length < kLines) {
      const auto load = [&](int64_t index) {
        return load_first(d, source + index * length, length);
      };
      return store_first(weigh(i, load), d, target, length);
    }
    for (int64_t next = 0; next < length; next += kLines) {
      const int64_t at = std::min(next, length - kLines);  // the last vector overlaps
      const auto load = [&](int64_t index) { return hn::LoadU(d, source + index * length + at); };
      hn::StoreU(weigh(i, load), d, target + at);
    }
  }

 private:
  struct Tap {
    int64_t index;
    std::uint32_t low, high;  // the weight, in either half of a word
  };

  // One of the four bytes of every word has each sum, so no byte changes its lane.
  template <class Load>
  HWY_INLINE Native<std::uint8_t> weigh(int64_t i, const Load& load) const {
    const Tag<std::int32_t> words;
    const Tag<std::int16_t> halves;
    const auto add = [&](auto& sum, auto values, std::uint32_t weight) {
      auto other = hn::Zero(words);
      const auto weights = hn::BitCast(halves, hn::Set(Tag<std::uint32_t>(), weight));
      const auto part = hn::ReorderWidenMulAccumulate(words, hn::BitCast(halves, values), weights,
                                                      hn::Zero(words), other);
      sum = hn::Add(sum, hn::RearrangeToOddPlusEven(part, other));
    };
    auto s0 = hn::Set(words, 1 << (bits_ - 1)), s1 = s0, s2 = s0, s3 = s0;
    for (int64_t k = starts_[i]; k < starts_[i + 1]; ++k) {
      const Tap& tap = taps_[k];
      const auto pairs = hn::BitCast(Tag<std::uint16_t>(), load(tap.index));
      const auto even = hn::And(pairs, hn::Set(Tag<std::uint16_t>(), 0xFF));
      const auto odd = hn::ShiftRight<8>(pairs);
      add(s0, even, tap.low);
      add(s1, odd, tap.low);
      add(s2, even, tap.high);
      add(s3, odd, tap.high);
    }
    // The whole parts fit 16 bits, so they are saturated in pairs.
    const auto saturated = [&](auto low, auto high) {
      const auto both =
          hn::OddEven(hn::BitCast(halves, hn::ShiftLeft<16>(hn::ShiftRightSame(high, bits_))),
                      hn::BitCast(halves, hn::ShiftRightSame(low, bits_)));
      return hn::Min(hn::Max(both, hn::Zero(halves)), hn::Set(halves, 0xFF));
    };
    return hn::BitCast(Tag<std::uint8_t>(),
                       hn::Or(saturated(s0, s2), hn::ShiftLeft<8>(saturated(s1, s3))));
  }

  std::vector<int64_t> starts_;
  std::vector<Tap> taps_;
  int bits_ = 22;
};

template <class T, class Filter>
void filter_axis(const CallOf<kernel::ResampleAxis>& call) {
  const Operand& shape = call.in.source;
  const int dim = call.params.axes[0].dim;
  const int64_t from = shape.sizes[dim], to = call.out.result.sizes[dim];
  int64_t inner = 1;
  for (int d = dim + 1; d < shape.ndim; ++d) inner *= shape.sizes[d];
  const int64_t lines = shape.numel / (from * inner);
  const RowMajorInput<T> source(shape);
  const RowMajorOutput<T> result(call.out.result);
  const Filter filter(call.params, from, to);
  const int64_t read = from * inner, written = to * inner, cost = 2 * std::max(read, written);

  if (inner >= kLanes<T> || lines == 1) {
    parallel_for(lines * to, grain_for(cost / to), [&](int64_t begin, int64_t end) {
      int64_t line = begin / to, i = begin % to;
      for (int64_t slice = begin; slice < end; ++slice) {
        filter.write(&result[slice * inner], source.data() + line * read, inner, i);
        if (++i == to) i = 0, ++line;
      }
    });
    return result.finish();
  }
  const int64_t block = std::min(lines, Filter::kLines);
  parallel_for(ceil_div(lines, block), grain_for(cost * block), [&](int64_t begin, int64_t end) {
    const Scratch<T> before(read * block), after(written * block);
    for (int64_t first = begin * block; first < end * block; first += block) {
      // The last block starts early, so that it is whole, and keeps only its own lines.
      const int64_t skipped = std::max<int64_t>(first + block - lines, 0);
      transpose(before.data(), block, source.data() + (first - skipped) * read, read, block, read,
                sizeof(T));
      for (int64_t i = 0; i < to; ++i) {
        filter.write(&after[i * inner * block], before.data(), inner * block, i);
      }
      transpose(&result[first * written], written, &after[skipped], block, written, block - skipped,
                sizeof(T));
    }
  });
  result.finish();
}

}  // namespace

void resample_axis(const CallOf<kernel::ResampleAxis>& call) {
  if (call.out.result.numel == 0) return;
  if (call.in.source.dtype == DType::UInt8) return filter_axis<std::uint8_t, ByteFilter>(call);
  if (call.in.source.dtype == DType::Float32) return filter_axis<float, FloatFilter<float>>(call);
  filter_axis<double, FloatFilter<double>>(call);
}

}  // namespace steppe::detail::cpu::STEPPE_SIMD

// Interpolation and its gradient in one pass. A slice of the result is a weighted sum of source
// slices that are already resized along the inner dimensions, and a small ring keeps those.

#include <algorithm>
#include <bit>
#include <optional>
#include <type_traits>

#include "steppe/backend/calls/remap.h"
#include "steppe/backend/cpu/kernels/loops/blocks.h"
#include "steppe/backend/cpu/kernels/loops/dense_copy.h"
#include "steppe/backend/cpu/runtime/parallel.h"
#include "steppe/backend/taps.h"

namespace steppe::detail::cpu::STEPPE_SIMD {
namespace {

// Slices of `length` elements, of which number i lies at place `i & mask`.
template <class T>
struct Slices {
  const T* data;
  int64_t length, mask;

  const T* operator[](int64_t i) const { return data + (i & mask) * length; }
};

// The compiler moves a vector of one float through an integer register.
template <class T>
struct One {
  using Lanes = T;
  static T load(const T* source) { return *source; }
  static void store(T* target, T value) { *target = value; }
};
template <class T, int N>
using PackOrOne = std::conditional_t<N == 1, One<T>, Pack<T, N>>;

// Writes the results from `begin` to `end`, each a slice. Integers are only copied. kWidth is the
// number of taps, or 0 for any.
template <int kWidth, int N, class T, class Weight>
HWY_INLINE void combine_packs(T* target, const Slices<T> source, const Taps<Weight>& taps,
                              int64_t begin, int64_t end) {
  if constexpr (N > 1) {
    if (source.length < N) return combine_packs<kWidth, N / 2>(target, source, taps, begin, end);
  }
  using P = PackOrOne<T, N>;
  const int64_t length = N > 1 ? source.length : 1, last = length - N;
  const int64_t* index = taps.indices.data() + taps.start(begin);
  const Weight* weight = taps.weights.data() + taps.start(begin);
  const int64_t* starts = taps.starts.data();
  const int64_t width = kWidth > 0 ? kWidth : taps.width;
  for (int64_t i = begin; i < end; ++i) {
    const int64_t count = width > 0 ? width : starts[i + 1] - starts[i];
    const auto write = [&](int64_t at) {
      const auto tap = [&](int64_t k) {
        return P::load(Slices<T>{source.data, length, source.mask}[index[k]] + at);
      };
      typename P::Lanes sum = {};
      if constexpr (std::is_integral_v<T>) {
        sum = tap(0);
      } else if (count > 0) {
        sum = tap(0) * weight[0];
        for (int64_t k = 1; k < count; ++k) sum += tap(k) * weight[k];
      }
      P::store(target + i * length + at, sum);
    };
    // The last pack overlaps the one before it.
    for (int64_t at = 0; at < last; at += N) write(at);
    write(last);
    index += count;
    weight += count;
  }
}

template <class T, class Weight>
[[gnu::noinline]] void combine(T* target, const Slices<T>& source, const Taps<Weight>& taps,
                               int64_t begin, int64_t end) {
  if constexpr (std::is_integral_v<T>) {
    combine_packs<1, kLanes<T>>(target, source, taps, begin, end);
  } else if (taps.width == 2) {
    combine_packs<2, kLanes<T>>(target, source, taps, begin, end);
  } else {
    combine_packs<0, kLanes<T>>(target, source, taps, begin, end);
  }
}

// One resized dimension. The steps are the lengths of its slices.
template <class Weight>
struct Level {
  const Taps<Weight>* taps;
  int64_t size, target_step, source_step;
  int64_t ring_size = 0, first_tag = 0, first_element = 0;
};

template <class T, class Weight>
struct Resizer {
  const Level<Weight>* innermost;
  T* rings;
  int64_t* tags;  // the source slice in each place of a ring

  void write(const Level<Weight>* level, T* target, const T* source, int64_t begin,
             int64_t end) const {
    const Taps<Weight>& taps = *level->taps;
    const int64_t length = level->target_step;
    if (level == innermost) return combine<T>(target, {source, length, -1}, taps, begin, end);
    const auto resize_slice = [&](T* to, int64_t index) {
      write(level + 1, to, source + index * level->source_step, 0, level[1].size);
    };
    if constexpr (std::is_integral_v<T>) {
      for (int64_t i = begin; i < end; ++i) {
        if (i > begin && taps.indices[i] == taps.indices[i - 1]) {
          std::memcpy(target + i * length, target + (i - 1) * length, length * sizeof(T));
        } else {
          resize_slice(target + i * length, taps.indices[i]);
        }
      }
    } else {
      T* ring = rings + level->first_element;
      int64_t* held = tags + level->first_tag;
      const int64_t mask = level->ring_size - 1;
      std::fill_n(held, level->ring_size, -1);
      for (int64_t i = begin; i < end; ++i) {
        for (int64_t k = taps.start(i), stop = taps.start(i + 1); k < stop; ++k) {
          const int64_t index = taps.indices[k];
          if (std::exchange(held[index & mask], index) == index) continue;
          resize_slice(ring + (index & mask) * length, index);
        }
        combine<T>(target, {ring, length, mask}, taps, i, i + 1);
      }
    }
  }
};

// Both operands are row-major.
template <class T, class Weight>
void resize(const RemapParams& params, const Operand& result, const Operand& source) {
  const auto copies = [&](int k) {
    const int dim = params.axes[k].dim;
    return only_copies(params, k, source.sizes[dim], result.sizes[dim]);
  };
  int first = 0, last = params.count - 1;
  while (first < last && copies(last)) --last;
  while (first < last && copies(first)) ++first;
  const Dims target_steps = contiguous_strides(result.size_list());
  const Dims source_steps = contiguous_strides(source.size_list());

  std::optional<Taps<Weight>> taps[RemapParams::kMaxAxes];
  Level<Weight> levels[RemapParams::kMaxAxes] = {};
  int64_t tag_count = 0, ring_elements = 0;
  for (int k = first; k <= last; ++k) {
    const int dim = params.axes[k].dim;
    const Taps<Weight>& table = taps[k].emplace(params, k, source.sizes[dim], result.sizes[dim]);
    const auto ring_size = static_cast<int64_t>(
        k < last && !std::is_integral_v<T> ? std::bit_ceil<std::uint64_t>(table.span) : 0);
    levels[k] = {&table,    result.sizes[dim], target_steps[dim], source_steps[dim],
                 ring_size, tag_count,         ring_elements};
    tag_count += ring_size;
    ring_elements += ring_size * target_steps[dim];
  }

  const Level<Weight>& top = levels[first];
  // NOLINTNEXTLINE(clang-analyzer-core.DivideZero): the result is not empty
  const int64_t slices = result.numel / top.target_step;
  const int64_t source_image = source.numel / (slices / top.size);
  const int64_t work = params.transposed ? std::max(result.numel, source.numel) : result.numel;
  constexpr int64_t kCost = std::is_integral_v<T> ? 2 : 4;
  parallel_for(slices, grain_for(kCost * work / slices), [&](int64_t begin, int64_t end) {
    const Scratch<T> rings(ring_elements);
    const Scratch<int64_t> tags(tag_count);
    const Resizer<T, Weight> resizer{levels + last, rings.data(), tags.data()};
    for (int64_t image = begin / top.size; image * top.size < end; ++image) {
      const int64_t skipped = image * top.size;
      resizer.write(&top, result.as<T>() + skipped * top.target_step,
                    source.as<T>() + image * source_image, std::max<int64_t>(begin - skipped, 0),
                    std::min(end - skipped, top.size));
    }
  });
}

}  // namespace

void resample(const CallOf<kernel::Resample>& call) {
  const auto& params = call.params;
  Operand result = call.out.result, source = call.in.source;
  if (result.numel == 0) return;
  std::optional<DenseCopy> dense_result, dense_source;
  if (!is_row_major(result)) result = dense_result.emplace(result, result.dtype).uninitialized();
  if (!is_row_major(source)) source = dense_source.emplace(source, source.dtype).read();
  if (result.dtype == DType::Float64) {
    (params.adds_up() ? resize<double, double> : resize<std::uint64_t, double>)(params, result,
                                                                                source);
  } else if (params.adds_up()) {
    resize<float, float>(params, result, source);
  } else {
    with_bits_of(element_size(result.dtype),
                 [&]<class T>(T) { resize<T, float>(params, result, source); });
  }
  if (dense_result) dense_result->write_back();
}

}  // namespace steppe::detail::cpu::STEPPE_SIMD

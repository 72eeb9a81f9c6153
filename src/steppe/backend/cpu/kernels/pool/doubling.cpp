#include <bit>

#include "steppe/backend/cpu/kernels/pool/paths.h"
#include "steppe/backend/cpu/kernels/pool/phases.h"
#include "steppe/backend/cpu/kernels/pool/sweep.h"
#include "steppe/backend/cpu/kernels/simd/memory_traffic.h"
#include "steppe/backend/cpu/runtime/allocator.h"
#include "steppe/backend/cpu/runtime/parallel.h"

// Windows that overlap much are taken one axis at a time, by doubling twice in each pass: four
// windows side by side make one that is four times as long. So a window of k taps costs about
// 2 log2(k) loads, and a sum is as accurate as a pairwise one. A pass is one flat loop over a
// padded tile, whatever the axis and the layout. Unlike a running maximum, it needs no lanes across
// rows.
namespace steppe::detail::cpu::STEPPE_SIMD::pooling {
namespace {

constexpr int kRadix = 4;
constexpr int kVectorsPerStep = 4;

template <class T>
struct Tap {
  const T* values;
  const Winner<T>* names;  // null if they would all be 0
  Winner<T> first_name;
};

// A pass may write where its first tap reads, since the others lie further on.
template <class Accumulator, class T>
void combine_taps(std::span<const Tap<T>> taps, T* values, Winner<T>* names, int64_t count) {
  using Names = Vec<Winner<T>>;
  for (int64_t i = 0; i < count; i += kVectorsPerStep * kLanes<T>) {
    const auto name_of = [i](const Tap<T>& tap, int k) -> Names {
      if (!Accumulator::kHasWinner || !tap.names) return tap.first_name;
      return Names::load(tap.names + i + k * kLanes<T>) + tap.first_name;
    };
    Accumulator ways[kVectorsPerStep];
#pragma GCC unroll 4
    for (int k = 0; k < kVectorsPerStep; ++k) {
      ways[k].value = Vec<T>::load(taps[0].values + i + k * kLanes<T>);
      if constexpr (Accumulator::kHasWinner) ways[k].winner = name_of(taps[0], k);
    }
    for (const Tap<T>& tap : taps.subspan(1)) {
#pragma GCC unroll 4
      for (int k = 0; k < kVectorsPerStep; ++k) {
        ways[k].take(Vec<T>::load(tap.values + i + k * kLanes<T>), name_of(tap, k));
      }
    }
#pragma GCC unroll 4
    for (int k = 0; k < kVectorsPerStep; ++k) {
      ways[k].end_row();
      ways[k].value.store(values + i + k * kLanes<T>);
      if constexpr (Accumulator::kHasWinner) ways[k].winner.store(names + i + k * kLanes<T>);
    }
  }
}

int passes_for(int64_t taps) { return (std::bit_width<std::uint64_t>(taps - 1) + 1) / 2; }

// The length of the padded run that `count` targets need. The gradient of an average is a sum of
// stride 1, over shares that lie a stride apart.
int64_t padded_length(const Axis& axis, int64_t count, bool backward) {
  return (count - 1) * (backward ? 1 : axis.stride) + axis.span();
}

struct DoublingPlan {
  DoublingPlan(const Problem& problem_to_run, bool is_backward)
      : problem(problem_to_run),
        backward(is_backward),
        channels_last(problem.input.has_channels_last()),
        target(backward ? problem.input : problem.output) {
    const int64_t bytes = element_size(compute_type(target.dtype));
    const int64_t budget = (problem.winners.data ? 16384 : 32768) / bytes;
    Extents extent = target.size;
    extent[kBatch] = 1;
    extent[kChannel] = channels_last ? std::min(target.size[kChannel], kCacheLine / bytes) : 1;
    for (int a = kDepth; a <= kWidth; ++a) {
      const Axis& axis = problem.axis(a);
      // Tiles overlap, so thin ones would repeat much of the work.
      const int64_t least = ceil_div(4 * (axis.span() - 1), backward ? 1 : axis.stride);
      const int64_t most =
          std::max({extent[a] / ceil_div(largest_box(extent), budget), least, int64_t{1}});
      extent[a] = ceil_div(extent[a], ceil_div(extent[a], most));
    }
    for (const int a : {kChannel, kBatch}) {
      const int64_t copies = std::max<int64_t>(budget / largest_box(extent), 1);
      extent[a] = std::min(extent[a] * copies, target.size[a]);
    }
    tiling = Tiling(target.size, extent);
    capacity = largest_box(extent);
  }

  // Calls body(axis, size) with a bound on the box that each axis is combined in.
  template <class Body>
  void for_each_box(const Extents& extent, const Body& body) const {
    Extents size = extent;
    for (int a = kDepth; a <= kWidth; ++a) {
      const Axis& axis = problem.axis(a);
      size[a] = backward ? axis.most_outputs(extent[a]) : axis.most_inputs(extent[a]);
    }
    for (int a = kWidth; a >= kDepth; --a) {
      size[a] = padded_length(problem.axis(a), extent[a], backward);
      if (!is_idle(a)) body(problem.axis(a), volume(size));
      size[a] = extent[a];
    }
  }

  int64_t largest_box(const Extents& extent) const {
    int64_t largest = volume(extent);
    for_each_box(extent, [&](const Axis&, int64_t size) { largest = std::max(largest, size); });
    return largest;
  }

  // In loads of one element.
  int64_t tile_cost() const {
    constexpr int kStaging = 8;
    int64_t cost = kStaging * volume(tiling.extent);
    for_each_box(tiling.extent, [&](const Axis& axis, int64_t size) {
      cost += size * (kStaging + (kRadix + 1) * passes_for(axis.kernel));
    });
    return cost;
  }

  bool is_idle(int a) const { return problem.axis(a).kernel == 1 && problem.axis(a).stride == 1; }

  const Problem& problem;
  bool backward;
  bool channels_last;
  const Grid& target;
  Tiling tiling;  // of the target
  int64_t capacity;
};

// One thread's tiles.
template <class Accumulator, class T>
class Doubling {
 public:
  explicit Doubling(const DoublingPlan& plan)
      : plan_(plan),
        problem_(plan.problem),
        pitch_(round_up(plan.capacity, kStep) + kStep + kLanes<T>),
        memory_(2 * pitch_),
        name_memory_(kHasWinner ? 2 * pitch_ : 0),
        row_pitch_(kSums || kHasWinner ? longest_row() + kLanes<T> : 0),
        divisors_(kSums ? row_pitch_ : 0),
        origins_(kHasWinner ? row_pitch_ : 0),
        skips_(kHasWinner ? row_pitch_ : 0) {}

  void run(const Region& tile) {
    Region source = tile;
    for (int a = kDepth; a <= kWidth; ++a) {
      const Axis& axis = problem_.axis(a);
      const Range range =
          plan_.backward ? axis.outputs_of(tile.along(a)) : axis.inputs_of(tile.along(a));
      source.first[a] = range.first;
      source.size[a] = range.count;
    }
    if (volume(source.size) == 0) {  // inputs that no window holds
      T zero = 0;
      return copy_grid(plan_.target.part(tile), {&zero, dtype_of<T>, tile.size, {}});
    }
    values_ = (plan_.backward ? problem_.output : problem_.input).part(source);
    names_ = {};
    if (plan_.backward) finish_rows(source);
    for (int a = kWidth; a >= kDepth; --a) {
      if (!plan_.is_idle(a)) combine_along(a, tile.along(a), source.first[a]);
    }
    if (!plan_.backward && (kSums || kHasWinner)) finish_rows(tile);
    copy_grid(plan_.target.part(tile), values_);
    if (kHasWinner) copy_grid(problem_.winners.part(tile), names_);
  }

 private:
  static constexpr bool kSums = std::is_same_v<Accumulator, Sum<T>>;
  static constexpr bool kHasWinner = Accumulator::kHasWinner;
  static constexpr int64_t kStep = kVectorsPerStep * kLanes<T>;
  using Name = Winner<T>;

  int64_t longest_row() const {
    const Extents& extent = plan_.tiling.extent;
    const int64_t columns =
        plan_.backward ? problem_.axis(kWidth).most_outputs(extent[kWidth]) : extent[kWidth];
    return columns * (plan_.channels_last ? extent[kChannel] : 1);
  }

  // Copies the tile into the other half of the memory, at `first` and every `step` along an axis of
  // a box. The rest of the box is neutral.
  void restage(const Extents& size, int a, int64_t first, int64_t step) {
    half_ = pitch_ - half_;
    const auto move = [&](Grid& grid, auto* memory, DType dtype) {
      const Grid box = Grid::dense(memory + half_, dtype, size, plan_.channels_last);
      Grid place = box.part({{}, grid.size});
      place.data = memory + half_ + first * box.stride[a];
      place.stride[a] *= step;
      copy_grid(place, grid);
      grid = box;
    };
    const int64_t filled = values_.size[a] == size[a] ? volume(size) : 0;
    fill(memory_.data() + half_ + filled, volume(size) - filled + kStep, Accumulator::kNeutral);
    move(values_, memory_.data(), dtype_of<T>);
    if (names_.data) move(names_, name_memory_.data(), dtype_of<Name>);
  }

  void combine_along(int a, Range targets, int64_t first_source) {
    const Axis& axis = problem_.axis(a);
    Extents size = values_.size;
    size[a] = padded_length(axis, targets.count, plan_.backward);
    if (plan_.backward) {
      const int64_t first = axis.origin(first_source) + axis.span() - 1 - targets.first;
      restage(size, a, first, axis.stride);
    } else {
      restage(size, a, first_source - axis.origin(targets.first), 1);
    }
    const int64_t tap_stride = axis.dilation * values_.stride[a];
    if constexpr (kSums) {
      add_up(axis.kernel, tap_stride);
    } else {
      take_maxima(axis.kernel, tap_stride, tap_name(a));
    }
    for (Grid* grid : {&values_, &names_}) {
      grid->size[a] = targets.count;
      if (!plan_.backward) grid->stride[a] *= axis.stride;
    }
  }

  // The windows of the last pass overlap, which neither a maximum nor its winner shows.
  void take_maxima(int64_t kernel, int64_t tap_stride, int64_t name_step) {
    T* const values = memory_.data() + half_;
    Name* const names = kHasWinner ? name_memory_.data() + half_ : nullptr;
    for (int64_t length = 1; length < kernel; length *= kRadix) {
      const int64_t last = std::min(kRadix * length, kernel) - length;
      Tap<T> taps[kRadix];
      std::size_t count = 0;
      for (int64_t next = 0; next < last + length; next += length) {
        const int64_t tap = std::min(next, last);
        taps[count++] = {values + tap * tap_stride,
                         names_.data ? names + tap * tap_stride : nullptr,
                         static_cast<Name>(tap * name_step)};
      }
      combine_taps<Accumulator, T>({taps, count}, values, names,
                                   volume(values_.size) - (last + length - 1) * tap_stride);
      names_ = Grid::dense(names, dtype_of<Name>, values_.size, plan_.channels_last);
    }
  }

  // Follows the kernel's digits, highest first: each adds that many single elements.
  void add_up(int64_t kernel, int64_t tap_stride) {
    const T* const elements = memory_.data() + half_;
    int64_t length = 0;
    for (int shift = (std::bit_width<std::uint64_t>(kernel) - 1) / 2 * 2; shift >= 0; shift -= 2) {
      if (kernel >> shift == 1) {
        length = 1;
        continue;
      }
      const T* const sums = static_cast<const T*>(values_.data);
      Tap<T> taps[2 * kRadix - 1];
      std::size_t count = 0;
      for (int64_t tap = 0; tap < kernel >> shift; tap += tap < kRadix * length ? length : 1) {
        taps[count++] = {(tap < kRadix * length ? sums : elements) + tap * tap_stride, nullptr, 0};
      }
      length = kernel >> shift;
      if (sums == elements) half_ = pitch_ - half_;
      T* const values = memory_.data() + half_;
      const int64_t windows = volume(values_.size) - (length - 1) * tap_stride;
      combine_taps<Accumulator, T>({taps, count}, values, nullptr, windows);
      // The next pass reads a little past these, and stray bits could be subnormal.
      fill(values + windows, kStep, T{0});
      values_.data = values;
    }
  }

  // What a step from one tap to the next adds to a winner.
  int64_t tap_name(int a) const {
    return problem_.winner_stride(a) *
           (problem_.has_compact_winners() ? 1 : problem_.axis(a).dilation);
  }
  int64_t origin_name(int a, int64_t output) const {
    if (problem_.has_compact_winners()) return 0;
    return problem_.axis(a).origin(output) * problem_.winner_stride(a);
  }
  int64_t skipped_name(int a, int64_t output) const {
    return problem_.axis(a).skipped_taps(output) * tap_name(a);
  }

  // Counts from the first column of a tile.
  void list_origins(int64_t pixel) const {
    const int64_t step = origin_name(kWidth, 1) - origin_name(kWidth, 0);
    for (int64_t x = 0; x < plan_.tiling.extent[kWidth]; ++x) {
      for (int64_t c = 0; c < pixel; ++c) origins_[x * pixel + c] = static_cast<Name>(x * step);
    }
  }

  // Only the windows at the ends of the axis differ from the rest.
  void describe_columns(Range outputs, int64_t pixel) {
    const Axis& axis = problem_.axis(kWidth);
    if (outputs == columns_ && pixel == pixel_) return;
    const int64_t length = outputs.count * pixel + kLanes<T>;
    if constexpr (kSums) {
      const int64_t whole = axis.fixed_divisor != 0 ? axis.fixed_divisor : axis.kernel;
      fill(divisors_.data(), length, static_cast<T>(whole));
    } else {
      fill(skips_.data(), length, Name{0});
      if (pixel != pixel_) list_origins(pixel);
    }
    columns_ = outputs;
    pixel_ = pixel;
    const auto describe_if_clipped = [&](int64_t x) {
      const int64_t output = outputs.first + x, origin = axis.origin(output);
      if (origin >= 0 && origin + axis.span() <= axis.inputs) return false;
      if constexpr (kSums) {
        std::fill_n(&divisors_[x * pixel], pixel, static_cast<T>(axis.divisor(output)));
      } else {
        std::fill_n(&skips_[x * pixel], pixel, static_cast<Name>(skipped_name(kWidth, output)));
      }
      return true;
    };
    int64_t left = 0, right = outputs.count - 1;
    while (left <= right && describe_if_clipped(left)) ++left;
    while (right > left && describe_if_clipped(right)) --right;
  }

  // Divides the values of these outputs, or counts their winners from where the caller does.
  void finish_rows(const Region& outputs) {
    const Extents& size = outputs.size;
    const int64_t pixel = plan_.channels_last ? size[kChannel] : 1, length = size[kWidth] * pixel;
    if (plan_.backward || (size[kWidth] > 1 && values_.stride[kWidth] != pixel)) {
      restage(size, kWidth, 0, 1);
    }
    describe_columns(outputs.along(kWidth), pixel);
    const int64_t planes = plan_.channels_last ? 1 : size[kChannel];
    for (int64_t z = 0; z < size[kDepth]; ++z) {
      for (int64_t y = 0; y < size[kHeight]; ++y) {
        const Extents at{0, 0, outputs.first[kDepth] + z, outputs.first[kHeight] + y,
                         outputs.first[kWidth]};
        const T divisor = static_cast<T>(kSums ? problem_.row_divisor(at[kDepth], at[kHeight]) : 1);
        int64_t origin = 0, skipped = 0;
        for (int a = kDepth; kHasWinner && a <= kWidth; ++a) {
          origin += origin_name(a, at[a]);
          if (a != kWidth) skipped += skipped_name(a, at[a]);
        }
        for (int64_t n = 0; n < size[kBatch]; ++n) {
          for (int64_t c = 0; c < planes; ++c) {
            finish_row(values_.offset_of({n, c, z, y, 0}), length, divisor,
                       static_cast<Name>(origin), static_cast<Name>(skipped));
          }
        }
      }
    }
  }

  // Padding ties with -inf, so the first tap within the input is given such a window.
  HWY_INLINE void finish_row(int64_t offset, int64_t length, T divisor, Name origin,
                             Name skipped) const {
    using Names = Vec<Name>;
    T* const values = static_cast<T*>(values_.data) + offset;
    for (int64_t i = 0; i < length; i += kLanes<T>) {
      const int64_t count = std::min(length - i, kLanes<T>);
      const Vec<T> value = Vec<T>::load(values + i);
      if constexpr (kSums) {
        (value / (Vec<T>::load(&divisors_[i]) * divisor)).store_first(values + i, count);
      } else if constexpr (kHasWinner) {
        Name* const names = static_cast<Name*>(names_.data) + offset + i;
        const Names name = select((value == -kInfinity<T>).template as<Name>(),
                                  Names::load(&skips_[i]) + skipped, Names::load(names));
        (name + Names::load(&origins_[i]) + origin).store_first(names, count);
      }
    }
  }

  const DoublingPlan& plan_;
  const Problem& problem_;
  int64_t pitch_;
  int64_t half_ = 0;  // where the tile is in the memory
  Scratch<T> memory_;
  Scratch<Name> name_memory_;
  Grid values_{}, names_{};  // names count from a window's first tap

  // For each element of a row of outputs.
  int64_t row_pitch_;
  Range columns_{-1, 0};
  int64_t pixel_ = 0;
  Scratch<T> divisors_;
  Scratch<Name> origins_, skips_;
};

template <class Accumulator, class T>
void run_doubling(const DoublingPlan& plan) {
  parallel_for(plan.tiling.count(), grain_for(plan.tile_cost() / 8),
               [&](int64_t begin, int64_t end) {
                 Doubling<Accumulator, T> doubling(plan);
                 for (int64_t tile = begin; tile < end; ++tile) doubling.run(plan.tiling[tile]);
               });
}

template <class T>
void run_doubling(const DoublingPlan& plan) {
  if (plan.problem.method == PoolMethod::Average) return run_doubling<Sum<T>, T>(plan);
  if (plan.problem.winners.data) return run_doubling<MaxWithWinner<T>, T>(plan);
  run_doubling<Max<T>, T>(plan);
}

// What taking every tap of every window would cost, as DoublingPlan::tile_cost counts.
double direct_cost(const Problem& problem, double overlap) {
  const bool gathers =
      !problem.input.has_channels_last() && problem.axis(kWidth).stride > kShortStride;
  return (gathers ? 4 : 2) * overlap * static_cast<double>(volume(problem.input.size));
}

}  // namespace

bool suits_doubling(const Problem& problem, bool backward) {
  constexpr double kLeastOverlap = 8;
  double overlap = 1;
  for (const Axis& axis : problem.axes) {
    // Padding is staged, so it must not dwarf the input.
    if (axis.adaptive || axis.span() > 4 * axis.inputs + 16) return false;
    overlap *= static_cast<double>(std::min(axis.kernel, axis.inputs) * axis.outputs) /
               static_cast<double>(axis.inputs);
  }
  if (overlap < kLeastOverlap || problem.has_huge_planes()) return false;
  const DoublingPlan plan(problem, backward);
  return static_cast<double>(plan.tile_cost() * plan.tiling.count()) <
         direct_cost(problem, overlap);
}

void pool_by_doubling(const Problem& problem, bool backward) {
  const DoublingPlan plan(problem, backward);
  problem.input.dtype == DType::Float64 ? run_doubling<double>(plan) : run_doubling<float>(plan);
}

}  // namespace steppe::detail::cpu::STEPPE_SIMD::pooling

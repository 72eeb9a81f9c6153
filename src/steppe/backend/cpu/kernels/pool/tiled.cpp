#include "steppe/backend/cpu/kernels/pool/paths.h"
#include "steppe/backend/cpu/kernels/pool/phases.h"
#include "steppe/backend/cpu/kernels/pool/tile_plan.h"
#include "steppe/backend/cpu/runtime/allocator.h"
#include "steppe/backend/cpu/runtime/parallel.h"

namespace steppe::detail::cpu::STEPPE_SIMD::pooling {
namespace {

template <class T>
Pixels<const T> readable(const Pixels<T>& pixels) {
  const auto& stride = pixels.stride;
  return {pixels.data, {stride[0], stride[1], stride[2], stride[3]}};
}

// Gives the tiles of one operand as pixels of T: in place if it can, and else through a buffer.
template <class T>
class Stage {
 public:
  Stage(const TilePlan& plan, const Grid& grid, const Extents& extent)
      : grid_(grid),
        columns_(plan.lanes_are_columns),
        usable_(grid.dtype == dtype_of<T> && grid.is_adjacent(columns_ ? kWidth : kChannel)),
        buffer_(grid.data ? volume(extent) + kShortStride * kLanes<T> : 0) {}

  // The caller reads each run of lanes in whole groups of `vectors`.
  Pixels<const T> read(const Region& region, int64_t vectors) const {
    const Grid part = grid_.part(region);
    const int64_t run = region.size[columns_ ? kWidth : kChannel];
    const int64_t excess = round_up(run, vectors * kLanes<T>) - run;
    const int64_t last_read = grid_.offset_of(region.first) + part.last_offset() + excess;
    if (usable_ && last_read <= grid_.last_offset()) return readable(pixels_of(part));
    copy_grid(buffered(region), part);
    return readable(pixels_of(buffered(region)));
  }

  // The memory of a region, if it is one span with few gaps.
  std::span<const std::byte> bytes_of(const Region& region) const {
    const Grid part = grid_.part(region);
    const int64_t elements = part.last_offset() + 1;
    if (elements > 2 * volume(region.size)) return {};
    return {static_cast<const std::byte*>(part.data),
            static_cast<std::size_t>(elements * element_size(part.dtype))};
  }

  Pixels<T> begin_writing(const Region& region) const {
    return pixels_of(usable_ ? grid_.part(region) : buffered(region));
  }
  void end_writing(const Region& region) const {
    if (!usable_) copy_grid(grid_.part(region), buffered(region));
  }

 private:
  Grid buffered(const Region& region) const {
    return Grid::dense(buffer_.data(), dtype_of<T>, region.size, !columns_);
  }
  Pixels<T> pixels_of(const Grid& grid) const {
    const Extents& stride = grid.stride;
    return {
        static_cast<T*>(grid.data),
        {stride[columns_ ? kChannel : kBatch], stride[kDepth], stride[kHeight], stride[kWidth]}};
  }

  const Grid& grid_;
  bool columns_;
  bool usable_;
  Scratch<T> buffer_;
};

// A buffer of pixels, each with room for `lanes` and a margin on both sides.
template <class T>
class PixelBuffer {
 public:
  PixelBuffer(bool needed, int64_t groups, const Extents& extent, int64_t width, int64_t lanes,
              int64_t margin)
      : lead_(round_up(margin, kLanes<T>)),
        pitch_(round_up(lanes + margin, kLanes<T>)),
        row_(width * pitch_),
        slice_(extent[kHeight] * row_),
        group_(extent[kDepth] * slice_),
        size_(needed ? 2 * lead_ + groups * group_ + kLanes<T> : 0),
        memory_(size_) {}

  Pixels<T> pixels() const { return {memory_.data() + lead_, {group_, slice_, row_, pitch_}}; }
  int64_t pitch() const { return pitch_; }
  void fill_with(T value) const { fill(memory_.data(), size_, value); }

 private:
  int64_t lead_, pitch_, row_, slice_, group_, size_;
  Scratch<T> memory_;
};

// A sweep with its tables. Neighbouring tiles share most ranges, so tables are kept until theirs
// changes.
template <class T>
class SweepTables {
 public:
  SweepTables(const TilePlan& plan, const Extents& extent, int64_t width, int64_t most_taps)
      : problem_(plan.problem),
        columns_(plan.lanes_are_columns),
        capacity_{extent[kDepth], extent[kHeight]},
        most_taps_(most_taps),
        padded_lanes_(round_up(extent[columns_ ? kWidth : kChannel], kLanes<T>)),
        windows_(extent[kDepth] + extent[kHeight] + width),
        tap_offsets_(most_taps),
        lane_divisors_(padded_lanes_),
        lane_first_winners_(padded_lanes_),
        lane_winners_(padded_lanes_) {
    sweep.lane_winners = lane_winners_.data();
    fill(lane_winners_.data(), padded_lanes_, Winner<T>{0});
    sweep.tap_offsets = tap_offsets_.data();
    sweep.lane_divisors = lane_divisors_.data();
    sweep.lane_first_winners = lane_first_winners_.data();
    fill(lane_divisors_.data(), padded_lanes_, T{1});
    fill(lane_first_winners_.data(), padded_lanes_, Winner<T>{0});
  }

  // Whether the tables of an axis were made for another range. The caller then makes them anew.
  bool moves_to(int axis, Range range) {
    return std::exchange(ranges_[axis - kDepth], range) != range;
  }

  template <class Make>
  void set_windows(int axis, int64_t count, const Make& make) {
    Window<T>* windows = windows_.data();
    for (int a = kDepth; a < axis; ++a) windows += capacity_[a - kDepth];
    for (int64_t i = 0; i < count; ++i) windows[i] = make(i);
    sweep.windows[axis - kDepth] = {windows, static_cast<std::size_t>(count)};
  }

  template <class Make>
  void set_tap_offsets(const Make& make) {
    for (int64_t tap = 0; tap < most_taps_; ++tap) tap_offsets_[tap] = make(tap);
  }

  void number_lanes(int64_t step) {
    for (int64_t i = 0; i < padded_lanes_; ++i) lane_winners_[i] = static_cast<Winner<T>>(i * step);
  }

  // For lanes that are these outputs. Only the windows at the ends of the axis are looked at.
  void describe_lanes(const Axis& axis, Range outputs, int64_t winner_step) {
    const int64_t whole_divisor = axis.fixed_divisor != 0 ? axis.fixed_divisor : axis.kernel;
    fill(lane_divisors_.data(), padded_lanes_, static_cast<T>(whole_divisor));
    fill(lane_first_winners_.data(), padded_lanes_, Winner<T>{0});
    const auto describe_if_clipped = [&](int64_t lane) {
      const int64_t output = outputs.first + lane;
      if (axis.window(output).count == axis.kernel) return false;
      lane_divisors_[lane] = static_cast<T>(axis.divisor(output));
      lane_first_winners_[lane] = static_cast<Winner<T>>(axis.skipped_taps(output) * winner_step);
      return true;
    };
    int64_t left = 0;
    while (left < outputs.count && describe_if_clipped(left)) ++left;
    int64_t right = outputs.count - 1;
    while (right > left && describe_if_clipped(right)) --right;
  }

  void run(Combination combination, const Pixels<const T>& source, const Pixels<T>& target,
           const Extents& size, int64_t columns) {
    sweep.source = source;
    sweep.tap_stride[0] = problem_.axis(kDepth).dilation * source.stride[1];
    sweep.tap_stride[1] = problem_.axis(kHeight).dilation * source.stride[2];
    sweep.target = target;
    sweep.groups = size[columns_ ? kChannel : kBatch];
    sweep.lanes = columns_ ? columns : size[kChannel];
    run_sweep(combination, sweep);
  }

  Sweep<T> sweep{};

 private:
  const Problem& problem_;
  bool columns_;
  int64_t capacity_[2];
  int64_t most_taps_;
  int64_t padded_lanes_;
  Range ranges_[3] = {{-1, 0}, {-1, 0}, {-1, 0}};
  Scratch<Window<T>> windows_;
  Scratch<int64_t, 512> tap_offsets_;
  Scratch<T, 2048> lane_divisors_;
  Scratch<Winner<T>, 2048> lane_first_winners_;
  Scratch<Winner<T>, 2048> lane_winners_;
};

// One thread's forward pass. If the lanes are columns, it first splits the rows into padded phases.
template <class T>
class Forward {
 public:
  static constexpr bool kBackward = false;

  Forward(const TilePlan& plan, const Extents& extent, const Extents& source_extent)
      : plan_(plan),
        problem_(plan.problem),
        width_(problem_.axis(kWidth)),
        columns_(plan.lanes_are_columns),
        combination_(problem_.method == PoolMethod::Average ? Combination::Average
                     : problem_.winners.data                ? Combination::MaxWithWinner
                                                            : Combination::Max),
        padding_(problem_.method == PoolMethod::Max ? -kInfinity<T> : T{0}),
        input_(plan, plan.source, source_extent),
        output_(plan, plan.target, extent),
        winners_(plan, problem_.winners, extent),
        phases_(columns_, extent[kChannel], source_extent, width_.stride,
                ceil_div(source_extent[kWidth], width_.stride),
                ceil_div(std::max(width_.pad_before, width_.pad_after), width_.stride) + 2),
        tables_(plan, extent, columns_ ? 1 : extent[kWidth],
                columns_ ? width_.kernel : std::min(width_.kernel, width_.inputs)) {
    const bool compact = problem_.has_compact_winners();
    for (int a = kDepth; a <= kWidth; ++a) {
      const int64_t dilation = problem_.axis(a).dilation;
      tables_.sweep.winner_step[a - kDepth] =
          static_cast<Winner<T>>(problem_.winner_stride(a) * (compact ? 1 : dilation));
    }
    if (columns_ && !compact && problem_.winners.data) tables_.number_lanes(width_.stride);
  }

  void run(const Region& tile, const Region& next) {
    const Region region = plan_.source_of(tile);
    if (plan_.prefetches) tables_.sweep.upcoming = input_.bytes_of(plan_.source_of(next));
    for (int a = kDepth; a <= kWidth; ++a) {
      if (!tables_.moves_to(a, tile.along(a))) continue;
      if (a == kWidth && columns_) {
        describe_columns(tile.along(a), region.first[a]);
      } else {
        describe_windows(a, tile.along(a), region.first[a]);
      }
    }
    const bool splits_vectors = columns_ && width_.stride <= kShortStride;
    Pixels<const T> source = input_.read(region, splits_vectors ? width_.stride : 1);
    if (columns_) {
      const Extents& size = region.size;
      tables_.sweep.source_lacks_nan = split_phases(
          phases_.pixels(), source,
          {{size[kChannel], size[kDepth], size[kHeight]}, size[kWidth], width_.stride}, padding_);
      source = readable(phases_.pixels());
    } else {
      tables_.set_tap_offsets(
          [&](int64_t tap) { return tap * width_.dilation * source.stride[3]; });
    }
    if (problem_.winners.data) tables_.sweep.winners = winners_.begin_writing(tile);
    tables_.run(combination_, source, output_.begin_writing(tile), tile.size, tile.size[kWidth]);
    output_.end_writing(tile);
    if (problem_.winners.data) winners_.end_writing(tile);
  }

 private:
  void describe_windows(int a, Range outputs, int64_t first_input) {
    const Axis& axis = problem_.axis(a);
    const int64_t winner_stride = problem_.winner_stride(a);
    tables_.set_windows(a, outputs.count, [&](int64_t i) {
      const int64_t output = outputs.first + i;
      const Range inputs = axis.window(output);
      const int64_t name =
          problem_.has_compact_winners() ? axis.skipped_taps(output) : inputs.first;
      return Window<T>{inputs.first - first_input, inputs.count,
                       static_cast<Winner<T>>(name * winner_stride),
                       static_cast<T>(axis.divisor(output))};
    });
  }

  // A whole row is one pixel, whose taps are places in the phases.
  void describe_columns(Range outputs, int64_t first_input) {
    const int64_t origin = width_.origin(outputs.first);
    const auto name = static_cast<Winner<T>>(problem_.has_compact_winners() ? 0 : origin);
    tables_.set_windows(kWidth, 1, [&](int64_t) { return Window<T>{0, width_.kernel, name, 1}; });
    tables_.set_tap_offsets([&](int64_t tap) {
      const int64_t column = origin + tap * width_.dilation - first_input;
      const int64_t lane = divide_down(column, width_.stride);
      return (column - lane * width_.stride) * phases_.pitch() + lane;
    });
    tables_.describe_lanes(width_, outputs, tables_.sweep.winner_step[2]);
    // Tiles that keep clear of both ends of the row read no padding.
    if (origin < 0 || width_.origin(outputs.end() - 1) + width_.span() > width_.inputs) {
      phases_.fill_with(padding_);
    }
  }

  const TilePlan& plan_;
  const Problem& problem_;
  const Axis& width_;
  bool columns_;
  Combination combination_;
  T padding_;
  Stage<T> input_;
  Stage<T> output_;
  Stage<Winner<T>> winners_;
  PixelBuffer<T> phases_;
  SweepTables<T> tables_;
};

// One thread's backward pass of an average. One sweep divides each gradient by its window's
// divisor, and a second adds up, for each input, the shares of the windows that hold it. So a tile
// writes only its own inputs. If the lanes are columns, the sums come out as phases.
template <class T>
class AverageBackward {
 public:
  static constexpr bool kBackward = true;

  AverageBackward(const TilePlan& plan, const Extents& extent, const Extents& source_extent)
      : plan_(plan),
        width_(plan.problem.axis(kWidth)),
        columns_(plan.lanes_are_columns),
        joins_phases_(columns_ && width_.stride > 1),
        grad_(plan, plan.source, source_extent),
        input_grad_(plan, plan.target, extent),
        shares_(true, extent[columns_ ? kChannel : kBatch], source_extent,
                columns_ ? 1 : source_extent[kWidth], source_extent[columns_ ? kWidth : kChannel],
                columns_ ? ceil_div(width_.kernel, width_.stride) + 2 : 0),
        phases_(joins_phases_, extent[kChannel], extent, width_.stride,
                ceil_div(extent[kWidth], width_.stride), 0),
        dividing_(plan, source_extent, columns_ ? 1 : source_extent[kWidth], 1),
        adding_(plan, extent, columns_ ? width_.stride : extent[kWidth],
                columns_ ? ceil_div(width_.kernel, width_.stride) : width_.most_outputs(1)) {
    dividing_.set_tap_offsets([](int64_t) { return 0; });
    adding_.set_tap_offsets([&](int64_t tap) { return columns_ ? tap : tap * shares_.pitch(); });
  }

  void run(const Region& tile, const Region& /*next*/) {
    const Region region = plan_.source_of(tile);
    if (plan_.prefetches) adding_.sweep.upcoming = input_grad_.bytes_of(tile);
    for (int a = kDepth; a <= kWidth; ++a) {
      if (!adding_.moves_to(a, tile.along(a))) continue;
      if (a == kWidth && columns_) {
        describe_columns(tile.along(a), region.along(a));
      } else {
        describe_windows(a, tile.along(a), region.along(a));
      }
    }
    if (volume(region.size) > 0) {
      dividing_.run(Combination::Average, grad_.read(region, 1), shares_.pixels(), region.size,
                    region.size[kWidth]);
    }
    const Extents& size = tile.size;
    Pixels<const T> shares = readable(shares_.pixels());
    if (columns_) shares.stride[3] = 1;
    const Pixels<T> target = input_grad_.begin_writing(tile);
    adding_.run(Combination::Sum, shares, joins_phases_ ? phases_.pixels() : target, size,
                ceil_div(size[kWidth], width_.stride));
    if (joins_phases_) {
      join_phases(target, readable(phases_.pixels()),
                  {{size[kChannel], size[kDepth], size[kHeight]}, size[kWidth], width_.stride});
    }
    input_grad_.end_writing(tile);
  }

 private:
  void describe_windows(int a, Range inputs, Range outputs) {
    const Axis& axis = plan_.problem.axis(a);
    dividing_.set_windows(a, outputs.count, [&](int64_t i) {
      return Window<T>{i, 1, 0, static_cast<T>(axis.divisor(outputs.first + i))};
    });
    adding_.set_windows(a, inputs.count, [&](int64_t i) {
      const Range holders = axis.outputs_of({inputs.first + i, 1});
      return Window<T>{holders.first - outputs.first, holders.count, 0, 1};
    });
  }

  // Each phase of a row is one pixel, whose taps are shifts along the shares.
  void describe_columns(Range inputs, Range outputs) {
    dividing_.set_windows(kWidth, 1, [](int64_t) { return Window<T>{0, 1, 0, 1}; });
    dividing_.describe_lanes(width_, outputs, 0);
    adding_.set_windows(kWidth, width_.stride, [&](int64_t phase) {
      const Range holders = width_.unclipped_outputs_of({inputs.first + phase, 1});
      return Window<T>{holders.first - outputs.first, outputs.count > 0 ? holders.count : 0, 0, 1};
    });
    if (width_.unclipped_outputs_of(inputs) != outputs) shares_.fill_with(0);
  }

  const TilePlan& plan_;
  const Axis& width_;
  bool columns_;
  bool joins_phases_;
  Stage<T> grad_;
  Stage<T> input_grad_;
  PixelBuffer<T> shares_;
  PixelBuffer<T> phases_;
  SweepTables<T> dividing_;
  SweepTables<T> adding_;
};

template <class Pass>
void run_tiles(const Problem& problem, DType compute_dtype) {
  const TilePlan plan(problem, Pass::kBackward, compute_dtype);
  const Extents& extent = plan.tiling.extent;
  const Extents source_extent = plan.source_extent(extent);
  // A tap costs about a quarter of what an element of a pass over memory does.
  const int64_t taps = volume(plan.source_extent({1, 1, 1, 1, 1}));
  const int64_t cost = volume(source_extent) + volume(extent) * (1 + taps / 4);
  parallel_for(plan.tiling.count(), grain_for(cost), [&](int64_t begin, int64_t end) {
    Pass pass(plan, extent, source_extent);
    Region next = plan.tiling[begin];
    for (int64_t index = begin + 1; index <= end; ++index) {
      const Region tile = next;
      if (index < end) next = plan.tiling[index];
      pass.run(tile, next);
    }
  });
}

// Whether a sum is too long for float lanes, or a winner too large for lanes of their width.
bool needs_double(const Problem& problem) {
  constexpr int64_t kLongestFloatSum = 1024;
  const auto& [depth, height, width] = problem.axes;
  if (problem.input.dtype == DType::Float64) return true;
  if (problem.method == PoolMethod::Max) return problem.has_huge_planes();
  return std::max(depth.most_inputs(1) * height.most_inputs(1), width.most_inputs(1)) >
         kLongestFloatSum;
}

}  // namespace

void tiled_forward(const Problem& problem) {
  if (needs_double(problem)) return run_tiles<Forward<double>>(problem, DType::Float64);
  run_tiles<Forward<float>>(problem, DType::Float32);
}

void tiled_average_backward(const Problem& problem) {
  if (problem.input.dtype == DType::Float64) {
    return run_tiles<AverageBackward<double>>(problem, DType::Float64);
  }
  run_tiles<AverageBackward<float>>(problem, DType::Float32);
}

}  // namespace steppe::detail::cpu::STEPPE_SIMD::pooling

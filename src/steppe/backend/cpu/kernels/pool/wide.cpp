#include "steppe/backend/cpu/kernels/pool/paths.h"
#include "steppe/backend/cpu/kernels/pool/sweep.h"
#include "steppe/backend/cpu/runtime/allocator.h"
#include "steppe/backend/cpu/runtime/parallel.h"

// Here the lanes of a vector are neighbouring taps of one window, and are combined at the end.
namespace steppe::detail::cpu::STEPPE_SIMD::pooling {
namespace {

constexpr int64_t kRowsPerSum = 32;       // before a sum moves to double
constexpr int64_t kWidestWindow = 16384;  // keeps the sum along a row accurate

Tiling rows_of(const Grid& grid) { return {grid.size, {1, 1, 1, 1, grid.size[kWidth]}}; }

// The windows along the width, which every row shares.
struct Columns {
  explicit Columns(const Axis& width) : windows(width.outputs), divisors(width.outputs) {
    for (int64_t i = 0; i < width.outputs; ++i) {
      windows[i] = width.window(i);
      divisors[i] = static_cast<double>(width.divisor(i));
    }
  }

  Scratch<Range> windows;
  Scratch<double> divisors;
};

// Makes whole rows of the output, and reads the input row by row.
template <class Accumulator, class T>
class RowReducer {
 public:
  RowReducer(const Problem& problem, const Columns& columns)
      : problem_(problem),
        columns_(columns),
        outputs_(problem.output.size[kWidth]),
        staged_(problem.input.dtype != dtype_of<T> || !problem.input.is_adjacent(kWidth)),
        row_(staged_ ? problem.input.size[kWidth] : 0),
        accumulators_(outputs_),
        values_(outputs_),
        winners_(outputs_) {}

  void run(const Extents& at) {
    const auto &depth = problem_.axes[0], &height = problem_.axes[1], &width = problem_.axes[2];
    const Range slices = depth.window(at[kDepth]);
    const Range rows = height.window(at[kHeight]);
    const auto name_of_row = [&](int64_t z, int64_t y) {
      return (z * height.inputs + y) * width.inputs;
    };
    for (int64_t i = 0; i < outputs_; ++i) {
      values_[i] = 0;
      accumulators_[i] = {};
      if constexpr (Accumulator::kHasWinner) {
        accumulators_[i].winner = static_cast<Winner<T>>(name_of_row(slices.first, rows.first) +
                                                         columns_.windows[i].first);
      }
    }
    int64_t rows_taken = 0;
    for (int64_t z = slices.first; z < slices.end(); ++z) {
      for (int64_t y = rows.first; y < rows.end(); ++y) {
        take_row(read_row({at[kBatch], at[kChannel], z, y, 0}), name_of_row(z, y));
        if (kSums && ++rows_taken % kRowsPerSum == 0) flush_sums();
      }
    }
    finish(at);
  }

 private:
  static constexpr bool kSums = std::is_same_v<Accumulator, Sum<T>>;
  static constexpr Tag<T> d{};
  using Names = Vec<Winner<T>>;

  const T* read_row(const Extents& at) const {
    const Grid row = problem_.input.part({at, {}});
    if (!staged_) return static_cast<const T*>(row.data);
    convert(row_.data(), dtype_of<T>, 1, row.data, row.dtype, row.stride[kWidth],
            problem_.input.size[kWidth]);
    return row_.data();
  }

  void take_row(const T* row, int64_t row_name) {
    const Names row_names = hn::Iota(Tag<Winner<T>>(), 0);
    for (int64_t i = 0; i < outputs_; ++i) {
      Accumulator accumulator = accumulators_[i];
      auto [column, left] = columns_.windows[i];
      Names names = row_names + static_cast<Winner<T>>(row_name + column);
      for (; left > kLanes<T>; left -= kLanes<T>, column += kLanes<T>) {
        accumulator.take(Vec<T>::load(row + column), names);
        names = names + kLanes<T>;
      }
      const Mask<T> live{hn::FirstN(d, left)};
      accumulator.take(select(live, Vec<T>::load_first(row + column, left), Accumulator::kNeutral),
                       names);
      accumulator.end_row();
      accumulators_[i] = accumulator;
    }
  }

  void flush_sums() {
    for (int64_t i = 0; i < outputs_; ++i) {
      values_[i] += hn::GetLane(hn::SumOfLanes(d, accumulators_[i].value.raw));
      accumulators_[i] = {};
    }
  }

  void finish_maximum(int64_t i) {
    const Accumulator& lanes = accumulators_[i];
    const Mask<T> nans = isnan(lanes.value);
    const bool is_nan = any(nans);
    const Vec<T> best = is_nan ? kNaN<T> : Vec<T>(hn::MaxOfLanes(d, lanes.value.raw));
    values_[i] = hn::GetLane(best.raw);
    if constexpr (Accumulator::kHasWinner) {
      // The last NaN has the highest name, and the first maximum the highest negated one.
      const Mask<T> candidates = is_nan ? nans : lanes.value == best;
      const Names keys =
          select(candidates.template as<Winner<T>>(), is_nan ? lanes.winner : -lanes.winner,
                 std::numeric_limits<Winner<T>>::min());
      winners_[i] = std::abs(hn::GetLane(hn::MaxOfLanes(Tag<Winner<T>>(), keys.raw)));
    }
  }

  // Turns positions in the input into positions in the kernel.
  void compact_winners(const Extents& at) {
    const auto& [depth, height, width] = problem_.axes;
    for (int64_t i = 0; i < outputs_; ++i) {
      const int64_t row = winners_[i] / width.inputs;
      const int64_t z = row / height.inputs - depth.origin(at[kDepth]);
      const int64_t y = row % height.inputs - height.origin(at[kHeight]);
      const int64_t x = winners_[i] % width.inputs - width.origin(i);
      winners_[i] = (z * height.kernel + y) * width.kernel + x;
    }
  }

  void finish(const Extents& at) {
    if constexpr (kSums) {
      flush_sums();
      const double divisor = problem_.row_divisor(at[kDepth], at[kHeight]);
      for (int64_t i = 0; i < outputs_; ++i) values_[i] /= divisor * columns_.divisors[i];
    } else {
      for (int64_t i = 0; i < outputs_; ++i) finish_maximum(i);
    }
    const Grid output = problem_.output.part({at, {}});
    convert(output.data, output.dtype, output.stride[kWidth], values_.data(), DType::Float64, 1,
            outputs_);
    if constexpr (Accumulator::kHasWinner) {
      if (problem_.has_compact_winners()) compact_winners(at);
      const Grid winners = problem_.winners.part({at, {}});
      convert(winners.data, winners.dtype, winners.stride[kWidth], winners_.data(), DType::Int64, 1,
              outputs_);
    }
  }

  const Problem& problem_;
  const Columns& columns_;
  int64_t outputs_;
  bool staged_;
  Scratch<T> row_;
  Scratch<Accumulator> accumulators_;
  Scratch<double> values_;
  Scratch<int64_t> winners_;
};

template <class Accumulator, class T>
void reduce_rows(const Problem& problem) {
  const Columns columns(problem.axis(kWidth));
  const Tiling rows = rows_of(problem.output);
  const int64_t grain = grain_for(volume(problem.input.size) / rows.count());
  parallel_for(rows.count(), grain, [&](int64_t begin, int64_t end) {
    RowReducer<Accumulator, T> reducer(problem, columns);
    for (int64_t row = begin; row < end; ++row) reducer.run(rows[row].first);
  });
}

template <class T>
void reduce_rows(const Problem& problem) {
  if (problem.method == PoolMethod::Average) return reduce_rows<Sum<T>, T>(problem);
  if (problem.winners.data) return reduce_rows<MaxWithWinner<T>, T>(problem);
  reduce_rows<Max<T>, T>(problem);
}

// Makes rows of an average's input gradient. Neighbouring rows mostly lie in the same windows, and
// are then the same.
template <class T>
class RowSpreader {
 public:
  RowSpreader(const Problem& problem, const Columns& columns)
      : problem_(problem),
        columns_(columns),
        outputs_(problem.output.size[kWidth]),
        grads_(outputs_),
        shares_(outputs_),
        row_(problem.input.size[kWidth] + kLanes<T>) {}

  void run(const Extents& at) {
    const Range slices = problem_.axis(kDepth).outputs_of({at[kDepth], 1});
    const Range rows = problem_.axis(kHeight).outputs_of({at[kHeight], 1});
    const Region holders{{at[kBatch], at[kChannel], slices.first, rows.first, 0},
                         {1, 1, slices.count, rows.count, outputs_}};
    if (holders.first != held_.first || holders.size != held_.size) make_row(holders);
    const Grid target = problem_.input.part({at, {}});
    convert(target.data, target.dtype, target.stride[kWidth], row_.data(), dtype_of<T>, 1,
            problem_.input.size[kWidth]);
  }

 private:
  void make_row(const Region& holders) {
    held_ = holders;
    fill(shares_.data(), outputs_, 0.0);
    Extents at = holders.first;
    for (; at[kDepth] < holders.along(kDepth).end(); ++at[kDepth]) {
      for (at[kHeight] = holders.first[kHeight]; at[kHeight] < holders.along(kHeight).end();
           ++at[kHeight]) {
        const Grid grad = problem_.output.part({at, {}});
        convert(grads_.data(), DType::Float64, 1, grad.data, grad.dtype, grad.stride[kWidth],
                outputs_);
        const double divisor = problem_.row_divisor(at[kDepth], at[kHeight]);
        for (int64_t i = 0; i < outputs_; ++i) {
          shares_[i] += grads_[i] / (divisor * columns_.divisors[i]);
        }
      }
    }
    fill(row_.data(), problem_.input.size[kWidth] + kLanes<T>, T{0});
    for (int64_t i = 0; i < outputs_; ++i) {
      const auto [first, count] = columns_.windows[i];
      for (int64_t done = 0; done < count; done += kLanes<T>) {
        T* sums = &row_[first + done];
        const Mask<T> live{hn::FirstN(Tag<T>(), std::min(count - done, kLanes<T>))};
        (Vec<T>::load(sums) + select(live, static_cast<T>(shares_[i]), T{0})).store(sums);
      }
    }
  }

  const Problem& problem_;
  const Columns& columns_;
  int64_t outputs_;
  Region held_{};
  Scratch<double> grads_;
  Scratch<double> shares_;
  Scratch<T> row_;
};

template <class T>
void spread_rows(const Problem& problem) {
  const Columns columns(problem.axis(kWidth));
  const Tiling rows = rows_of(problem.input);
  parallel_for(rows.count(), grain_for(rows.size[kWidth]), [&](int64_t begin, int64_t end) {
    RowSpreader<T> spreader(problem, columns);
    for (int64_t row = begin; row < end; ++row) spreader.run(rows[row].first);
  });
}

}  // namespace

bool suits_wide_path(const Problem& problem) {
  const Axis& width = problem.axis(kWidth);
  const Grid& input = problem.input;
  const int64_t lanes = input.dtype == DType::Float64 ? kLanes<double> : kLanes<float>;
  const int64_t taps = width.most_inputs(1);
  const bool is_dilated =
      std::ranges::any_of(problem.axes, [](const Axis& a) { return a.dilation > 1; });
  if (is_dilated || taps > kWidestWindow || problem.has_huge_planes()) return false;
  // Windows that overlap much are better off as columns, which need no combining of lanes.
  if (!width.adaptive && width.outputs >= lanes && 4 * width.stride <= taps) return false;
  if (input.has_channels_last()) return 4 * input.size[kChannel] <= lanes && taps >= lanes;
  const bool is_last_resort = width.adaptive || 2 * width.outputs <= lanes;
  return taps >= (is_last_resort && 4 * input.size[kChannel] <= lanes ? lanes / 2 : 2 * lanes);
}

void wide_forward(const Problem& problem) {
  if (problem.input.dtype == DType::Float64) return reduce_rows<double>(problem);
  reduce_rows<float>(problem);
}

void wide_average_backward(const Problem& problem) {
  if (problem.input.dtype == DType::Float64) return spread_rows<double>(problem);
  spread_rows<float>(problem);
}

}  // namespace steppe::detail::cpu::STEPPE_SIMD::pooling

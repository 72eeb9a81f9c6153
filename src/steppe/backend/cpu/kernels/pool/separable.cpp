#include "steppe/backend/cpu/kernels/pool/lane_map.h"
#include "steppe/backend/cpu/kernels/pool/paths.h"
#include "steppe/backend/cpu/kernels/pool/sweep.h"
#include "steppe/backend/cpu/kernels/simd/memory_traffic.h"
#include "steppe/backend/cpu/runtime/parallel.h"

// A sum or a maximum over a box can be taken one axis at a time. This path first combines whole
// rows, straight from memory, and then combines within each row by shuffles.
namespace steppe::detail::cpu::STEPPE_SIMD::pooling {
namespace {

constexpr int kRowsAtOnce = 8;  // they share the cost of reading a shuffle
constexpr int kVectorsAtOnce = 4;

#define STEPPE_UNROLLED(i, count) _Pragma("GCC unroll 8") for (int i = 0; i < (count); ++i)

enum class Pass : std::uint8_t { Max, Average, AverageBackward };

// Makes the bits of floats order as signed integers do. It is its own inverse.
template <class T>
HWY_INLINE Vec<T> flip_negatives(Vec<T> x) {
  const auto bits = x.template as<Winner<T>>();
  const auto flipped = shift_right<8 * sizeof(T) - 1>(bits) & std::numeric_limits<Winner<T>>::max();
  return (bits ^ flipped).template as<T>();
}

// Bits that order as the floats do, with NaN on top. An integer maximum then keeps NaN for free.
template <class T>
HWY_INLINE Vec<T> to_key(Vec<T> x) {
  return select(x == x, flip_negatives(x), kNaN<T>);
}

template <Pass kPass, class T>
HWY_INLINE Vec<T> combine(Vec<T> so_far, Vec<T> tap) {
  if constexpr (kPass == Pass::Max) {
    Max<T> maximum{so_far};
    maximum.take(tap, Winner<T>{0});
    return maximum.value;
  } else {
    return so_far + tap;
  }
}

// The windows along the depth or the height, for each target.
template <class T>
class AxisTable {
 public:
  struct Entry {
    int64_t source;  // the offset of the first tap
    int64_t target;
    int64_t taps;
    const T* weights;  // backward, of the taps
    T divisor;         // forward
  };

  AxisTable(const RowView& view, int a)
      : tap_stride(view.source.stride[a] * view.problem.axis(a).dilation),
        entries_(view.rows[a]),
        weights_(view.backward ? view.source.size[a] : 1) {
    if (a == kHeight && view.holds_height) {
      weights_[0] = 1;
      entries_[0] = {0, 0, 1, weights_.data(), 1};
      return;
    }
    const Axis& axis = view.problem.axis(a);
    for (int64_t i = 0; view.backward && i < axis.outputs; ++i) {
      weights_[i] = 1 / static_cast<T>(axis.divisor(i));
    }
    for (int64_t i = 0; i < view.rows[a]; ++i) {
      const Range taps = view.sources_of(a, i);
      entries_[i] = {taps.first * view.source.stride[a], i * view.target.stride[a], taps.count,
                     weights_.data() + (view.backward ? taps.first : 0),
                     view.backward ? 1 : static_cast<T>(axis.divisor(i))};
    }
  }

  const Entry* entries() const { return entries_.data(); }

  int64_t tap_stride;

 private:
  Scratch<Entry> entries_;
  Scratch<T> weights_;
};

// What all threads share.
template <class T>
struct Tables {
  explicit Tables(const RowView& row_view)
      : view(row_view),
        source_length(view.length(view.source)),
        target_length(view.length(view.target)),
        depth(view, kDepth),
        height(view, kHeight),
        map(view),
        divisors(view.length(view.problem.output) + kLanes<T>) {
    const int64_t lines = view.holds_height ? 1 : view.most_taps(kHeight);
    reach = (view.most_taps(kDepth) - 1) * depth.tap_stride + (lines - 1) * height.tap_stride +
            round_up(source_length, kLanes<T>);
    const int64_t room = view.source.last_offset() + 1 - reach;
    if (room >= 0) last_safe_window = static_cast<const T*>(view.source.data) + room;
    if (view.problem.method == PoolMethod::Average) list_divisors();
  }

  void list_divisors() const {
    const auto& [slices, lines, columns] = view.problem.axes;
    T* next = divisors.data();
    for (int64_t y = 0; y < (view.holds_height ? lines.outputs : 1); ++y) {
      const T of_line = view.holds_height ? static_cast<T>(lines.divisor(y)) : 1;
      for (int64_t x = 0; x < columns.outputs; ++x) {
        const T divisor = of_line * static_cast<T>(columns.divisor(x));
        next = std::fill_n(next, view.pixel, view.backward ? 1 / divisor : divisor);
      }
    }
    fill(next, kLanes<T>, T{1});
  }

  const RowView& view;
  int64_t source_length;
  int64_t target_length;
  AxisTable<T> depth;
  AxisTable<T> height;
  LaneMap<T> map;
  Scratch<T> divisors;  // along a row of outputs; backward, their reciprocals
  int64_t reach;        // from a window's first element to the end of what it reads
  // Windows that start no later than this can be read in whole vectors.
  const T* last_safe_window = nullptr;
};

// Rows that are combined across but not yet within. Their vectors are interleaved.
template <class T>
struct Block {
  static constexpr int64_t kVectorStride = kRowsAtOnce * kLanes<T>;

  T* vectors;
  T* targets[kRowsAtOnce];
  T divisors[kRowsAtOnce];
};

// The source rows of one target row.
template <class T>
struct RowWindow {
  const T* first;
  int64_t slices, lines;
  int64_t slice_stride, line_stride;
  const T* slice_weights;
  const T* line_weights;
};

// Combines kVectors of the rows in one window, from `column` on. No shuffle takes the lanes past a
// row's end, so they may hold the next row; where memory may end, `last_lanes` gives their number.
template <Pass kPass, int kVectors, bool kMayEnd, class T>
HWY_INLINE void combine_rows(const RowWindow<T>& window, int64_t column, int64_t last_lanes,
                             const T* weights, T* results) {
  const auto load = [&](const T* row, int i) {
    const T* from = row + i * kLanes<T>;
    return kMayEnd && i == kVectors - 1 ? Vec<T>::load_first(from, last_lanes) : Vec<T>::load(from);
  };
  Vec<T> values[kVectors];
  const T* slice = window.first + column;
  if constexpr (kPass == Pass::AverageBackward) {
    STEPPE_UNROLLED(i, kVectors) values[i] = T{0};
    for (int64_t z = 0; z < window.slices; ++z, slice += window.slice_stride) {
      const T* row = slice;
      for (int64_t y = 0; y < window.lines; ++y, row += window.line_stride) {
        const T weight = window.slice_weights[z] * window.line_weights[y];
        STEPPE_UNROLLED(i, kVectors) values[i] = fma(load(row, i), weight, values[i]);
      }
    }
    STEPPE_UNROLLED(i, kVectors) values[i] = values[i] * load(weights + column, i);
  } else {
    STEPPE_UNROLLED(i, kVectors) values[i] = load(slice, i);
    const T* row = slice + window.line_stride;
    int64_t lines = window.lines - 1;
    for (int64_t slices = window.slices;; lines = window.lines) {
      for (; lines > 0; --lines, row += window.line_stride) {
        STEPPE_UNROLLED(i, kVectors) values[i] = combine<kPass>(values[i], load(row, i));
      }
      if (HWY_LIKELY(--slices == 0)) break;
      row = slice += window.slice_stride;
    }
  }
  results += column * kRowsAtOnce;
  STEPPE_UNROLLED(i, kVectors) {
    if constexpr (kPass == Pass::Max) values[i] = to_key(values[i]);
    values[i].store(results + i * Block<T>::kVectorStride);
  }
}

// Makes the first `rows` target rows of a block.
template <Pass kPass, class T>
HWY_NOINLINE void combine_lanes(const Tables<T>& tables, const Block<T>& block, int rows) {
  using Lanes = Vec<Winner<T>>;
  const LaneMap<T>& map = tables.map;
  const auto* const shuffles = map.shuffles();
  const std::int32_t* const sources = map.sources();
  const std::int32_t* end = map.ends();
  const int64_t length = tables.target_length;
  const Vec<T> neutral = kPass == Pass::Max ? to_key<T>(-kInfinity<T>) : Vec<T>(T{0});
  int64_t next = 0;
  for (int64_t column = 0; column < length; column += kLanes<T>, ++end) {
    Vec<T> values[kRowsAtOnce];
    STEPPE_UNROLLED(r, kRowsAtOnce) values[r] = neutral;
    for (; next < *end; ++next) {
      const Lanes lanes = Lanes::load(shuffles[next].data());
      const Mask<Winner<T>> live = lanes > Winner<T>{-1};
      const auto indices = hn::IndicesFromVec(Tag<T>(), (lanes & (kLanes<T> - 1)).raw);
      const T* source = block.vectors + sources[next] * Block<T>::kVectorStride;
      STEPPE_UNROLLED(r, kRowsAtOnce) {
        const Vec<T> taps = hn::TableLookupLanes(Vec<T>::load(source + r * kLanes<T>).raw, indices);
        if constexpr (kPass == Pass::Max) {
          const Lanes best = values[r].template as<Winner<T>>();
          const Lanes higher = max_of_numbers(best, taps.template as<Winner<T>>());
          values[r] = select(live, higher, best).template as<T>();
        } else {
          values[r] = values[r] + select(live.template as<T>(), taps, T{0});
        }
      }
    }
    if constexpr (kPass == Pass::Max) {
      STEPPE_UNROLLED(r, kRowsAtOnce) values[r] = flip_negatives(values[r]);
    } else if constexpr (kPass == Pass::Average) {
      const Vec<T> divisors = Vec<T>::load(&tables.divisors[column]);
      STEPPE_UNROLLED(r, kRowsAtOnce) values[r] = values[r] / (divisors * block.divisors[r]);
    }
    if (rows == kRowsAtOnce && length - column >= kLanes<T>) {
      STEPPE_UNROLLED(r, kRowsAtOnce) values[r].store(block.targets[r] + column);
    } else {
      const int64_t count = std::min(length - column, kLanes<T>);
      STEPPE_UNROLLED(r, kRowsAtOnce) {
        if (r < rows) values[r].store_first(block.targets[r] + column, count);
      }
    }
  }
}

// Walks the target's rows in row-major order.
template <class T>
class RowCursor {
 public:
  RowCursor(const Tables<T>& tables, int64_t row)
      : tables_(tables), at_(Tiling(tables.view.rows, {1, 1, 1, 1, 1})[row].first) {
    find_plane();
  }

  HWY_INLINE RowWindow<T> window() const {
    return {source_ + slices().source + lines().source,
            slices().taps,
            lines().taps,
            tables_.depth.tap_stride,
            tables_.height.tap_stride,
            slices().weights,
            lines().weights};
  }
  HWY_INLINE T* target() const { return target_ + slices().target + lines().target; }
  HWY_INLINE T divisor() const { return slices().divisor * lines().divisor; }

  HWY_INLINE void advance() {
    const RowView& view = tables_.view;
    if (++at_[kHeight] < view.rows[kHeight]) return;
    at_[kHeight] = 0;
    if (++at_[kDepth] < view.rows[kDepth]) return;
    at_[kDepth] = 0;
    source_ += view.source.stride[kChannel];
    target_ += view.target.stride[kChannel];
    if (++at_[kChannel] < view.rows[kChannel]) return;
    at_[kChannel] = 0;
    ++at_[kBatch];
    find_plane();
  }

 private:
  HWY_INLINE const auto& slices() const { return tables_.depth.entries()[at_[kDepth]]; }
  HWY_INLINE const auto& lines() const { return tables_.height.entries()[at_[kHeight]]; }
  HWY_INLINE T* plane_of(const Grid& grid) const {
    return static_cast<T*>(grid.data) + at_[kBatch] * grid.stride[kBatch] +
           at_[kChannel] * grid.stride[kChannel];
  }
  HWY_INLINE void find_plane() {
    source_ = plane_of(tables_.view.source);
    target_ = plane_of(tables_.view.target);
  }

  const Tables<T>& tables_;
  Extents at_;
  const T* source_;
  T* target_;
};

// Prefetches a span in equal steps, one for each row. Rows leave the hardware too little time.
class Lookahead {
 public:
  Lookahead(std::span<const std::byte> memory, int64_t lead, int64_t first_row, int64_t rows)
      : step_(std::ssize(memory) * kFraction / rows),
        due_(first_row * step_ + (memory.empty() ? 0 : lead * kFraction)),
        memory_(memory.data()),
        next_(due_ / kFraction) {}

  HWY_INLINE void step() {
    due_ += step_;
    for (; next_ * kFraction < due_; next_ += kCacheLine) prefetch_ahead(memory_, next_);
  }

 private:
  static constexpr int64_t kFraction = 4096;  // of a byte, so that the steps do not drift

  int64_t step_, due_;
  const std::byte* memory_;
  int64_t next_;
};

// The memory of an operand that is walked in order, if it is too large to be in the nearest caches.
template <class T>
std::span<const std::byte> far_bytes(const RowView& view, const Grid& grid) {
  constexpr std::size_t kNearBytes = 1 << 17;
  const std::span elements(static_cast<const T*>(grid.data), volume(grid.size));
  if (elements.size_bytes() <= kNearBytes || !grid.is_dense(view.pixel > 1)) return {};
  return std::as_bytes(elements);
}

// Makes target rows [begin, end). A source row is runs of kVectorsAtOnce, and then kLastVectors.
template <Pass kPass, int kLastVectors, class T>
void make_rows(const Tables<T>& tables, int64_t begin, int64_t end) {
  const int64_t vectors = ceil_div(tables.source_length, kLanes<T>);
  const int64_t last_run = (vectors - kLastVectors) * kLanes<T>;
  const int64_t last_lanes = tables.source_length - (vectors - 1) * kLanes<T>;
  const T* const weights = tables.divisors.data();
  const Scratch<T, 16384> buffer(vectors * Block<T>::kVectorStride);
  Block<T> block{buffer.data(), {}, {}};
  // The rows that a short block leaves unused are still read.
  if (end - begin < kRowsAtOnce) fill(buffer.data(), vectors * Block<T>::kVectorStride, T{0});

  const RowView& view = tables.view;
  const int64_t all_rows = volume(view.rows);
  constexpr int64_t kLead = 8192;
  const int64_t window_bytes = std::min<int64_t>(tables.reach * sizeof(T), 16 * kLead);
  Lookahead streams[] = {{far_bytes<T>(view, view.source), window_bytes + kLead, begin, all_rows},
                         {far_bytes<T>(view, view.target), kLead, begin, all_rows},
                         {view.problem.upcoming, 0, begin, all_rows}};
  RowCursor<T> cursor(tables, begin);
  for (int64_t first = begin; first < end; first += kRowsAtOnce) {
    const int rows = static_cast<int>(std::min<int64_t>(end - first, kRowsAtOnce));
    T* results = block.vectors;
    for (int r = 0; r < rows; ++r, results += kLanes<T>, cursor.advance()) {
      STEPPE_UNROLLED(i, 3) streams[i].step();
      const RowWindow<T> window = cursor.window();
      block.targets[r] = cursor.target();
      if constexpr (kPass == Pass::Average) block.divisors[r] = cursor.divisor();
      for (int64_t column = 0; column < last_run; column += kVectorsAtOnce * kLanes<T>) {
        combine_rows<kPass, kVectorsAtOnce, false>(window, column, 0, weights, results);
      }
      if (HWY_LIKELY(window.first <= tables.last_safe_window)) {
        combine_rows<kPass, kLastVectors, false>(window, last_run, 0, weights, results);
      } else {
        combine_rows<kPass, kLastVectors, true>(window, last_run, last_lanes, weights, results);
      }
    }
    combine_lanes<kPass>(tables, block, rows);
  }
}

#undef STEPPE_UNROLLED

template <Pass kPass, class T>
void run_pass(const Tables<T>& tables) {
  constexpr std::array kByLastRun{make_rows<kPass, 1, T>, make_rows<kPass, 2, T>,
                                  make_rows<kPass, 3, T>, make_rows<kPass, 4, T>};
  const auto make = kByLastRun[(ceil_div(tables.source_length, kLanes<T>) - 1) % kVectorsAtOnce];
  const int64_t rows = volume(tables.view.rows);
  const int64_t row_cost =
      (tables.source_length * tables.view.taps_across_rows() + tables.map.size() * kLanes<T>) / 2;
  parallel_for(ceil_div(rows, kRowsAtOnce), grain_for(kRowsAtOnce * row_cost),
               [&](int64_t begin, int64_t end) {
                 make(tables, begin * kRowsAtOnce, std::min(end * kRowsAtOnce, rows));
               });
}

template <class T>
bool suits(const RowView& view) {
  constexpr int64_t kFewestRows = 48;       // to repay the making of the lane map
  constexpr int64_t kLongestRow = 8192;     // keeps a block in L2
  constexpr int64_t kMostTapsAcross = 256;  // keeps a plain sum accurate
  const int64_t within = view.taps_within_rows();
  const int64_t across = view.taps_across_rows();
  const int64_t source = view.length(view.source);
  const int64_t target = view.length(view.target);
  if (!view.has_dense_rows(view.source) || !view.has_dense_rows(view.target)) return false;
  if (volume(view.rows) < kFewestRows || std::max(source, target) > kLongestRow) return false;
  if (within > LaneMap<T>::kMostTaps || across > kMostTapsAcross) return false;
  if (std::max(source, target) * within > LaneMap<T>::kMostShuffles * kLanes<T>) return false;
  // Channels that fill vectors need no shuffles, so only windows that overlap much gain.
  const int64_t cost = source * across + 2 * target * within;
  return view.pixel < kLanes<T> || 2 * cost <= target * within * across;
}

template <class T>
bool try_pass(const Problem& problem, bool backward) {
  const RowView view(problem, backward, kLanes<T>);
  if (!suits<T>(view)) return false;
  const Tables<T> tables(view);
  if (!tables.map.is_complete()) return false;
  if (backward) {
    run_pass<Pass::AverageBackward>(tables);
  } else if (problem.method == PoolMethod::Max) {
    run_pass<Pass::Max>(tables);
  } else {
    run_pass<Pass::Average>(tables);
  }
  return true;
}

bool try_pass(const Problem& problem, bool backward) {
  if (problem.input.dtype == DType::Float32) return try_pass<float>(problem, backward);
  return problem.input.dtype == DType::Float64 && try_pass<double>(problem, backward);
}

}  // namespace

bool try_separable_forward(const Problem& problem) {
  return !problem.winners.data && try_pass(problem, false);
}

bool try_separable_average_backward(const Problem& problem) { return try_pass(problem, true); }

}  // namespace steppe::detail::cpu::STEPPE_SIMD::pooling

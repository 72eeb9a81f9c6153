#include "steppe/backend/cpu/kernels/pool/sweep.h"

#include "steppe/backend/cpu/kernels/simd/memory_traffic.h"

#include <algorithm>
#include <utility>

namespace steppe::detail::cpu::STEPPE_SIMD::pooling {
namespace {

// Accumulators that run side by side, to hide latency and share the cost of walking a window.
constexpr int kWays = 4;

#define STEPPE_FOR_EACH_WAY(i) _Pragma("GCC unroll 4") for (int i = 0; i < kWays; ++i)

// One slice of the target, in a bundle of groups that are `..._step` apart.
template <class T>
struct Slice {
  const T* source;
  T* target;
  Winner<T>* winners;
  int64_t source_step;
  int64_t target_step;
  int64_t winners_step;
  Winner<T> name_step;
  Window<T> depth;
  int64_t first_lane;
  int64_t end_lane;
  bool divides;
  const std::byte* upcoming;
  int64_t upcoming_per_pixel;  // in bytes
};

// Way i takes vector i % kVectors of group i / kVectors.
template <int kVectors, class T>
HWY_INLINE T* way(T* first, int i, int64_t group_step) {
  return first + i / kVectors * group_step + i % kVectors * kLanes<std::remove_const_t<T>>;
}

// Only the last vector of a group may be partial.
template <int kVectors, class T, class Value>
HWY_INLINE void store_ways(T* target, int64_t group_step, int64_t lanes, const Value& value) {
  if (lanes >= kVectors * kLanes<T>) {
    STEPPE_FOR_EACH_WAY(i) value(i).store(way<kVectors>(target, i, group_step));
    return;
  }
  STEPPE_FOR_EACH_WAY(i) {
    T* to = way<kVectors>(target, i, group_step);
    if ((i + 1) % kVectors != 0) {
      value(i).store(to);
    } else {
      value(i).store_first(to, lanes & (kLanes<T> - 1));
    }
  }
}

// The window of one pixel, for the lanes from `lane` on.
template <class Accumulator, int kVectors, class T>
HWY_INLINE void sweep_pixel(const Sweep<T>& s, const Slice<T>& slice, const Window<T>& h,
                            const Window<T>& w, const T* source, T* target, Winner<T>* winners,
                            int64_t lane) {
  using Names = Vec<Winner<T>>;
  Accumulator ways[kWays] = {{}, {}, {}, {}};
  if constexpr (Accumulator::kHasWinner) {
    STEPPE_FOR_EACH_WAY(i)
    ways[i].winner = Names::load(way<kVectors>(s.lane_first_winners + lane, i, 0));
  }
  const int64_t* const last_tap = s.tap_offsets + w.taps;
  Names slice_name = Winner<T>{0};
  int64_t slices = slice.depth.taps;
  // Only the windows of a backward pass can be empty.
  if (!std::is_same_v<Accumulator, Sum<T>> || (slices > 0 && h.taps > 0 && w.taps > 0)) {
    do {
      Names row_name = slice_name;
      const T* row = source + lane;
      int64_t rows = h.taps;
      do {
        Names name = row_name;
        const int64_t* tap = s.tap_offsets;
        do {
          STEPPE_FOR_EACH_WAY(i) {
            ways[i].take(Vec<T>::load(way<kVectors>(row, i, slice.source_step) + *tap), name);
          }
          name = name + s.winner_step[2];
        } while (++tap != last_tap);
        STEPPE_FOR_EACH_WAY(i) ways[i].end_row();
        row_name = row_name + s.winner_step[1];
        row += s.tap_stride[1];
      } while (--rows > 0);
      slice_name = slice_name + s.winner_step[0];
      source += s.tap_stride[0];
    } while (--slices > 0);
  }
  if (std::is_same_v<Accumulator, Sum<T>> && slice.divides) {
    const Vec<T> divisor = slice.depth.divisor * h.divisor * w.divisor;
    STEPPE_FOR_EACH_WAY(i) {
      ways[i].value =
          ways[i].value / (divisor * Vec<T>::load(way<kVectors>(s.lane_divisors + lane, i, 0)));
    }
  }
  const int64_t lanes = slice.end_lane - lane;
  store_ways<kVectors>(target + lane, slice.target_step, lanes,
                       [&](int i) { return ways[i].value; });
  if constexpr (Accumulator::kHasWinner) {
    const Names first_name = slice.depth.winner + h.winner + w.winner;
    store_ways<kVectors>(winners + lane, slice.winners_step, lanes, [&](int i) {
      const Names group_name = static_cast<Winner<T>>(i / kVectors * slice.name_step);
      return ways[i].winner + first_name + group_name +
             Names::load(way<kVectors>(s.lane_winners + lane, i, 0));
    });
  }
}

template <class Accumulator, int kVectors, class T>
[[gnu::flatten]] void sweep_slice(const Sweep<T>& s, Slice<T>& slice) {
  T* target_row = slice.target;
  Winner<T>* winner_row = slice.winners;
  const std::byte* upcoming = slice.upcoming;
  const int64_t upcoming_per_pixel = slice.upcoming_per_pixel;
  for (const Window<T>& h : s.windows[1]) {
    const T* row = slice.source + h.first * s.source.stride[2];
    T* target = target_row;
    Winner<T>* winners = winner_row;
    for (const Window<T>& w : s.windows[2]) {
      for (const std::byte* end = upcoming + upcoming_per_pixel; upcoming != end;
           upcoming += kCacheLine) {
        prefetch_ahead(upcoming, 0);
      }
      const T* source = row + w.first * s.source.stride[3];
      int64_t lane = slice.first_lane;
      do {
        sweep_pixel<Accumulator, kVectors>(s, slice, h, w, source, target, winners, lane);
        lane += kWays * kLanes<T>;
      } while (kVectors == kWays && lane < slice.end_lane);
      target += s.target.stride[3];
      winners += s.winners.stride[3];
    }
    target_row += s.target.stride[2];
    winner_row += s.winners.stride[2];
  }
  slice.upcoming = upcoming;
}

#undef STEPPE_FOR_EACH_WAY

template <class Accumulator, class T>
auto slice_sweeper(int vectors) {
  if (vectors == 4) return sweep_slice<Accumulator, 4, T>;
  return vectors == 2 ? sweep_slice<Accumulator, 2, T> : sweep_slice<Accumulator, 1, T>;
}

template <class T>
auto slice_sweeper(Combination combination, bool lacks_nan, int vectors) {
  if (combination == Combination::Max) {
    return lacks_nan ? slice_sweeper<Max<T, false>, T>(vectors) : slice_sweeper<Max<T>, T>(vectors);
  }
  if (combination == Combination::MaxWithWinner) {
    return lacks_nan ? slice_sweeper<MaxWithWinner<T, false>, T>(vectors)
                     : slice_sweeper<MaxWithWinner<T>, T>(vectors);
  }
  return slice_sweeper<Sum<T>, T>(vectors);
}

// Sweeps lanes [first_lane, end_lane), `vectors` at a time. Fewer than kWays vectors are made up
// for by a bundle of groups. The last bundle overlaps the one before, or repeats a single group.
template <class T>
void sweep_lanes(Combination combination, const Sweep<T>& s, int vectors, int64_t first_lane,
                 int64_t end_lane, Winner<T> name_step = 0) {
  const auto sweeper = slice_sweeper<T>(combination, s.source_lacks_nan, vectors);
  const int64_t bundle = s.groups * vectors >= kWays ? kWays / vectors : 1;
  const int64_t slices = std::ssize(s.windows[0]);
  Slice<T> slice{};
  if (bundle > 1) {
    slice.source_step = s.source.stride[0];
    slice.target_step = s.target.stride[0];
    slice.winners_step = s.winners.stride[0];
  }
  slice.name_step = name_step;
  slice.first_lane = first_lane;
  slice.end_lane = end_lane;
  slice.divides = combination == Combination::Average;
  if (first_lane == 0 && !s.upcoming.empty()) {
    const int64_t rows = ceil_div(s.groups, bundle) * slices * std::ssize(s.windows[1]);
    slice.upcoming = s.upcoming.data();
    const int64_t bytes = std::ssize(s.upcoming) / (rows * std::ssize(s.windows[2]));
    slice.upcoming_per_pixel = round_up(bytes, kCacheLine);
  }
  for (int64_t next = 0; next < s.groups; next += bundle) {
    const int64_t group = std::min(next, s.groups - bundle);
    for (int64_t z = 0; z < slices; ++z) {
      slice.depth = s.windows[0][z];
      slice.source =
          s.source.data + group * s.source.stride[0] + slice.depth.first * s.source.stride[1];
      slice.target = s.target.data + group * s.target.stride[0] + z * s.target.stride[1];
      slice.winners = s.winners.data + group * s.winners.stride[0] + z * s.winners.stride[1];
      sweeper(s, slice);
    }
  }
}

// Whether each window is the one `shift` before it, moved by one and the same distance.
template <class T>
bool repeats(std::span<const Window<T>> windows, std::size_t shift) {
  for (std::size_t i = shift; i < windows.size(); ++i) {
    const Window<T>&now = windows[i], &before = windows[i - shift];
    if (now.taps != before.taps || now.divisor != before.divisor ||
        now.first - before.first != windows[shift].first - windows[0].first ||
        now.winner - before.winner != windows[shift].winner - windows[0].winner) {
      return false;
    }
  }
  return true;
}

// With too few groups for a bundle, equal stretches of a row stand in for them. Returns false,
// having done nothing, if a row has none.
template <class T>
bool sweep_in_stretches(Combination combination, const Sweep<T>& s, int vectors, int64_t first_lane,
                        int64_t end_lane) {
  const std::span<const Window<T>> row = s.windows[2];
  const int64_t stretches = kWays / vectors, width = std::ssize(row);
  int64_t margin = 0, length = 0;
  for (;; ++margin) {
    length = (width - 2 * margin) / stretches / 2 * 2;  // a gradient's windows may alternate
    if (length < 2 || margin > 8) return false;
    if (repeats(row.subspan(margin, stretches * length), length)) break;
  }
  const auto columns = [&](int64_t group, int64_t first, int64_t count) {
    Sweep<T> part = s;
    part.groups = 1;
    part.upcoming = {};
    part.windows[2] = row.subspan(first, count);
    part.source.data += group * s.source.stride[0];
    part.target.data += group * s.target.stride[0] + first * s.target.stride[3];
    part.winners.data += group * s.winners.stride[0] + first * s.winners.stride[3];
    return part;
  };
  const Window<T>&first = row[margin], &second = row[margin + length];
  const int64_t end = margin + stretches * length;
  for (int64_t group = 0; group < s.groups; ++group) {
    Sweep<T> middle = columns(group, margin, length);
    middle.groups = stretches;
    if (group == 0) middle.upcoming = s.upcoming;
    middle.source.stride[0] = (second.first - first.first) * s.source.stride[3];
    middle.target.stride[0] = length * s.target.stride[3];
    middle.winners.stride[0] = length * s.winners.stride[3];
    sweep_lanes(combination, middle, vectors, first_lane, end_lane, second.winner - first.winner);
    for (const Sweep<T>& edge : {columns(group, 0, margin), columns(group, end, width - end)}) {
      sweep_lanes(combination, edge, vectors, first_lane, end_lane);
    }
  }
  return true;
}

}  // namespace

template <class T>
void run_sweep(Combination combination, const Sweep<T>& sweep) {
  const int64_t all_vectors = ceil_div(sweep.lanes, kLanes<T>);
  int64_t lane = 0;
  for (int vectors = kWays; lane < sweep.lanes; vectors /= 2) {
    const int64_t end = std::min((all_vectors & -vectors) * kLanes<T>, sweep.lanes);
    if (end == lane) continue;
    if (sweep.groups * vectors >= kWays ||
        !sweep_in_stretches(combination, sweep, vectors, lane, end)) {
      sweep_lanes(combination, sweep, vectors, lane, end);
    }
    lane = end;
  }
}

template void run_sweep(Combination, const Sweep<float>&);
template void run_sweep(Combination, const Sweep<double>&);

}  // namespace steppe::detail::cpu::STEPPE_SIMD::pooling

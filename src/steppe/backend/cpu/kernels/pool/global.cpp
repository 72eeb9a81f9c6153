#include "steppe/backend/calls/reduce.h"
#include "steppe/backend/cpu/kernels/pool/accumulators.h"
#include "steppe/backend/cpu/kernels/pool/paths.h"
#include "steppe/backend/cpu/kernels/simd/vec.h"
#include "steppe/backend/cpu/runtime/allocator.h"
#include "steppe/backend/cpu/runtime/parallel.h"

namespace steppe::detail::cpu::STEPPE_SIMD::pooling {
namespace {

double divisor_of(const Problem& problem) {
  return problem.row_divisor(0, 0) * static_cast<double>(problem.axis(kWidth).divisor(0));
}

void reduce_planes(Reduction reduction, double divisor, const Grid& values, const Grid& positions,
                   const Grid& input) {
  constexpr std::uint64_t kSpatialMask = 1 << kDepth | 1 << kHeight | 1 << kWidth;
  const ReduceParams params{reduction, true, kSpatialMask, divisor};
  reduce({Kernel::reduce,
          params,
          {values.operand(), positions.operand()},
          {input.operand(), Operand()}});
}

// Pools kVectors of the channels of one image. Only the last vector may be partial.
template <class Accumulator, int kVectors, class T>
HWY_INLINE void pool_channels(T* target, const T* source, int64_t pixels, int64_t channels,
                              int64_t last_lanes, T divisor, const T*& upcoming) {
  Accumulator ways[kVectors];
  for (int64_t pixel = 0; pixel < pixels; ++pixel, source += channels) {
#pragma GCC unroll 4
    for (int i = 0; i < kVectors; ++i) {
      const T* from = source + i * kLanes<T>;
      const bool is_partial = i == kVectors - 1 && last_lanes < kLanes<T>;
      __builtin_prefetch(upcoming + i * kLanes<T>, 0, 2);
      ways[i].take(is_partial ? Vec<T>::load_first(from, last_lanes) : Vec<T>::load(from), {});
    }
    upcoming += (kVectors - 1) * kLanes<T> + last_lanes;
  }
#pragma GCC unroll 4
  for (int i = 0; i < kVectors; ++i) {
    ways[i].end_row();
    if constexpr (std::is_same_v<Accumulator, Sum<T>>) ways[i].value = ways[i].value / divisor;
    ways[i].value.store_first(target + i * kLanes<T>, i == kVectors - 1 ? last_lanes : kLanes<T>);
  }
}

// Keeps the results in registers. That reads an image out of order, which the hardware's prefetcher
// cannot follow, so the next image is fetched in order meanwhile.
template <class Accumulator, class T>
void pool_small_images(const Problem& problem) {
  constexpr int64_t kRun = 4 * kLanes<T>;
  const Grid& input = problem.input;
  const int64_t channels = input.size[kChannel];
  const int64_t image = volume(input.size) / input.size[kBatch];
  const int64_t pixels = image / channels;
  const int64_t last_run = (channels - 1) / kRun * kRun;
  const int64_t last_lanes = (channels - 1) % kLanes<T> + 1;
  const auto divisor = static_cast<T>(divisor_of(problem));
  parallel_for(input.size[kBatch], grain_for(image), [&](int64_t begin, int64_t end) {
    for (int64_t n = begin; n < end; ++n) {
      const T* source = static_cast<const T*>(input.data) + n * image;
      T* target = static_cast<T*>(problem.output.data) + n * problem.output.stride[kBatch];
      const T* upcoming = n + 1 < end ? source + image : source;
      const auto run = [&]<int kVectors>(int64_t first, int64_t lanes) {
        pool_channels<Accumulator, kVectors>(target + first, source + first, pixels, channels,
                                             lanes, divisor, upcoming);
      };
      for (int64_t c = 0; c < last_run; c += kRun) run.template operator()<4>(c, kLanes<T>);
      switch (ceil_div(channels - last_run, kLanes<T>)) {
        case 1: run.template operator()<1>(last_run, last_lanes); break;
        case 2: run.template operator()<2>(last_run, last_lanes); break;
        case 3: run.template operator()<3>(last_run, last_lanes); break;
        default: run.template operator()<4>(last_run, last_lanes);
      }
    }
  });
}

template <class T>
void pool_small_images(const Problem& problem) {
  if (problem.method == PoolMethod::Max) return pool_small_images<Max<T>, T>(problem);
  pool_small_images<Sum<T>, T>(problem);
}

// A batch with channels last, whose planes are short enough for a plain sum to be accurate.
bool has_small_images(const Problem& problem) {
  constexpr int64_t kMostPixels = 64;
  const Grid& input = problem.input;
  return !problem.winners.data && !is_half(input.dtype) && input.size[kBatch] > 1 &&
         input.size[kChannel] >= kLanes<float> && input.is_dense(true) &&
         problem.output.is_adjacent(kChannel) &&
         volume(input.size) <= kMostPixels * volume(problem.output.size);
}

// The index of the last NaN, or -1.
template <class T>
int64_t find_last_nan(const T* values, int64_t count) {
  for (; count >= kLanes<T>; count -= kLanes<T>) {
    if (any(isnan(Vec<T>::load(values + count - kLanes<T>)))) break;
  }
  while (count > 0 && values[count - 1] == values[count - 1]) --count;
  return count - 1;
}

// The same for a plane of any layout, as a row-major position. The plane holds a NaN.
int64_t find_last_nan(const Grid& plane) {
  constexpr int64_t kBlock = 2048;
  float block[kBlock];
  Extents extent{1, 1, 1, 1, 1};
  for (int a = kWidth; a >= kDepth; --a) {
    extent[a] = std::min(plane.size[a], kBlock / volume(extent));
  }
  const Tiling tiling(plane.size, extent);
  int64_t first = volume(plane.size);
  for (int64_t index = tiling.count() - 1;; --index) {
    const Region tile = tiling[index];
    first -= volume(tile.size);
    copy_grid(Grid::dense(block, DType::Float32, tile.size, false), plane.part(tile));
    const int64_t found = find_last_nan(block, volume(tile.size));
    if (found >= 0 || index == 0) return first + std::max<int64_t>(found, 0);
  }
}

// A reduction names the first NaN of a plane, and pooling the last.
void point_at_last_nans(const Problem& problem, int64_t* positions) {
  const Grid& input = problem.input;
  const int64_t planes = volume(problem.output.size);
  const Scratch<float> maxima(planes);
  copy_grid(Grid::dense(maxima.data(), DType::Float32, problem.output.size, false), problem.output);
  parallel_for(find_last_nan(maxima.data(), planes) + 1, grain_for(volume(input.size) / planes),
               [&](int64_t begin, int64_t end) {
                 for (int64_t i = begin; i < end; ++i) {
                   if (maxima[i] == maxima[i]) continue;
                   Region plane{{i / input.size[kChannel], i % input.size[kChannel]}, input.size};
                   plane.size[kBatch] = plane.size[kChannel] = 1;
                   positions[i] = find_last_nan(input.part(plane));
                 }
               });
}

// The winner of at least kRunVectors vectors, in one pass: each lane remembers the run that gave
// its maximum, and only the earliest run that holds the largest is read again.
constexpr int64_t kRunVectors = 4;

template <class T>
int64_t find_winner(const T* values, int64_t count) {
  constexpr int64_t kRun = kRunVectors * kLanes<T>;
  Vec<T> best = -kInfinity<T>;
  Vec<Winner<T>> runs = Winner<T>{0};
  Mask<T> numbers = best == best;
  for (int64_t next = 0; next < count; next += kRun) {
    const int64_t first = std::min(next, count - kRun);
    const auto load = [&](int i) { return Vec<T>::load(values + first + i * kLanes<T>); };
    const Vec<T> a = load(0), b = load(1), c = load(2), d = load(3);
    numbers = numbers & (((a == a) & (b == b)) & ((c == c) & (d == d)));
    const Vec<T> highest = max_of_numbers(max_of_numbers(a, b), max_of_numbers(c, d));
    const Vec<Winner<T>> name = static_cast<Winner<T>>(first);
    runs = select((highest > best).template as<Winner<T>>(), name, runs);
    best = max_of_numbers(highest, best);
  }
  if (!hn::AllTrue(Tag<T>(), numbers.raw))
    return std::max<int64_t>(find_last_nan(values, count), 0);
  const Vec<T> maximum = hn::MaxOfLanes(Tag<T>(), best.raw);
  const Vec<Winner<T>> last_run = static_cast<Winner<T>>(count - kRun);
  runs = select((best == maximum).template as<Winner<T>>(), runs, last_run);
  const int64_t first = hn::GetLane(hn::MinOfLanes(Tag<Winner<T>>(), runs.raw));
  for (int64_t i = first; i < first + kRun; i += kLanes<T>) {
    const int64_t lane = hn::FindFirstTrue(Tag<T>(), (Vec<T>::load(values + i) == maximum).raw);
    if (lane >= 0) return i + lane;
  }
  return first;
}

// Enough planes to share among threads, each contiguous or small enough to be gathered in cache.
bool has_many_planes(const Problem& problem) {
  constexpr int64_t kLargestGathered = 1 << 16;
  const Grid& input = problem.input;
  const int64_t planes = volume(problem.output.size), plane = volume(input.size) / planes;
  if (planes < 8 || plane < kRunVectors * kLanes<float> || problem.has_huge_planes()) return false;
  if (!is_half(input.dtype) && input.is_dense(false)) return true;
  return plane <= kLargestGathered && !input.has_channels_last() && !input.has_batch_last();
}

template <class T>
void find_winners(const Problem& problem, int64_t* positions) {
  const Grid& input = problem.input;
  const int64_t planes = volume(problem.output.size), plane = volume(input.size) / planes;
  const bool gathers = input.dtype != dtype_of<T> || !input.is_dense(false);
  Extents extent = input.size;
  extent[kBatch] = extent[kChannel] = 1;
  const Scratch<T> maxima(planes);
  parallel_for(planes, grain_for(plane), [&](int64_t begin, int64_t end) {
    const Scratch<T> gathered(gathers ? plane : 0);
    for (int64_t i = begin; i < end; ++i) {
      const T* values = gathers ? gathered.data() : static_cast<const T*>(input.data) + i * plane;
      if (gathers) {
        const Extents first{i / input.size[kChannel], i % input.size[kChannel]};
        copy_grid(Grid::dense(gathered.data(), dtype_of<T>, extent, false),
                  input.part({first, extent}));
      }
      positions[i] = find_winner(values, plane);
      maxima[i] = values[positions[i]];
    }
  });
  copy_grid(problem.output, Grid::dense(maxima.data(), dtype_of<T>, problem.output.size, false));
}

template <class T>
void spread_average(const Problem& problem) {
  const int64_t planes = volume(problem.output.size);
  const Scratch<T> shares(planes);
  Grid grid = Grid::dense(shares.data(), dtype_of<T>, problem.output.size, false);
  copy_grid(grid, problem.output);
  const Vec<T> divisor = static_cast<T>(divisor_of(problem));
  for (int64_t i = 0; i < planes; i += kLanes<T>) {
    const int64_t count = std::min(kLanes<T>, planes - i);
    (Vec<T>::load_first(&shares[i], count) / divisor).store_first(&shares[i], count);
  }
  grid.size = problem.input.size;
  grid.stride[kDepth] = grid.stride[kHeight] = grid.stride[kWidth] = 0;
  copy_grid(problem.input, grid);
}

}  // namespace

void global_forward(const Problem& problem) {
  if (has_small_images(problem)) {
    if (problem.input.dtype == DType::Float64) return pool_small_images<double>(problem);
    return pool_small_images<float>(problem);
  }
  if (problem.method == PoolMethod::Average) {
    return reduce_planes(Reduction::Sum, divisor_of(problem), problem.output, {}, problem.input);
  }
  if (!problem.winners.data) {
    return reduce_planes(Reduction::Max, 1, problem.output, {}, problem.input);
  }
  const Scratch<int64_t> positions(volume(problem.output.size));
  const Grid grid = Grid::dense(positions.data(), DType::Int64, problem.output.size, false);
  if (!has_many_planes(problem)) {
    reduce_planes(Reduction::Max, 1, problem.output, grid, problem.input);
    point_at_last_nans(problem, positions.data());
  } else if (problem.input.dtype == DType::Float64) {
    find_winners<double>(problem, positions.data());
  } else {
    find_winners<float>(problem, positions.data());
  }
  copy_grid(problem.winners, grid);
}

void global_average_backward(const Problem& problem) {
  if (problem.input.dtype == DType::Float64) return spread_average<double>(problem);
  spread_average<float>(problem);
}

}  // namespace steppe::detail::cpu::STEPPE_SIMD::pooling

// All four index kernels are one loop nest. Each operand's address is linear in the loop counters
// and in the index's value, and a 1-d index is one that is broadcast along the other dimensions.

#include "steppe/backend/calls/index.h"

#include <algorithm>
#include <optional>

#include "steppe/backend/cpu/kernels/index/index_loops.h"
#include "steppe/backend/cpu/kernels/loops/blocks.h"
#include "steppe/backend/cpu/kernels/loops/dense_copy.h"
#include "steppe/backend/cpu/kernels/simd/memory_traffic.h"
#include "steppe/backend/cpu/kernels/simd/vec.h"
#include "steppe/backend/cpu/runtime/parallel.h"

namespace steppe::detail::cpu::STEPPE_SIMD {
namespace {

using indexing::Axis;
using indexing::Bounds;
using indexing::Cursor;
using indexing::Tile;
using indexing::TileLoop;

// Outermost first.
using Axes = SmallVector<Axis, 6>;

// The dimensions to loop over, outermost first. An index for each element is row-major, and is the
// widest operand. Slices follow the target.
Dims loop_order(const Operand& plain, const Operand& target, bool per_element) {
  Dims order;
  for (int d = 0; d < plain.ndim; ++d) {
    if (plain.sizes[d] == 1) continue;
    std::size_t place = order.size();
    while (!per_element && place > 0 && target.strides[order[place - 1]] < target.strides[d]) {
      --place;
    }
    order.insert(place, d);
  }
  return order;
}

// Whether a copy of the source that is dense in the loops' order saves more than it costs.
bool pays_to_pack(const Operand& source, int64_t moved, IntList order, const IndexParams& params,
                  bool per_element) {
  if (moved < kSmallCount || source.numel > 2 * moved || order.size() < 2) return false;
  const int64_t step = source.strides[order.back()];
  // Whole slices are added as vectors only if they are adjacent.
  if (params.accumulates && !per_element && order.back() != params.dim) return step > 1;
  for (int d = 0; d < source.ndim && step > 4; ++d) {
    if (source.sizes[d] > 1 && source.strides[d] > 0 && source.strides[d] < step) return true;
  }
  return false;
}

// Dimensions that are not in the order go outermost.
Dims strides_in_order(IntList sizes, IntList order) {
  Dims strides(sizes.size(), 0);
  int64_t step = 1;
  for (std::size_t i = order.size(); i-- > 0; step *= sizes[order[i]]) strides[order[i]] = step;
  for (std::size_t d = 0; d < sizes.size(); ++d) {
    if (strides[d] == 0) strides[d] = std::exchange(step, step * sizes[d]);
  }
  return strides;
}

// Merges the loops that continue each other.
void merge_axes(Axes& axes) {
  for (std::size_t i = axes.size(); i-- > 1;) {
    Axis &outer = axes[i - 1], &inner = axes[i];
    if (!outer.is_indexed && !inner.is_indexed && outer.target == inner.target * inner.size &&
        outer.source == inner.source * inner.size && outer.index == inner.index * inner.size) {
      inner.size *= outer.size;
      axes.erase(i - 1);
    }
  }
}

// Moves the loop that can be an item, if there is one, into the tile.
void take_item(Axes& axes, Tile& tile) {
  constexpr int64_t kShortestFill = 16;
  const int64_t bytes = tile.item_bytes;
  for (std::size_t i = 0; i < axes.size(); ++i) {
    const Axis& axis = axes[i];
    if (axis.is_indexed || axis.index != 0 || axis.target != bytes) continue;
    if (axis.source != bytes && (axis.source != 0 || axis.size < kShortestFill)) continue;
    tile.item_bytes *= axis.size;
    tile.repeats_source = axis.source == 0;
    return axes.erase(i);
  }
}

// Where each column has a cache line of its own, the rows must come back to it while it is hot. So
// the rows become the loop along which that operand is densest. Gives how many columns go together.
int64_t arrange_strips(Axes& axes, const Tile& tile) {
  const Axis& columns = axes.back();
  const bool in_target = columns.target > columns.source;
  const auto step = [&](const Axis& axis) {
    if (axis.is_indexed && in_target == tile.writes) return tile.scale;
    return in_target ? axis.target : axis.source;
  };
  const int64_t gap = std::max(columns.target, columns.source);
  if (tile.item_bytes >= kCacheLine || gap < kCacheLine) return INT64_MAX;
  const std::size_t rows = axes.size() - 2;
  std::size_t densest = axes.size() - 1;
  for (std::size_t i = 0; i <= rows; ++i) {
    if (axes[i].size > 1 && step(axes[i]) < step(axes[densest])) densest = i;
  }
  if (densest > rows) return INT64_MAX;
  std::rotate(&axes[densest], &axes[densest + 1], &axes[rows + 1]);
  return gap % 1024 == 0 ? 16 : 64;  // such lines crowd into a few sets of the cache
}

struct Nest {
  Tile tile;
  TileLoop loop;
  int64_t strip_width;

  // There are at least three axes.
  void walk(std::span<const Axis> axes, Cursor start) {
    if (axes.size() > 3) {
      for (int64_t i = 0; i < axes[0].size; ++i) walk(axes.subspan(1), start.advanced(axes[0], i));
      return;
    }
    const Axis &planes = axes[0], &columns = axes[2];
    tile.rows = axes[1];
    tile.columns = columns;
    tile.planes = columns.size <= strip_width ? planes : Axis{};
    if (columns.size <= strip_width) return loop(tile, start);
    for (int64_t p = 0; p < planes.size; ++p) {
      for (int64_t c = 0; c < columns.size; c += strip_width) {
        tile.columns.size = std::min(strip_width, columns.size - c);
        loop(tile, start.advanced(planes, p).advanced(columns, c));
      }
    }
  }
};

// Writes collide only along the indexed dimension. So threads split another one, or else the
// values of the index, and each element still gets its terms in order.
void run_nest(const Axes& axes, Nest& nest, Cursor start, int64_t elements) {
  const Tile& tile = nest.tile;
  const int64_t work = tile.item_bytes == element_size(tile.dtype) ? 3 * elements : elements;
  if (work < 2 * kElementsPerThread) return nest.walk(axes, start);
  constexpr int64_t kShareBytes = 128;
  std::optional<std::size_t> split;
  for (std::size_t i = 0; i < axes.size(); ++i) {
    const Axis& axis = axes[i];
    if (tile.writes && (axis.is_indexed || axis.size * axis.target < 4 * kShareBytes)) continue;
    if (!split || (axes[*split].size < 4 * thread_count() && axis.size > axes[*split].size)) {
      split = i;
    }
  }
  if (split) {
    const Axis& axis = axes[*split];
    parallel_for(axis.size, grain_for(work / axis.size), [&](int64_t begin, int64_t end) {
      Axes part = axes;
      part[*split].size = end - begin;
      Nest(nest).walk(part, start.advanced(axis, begin));
    });
  } else if (const int64_t limit = tile.bounds.limit; tile.item_bytes >= kShareBytes) {
    parallel_for(limit, ceil_div(limit, work / kElementsPerThread),
                 [&](int64_t begin, int64_t end) {
                   Nest part = nest;
                   part.tile.first_owned = begin;
                   part.tile.owned = end - begin;
                   part.walk(axes, start);
                 });
  } else {
    nest.walk(axes, start);
  }
}

// An index with a stride for each dimension of the other operands.
struct Index {
  const int64_t* data;
  Dims strides;
  Bounds bounds;
  bool per_element;
};

void transfer(const Operand& target, Operand source, const Index& index, const IndexParams& params,
              bool writes) {
  const Operand& plain = writes ? source : target;
  const Dims order = loop_order(plain, target, index.per_element);
  std::optional<DenseCopy> packed;
  if (source.dtype != target.dtype ||
      pays_to_pack(source, plain.numel, order, params, index.per_element)) {
    source =
        packed.emplace(source, target.dtype, strides_in_order(source.size_list(), order)).read();
  }
  const int64_t bytes = element_size(target.dtype);
  Axes axes;
  for (const int64_t d : order) {
    Axis axis{plain.sizes[d], target.strides[d] * bytes, source.strides[d] * bytes,
              index.strides[d], d == params.dim};
    if (axis.is_indexed) (writes ? axis.target : axis.source) = 0;
    axes.push_back(axis);
  }
  merge_axes(axes);
  Tile tile{};
  tile.item_bytes = bytes;
  tile.writes = writes;
  tile.dtype = target.dtype;
  tile.bounds = index.bounds;
  tile.scale = (writes ? target : source).strides[params.dim] * bytes;
  tile.owned = index.bounds.limit;
  take_item(axes, tile);
  while (axes.size() < 3) axes.insert(0, Axis{});
  tile.columns = axes.back();
  const TileLoop loop = params.accumulation == Accumulation::Sum
                            ? choose_loop(tile, writes && params.accumulates)
                            : choose_folding_loop(tile, params.accumulation);
  Nest nest{tile, loop, arrange_strips(axes, tile)};
  run_nest(axes, nest, {target.as<std::byte>(), source.as<std::byte>(), index.data}, plain.numel);
}

void check_indices(const int64_t* index, int64_t count, const Bounds& bounds) {
  const int64_t lowest = -bounds.wrap, limit = bounds.limit;
  const auto outside = [=](const int64_t* at) {
    const auto i = Vec<int64_t>::load(at);
    return (i < lowest) | (i >= limit);
  };
  constexpr int64_t kWidth = kLanes<int64_t>;
  parallel_for(count, kElementsPerThread, [&](int64_t i, int64_t end) {
    while (i + 2 * kWidth <= end && !any(outside(index + i) | outside(index + i + kWidth))) {
      i += 2 * kWidth;
    }
    for (; i < end; ++i) {
      if (index[i] < lowest) bounds.reject(index[i] + bounds.wrap);
      if (index[i] >= limit) bounds.reject(index[i]);
    }
  });
}

void run_index_kernel(const CallOf<kernel::IndexFamily>& call, bool writes) {
  const auto& params = call.params;
  const Operand &target = call.out.target, &source = call.in.source;
  Operand stored = call.in.index;
  if (stored.numel == 0) return;

  // Each stored index is packed and checked once, however it is broadcast.
  Dims stored_sizes(stored.size_list());
  stored.sizes = stored_sizes.data();
  for (int d = 0; d < stored.ndim; ++d) {
    if (stored.strides[d] == 0) stored.numel /= std::exchange(stored_sizes[d], 1);
  }
  std::optional<DenseCopy> packed;
  if (!is_row_major(stored)) stored = packed.emplace(stored, DType::Int64).read();
  const int64_t limit = (writes ? target : source).sizes[params.dim];
  Index index{stored.as<int64_t>(), Dims(target.ndim, 0),
              Bounds{&call, limit, params.wraps_negative ? limit : 0}, stored.ndim > 1};
  // The loops check the indices too, but only once they have written something.
  const bool is_empty = target.numel == 0 || source.numel == 0;
  if (is_empty || (writes && !params.target_is_new)) {
    check_indices(index.data, stored.numel, index.bounds);
  }
  if (is_empty) return;

  for (int d = 0; d < stored.ndim; ++d) {
    if (stored.sizes[d] > 1) index.strides[index.per_element ? d : params.dim] = stored.strides[d];
  }
  // Narrow floats add up in float32, unless widening the target would outweigh the work.
  if (writes && params.accumulates && is_half(target.dtype) && target.numel / 8 <= source.numel) {
    const DenseCopy sums(target, DType::Float32);
    transfer(sums.read(), source, index, params, writes);
    return sums.write_back();
  }
  transfer(target, source, index, params, writes);
}

}  // namespace

void index_select(const CallOf<kernel::IndexSelect>& call) { run_index_kernel(call, false); }
void index_put(const CallOf<kernel::IndexPut>& call) { run_index_kernel(call, true); }
void gather(const CallOf<kernel::Gather>& call) { run_index_kernel(call, false); }
void scatter(const CallOf<kernel::Scatter>& call) { run_index_kernel(call, true); }

}  // namespace steppe::detail::cpu::STEPPE_SIMD

#include "steppe/backend/cpu/kernels/reduce/reduce_pass.h"

#include <algorithm>
#include <bit>

#include "steppe/backend/cpu/kernels/loops/blocks.h"
#include "steppe/backend/cpu/kernels/loops/convert.h"
#include "steppe/backend/cpu/kernels/loops/tiling.h"
#include "steppe/backend/cpu/runtime/allocator.h"
#include "steppe/backend/cpu/runtime/parallel.h"

namespace steppe::detail::cpu::STEPPE_SIMD {
namespace {

// A tile is a box of the kept plan times a box of the reduced plan. Within a tile no chain of
// additions is much longer than 100, and tiles are merged pairwise.
constexpr int64_t kStagedElements = 4096;
constexpr int64_t kDirectElements = 16384;
constexpr int64_t kLongestRow = 8192;
constexpr int64_t kMostColumns = 1024;
constexpr int64_t kMostRows = 128;
constexpr int64_t kMostResults = 2048;
constexpr int64_t kConvertedBytes = 16384;
// A smaller tile is not worth a call, and is gathered with its neighbours.
constexpr int64_t kSmallestTile = 128;
// Fewer bytes than this are not worth a reduction across the lanes of a vector.
constexpr int64_t kShortestByteRow = 8;
// A long reduction is cut into parts until there are about this many items for threads to share.
constexpr int64_t kEnoughItems = 64;

struct TileShape {
  bool along_rows;  // whether a tile's rows are reduced; otherwise its columns are
  bool direct;      // whether a tile keeps the source's strides; otherwise it is gathered
  int64_t kept, reduced;
};

// The axis along which the source moves least. Broadcast axes come last.
std::pair<std::uint64_t, int64_t> fastest_stride_and_size(const LoopPlan& plan, int source) {
  std::pair<std::uint64_t, int64_t> best = {~std::uint64_t{0}, plan.size(0)};
  for (int axis = 0; axis < plan.rank(); ++axis) {
    const auto stride = static_cast<std::uint64_t>(plan.stride(axis, source) - 1);
    if (stride < best.first) best = {stride, plan.size(axis)};
  }
  return best;
}

// Sizes the axes of a direct tile, from the inside out. A tile of another dtype is converted from
// its first element to its last, so it must fit the buffer and have only small gaps.
class DirectTile {
 public:
  explicit DirectTile(const ReducePass& pass)
      : converts_(!same_bits(pass.source.dtype, pass.reducer.type)),
        room_(kConvertedBytes / element_size(pass.reducer.type)),
        // What lies in a gap may have no value as an integer.
        takes_gaps_(is_floating(pass.reducer.type) || !is_floating(pass.source.dtype)) {}

  int64_t add_axis(int64_t wanted, int64_t stride) {
    int64_t size = std::max<int64_t>(wanted, 1);
    if (converts_ && stride > (takes_gaps_ ? 2 * extent_ + 8 : extent_)) {
      size = 1;
    } else if (converts_ && extent_ + (size - 1) * stride > room_) {
      size = (room_ - extent_) / stride + 1;
    }
    extent_ += (size - 1) * stride;
    elements_ *= size;
    return size;
  }

  bool is_worthwhile(const ReducePass& pass) const {
    return elements_ >= std::min(kSmallestTile, pass.kept.numel() * pass.reduced.numel());
  }

 private:
  bool converts_;
  int64_t room_;
  bool takes_gaps_;
  int64_t extent_ = 1, elements_ = 1;
};

TileShape shape_along_rows(const ReducePass& pass, int64_t run) {
  const LoopPlan &kept = pass.kept, &reduced = pass.reduced;
  if (const int64_t step = reduced.stride(0, 1); step == 1 || step == 2) {
    DirectTile tile(pass);
    const int64_t length = tile.add_axis(std::min(reduced.size(0), kLongestRow / step), step);
    const int64_t rows = tile.add_axis(
        std::min({kept.size(0), kDirectElements / length, kMostResults}), kept.stride(0, 0));
    if (tile.is_worthwhile(pass)) return {true, true, rows, length};
  }
  // Short runs take enough neighbours with them to use whole cache lines.
  const int64_t neighbours = std::min(kept.numel(), ceil_div(64, run));
  const int64_t terms = std::min(reduced.numel(), kStagedElements / neighbours);
  return {true, false, std::min(kStagedElements / terms, kMostColumns), terms};
}

TileShape shape_down_columns(const ReducePass& pass) {
  const LoopPlan &kept = pass.kept, &reduced = pass.reduced;
  if (kept.stride(0, 0) == 1) {
    DirectTile tile(pass);
    const int64_t length = tile.add_axis(std::min(kept.size(0), kMostColumns), 1);
    const int64_t stride = reduced.stride(0, 1);
    const int64_t most_rows = length >= kNarrowRow ? kMostRows
                              : stride == length   ? kDirectElements / length
                                                   : 4 * kMostRows;
    const int64_t rows = tile.add_axis(std::min(reduced.size(0), most_rows), stride);
    int64_t planes = 1;
    if (kept.rank() > 1 && length == kept.size(0)) {
      planes = tile.add_axis(
          std::min({kept.size(1), kDirectElements / (rows * length), kMostResults / length}),
          kept.stride(1, 0));
    }
    if (tile.is_worthwhile(pass) && rows >= std::min<int64_t>(reduced.size(0), 4)) {
      return {false, true, length * planes, rows};
    }
  }
  const int64_t columns = std::min(
      kept.numel(), std::clamp<int64_t>(kStagedElements / reduced.numel(), 256, kMostColumns));
  return {false, false, columns, kStagedElements / columns};
}

TileShape choose_shape(const ReducePass& pass) {
  const auto [stride, run] = fastest_stride_and_size(pass.reduced, 1);
  const int64_t shortest = pass.reducer.type == DType::UInt8 ? kShortestByteRow : 2;
  const bool along_rows =
      pass.kept.numel() == 1 ||
      (pass.reduced.numel() >= shortest && stride < fastest_stride_and_size(pass.kept, 0).first);
  return along_rows ? shape_along_rows(pass, run) : shape_down_columns(pass);
}

struct Job {
  explicit Job(const ReducePass& work)
      : pass(work),
        shape(choose_shape(work)),
        kept(work.kept, shape.kept, 0),
        reduced(work.reduced, shape.reduced, shape.along_rows && !shape.direct ? shape.reduced : 0),
        element_bytes(element_size(work.reducer.type)) {}

  const ReducePass& pass;
  TileShape shape;
  Tiling kept, reduced;
  int64_t element_bytes;
};

int64_t elements_in(const TileCursor& cursor, const Tiling& tiling) {
  int64_t count = 1;
  for (int axis = 0; axis < tiling.rank(); ++axis) count *= cursor.extent(axis);
  return count;
}

// Turns places within the tile into places within the whole plan.
template <class T>
void make_places_global(T* places, int64_t count, const Job& job, const TileCursor& tile) {
  const int64_t start = tile.index();
  if (!job.reduced.is_crosswise()) {
    const Tag<T> d;
    for (int64_t i = 0; i < count && start > 0; i += kLanes<T>) {
      const int64_t n = std::min(kLanes<T>, count - i);
      store_first(hn::Add(load_first(d, places + i, n), hn::Set(d, T(start))), d, places + i, n);
    }
    return;
  }
  for (int64_t i = 0; i < count; ++i) {
    if (places[i] >= T(kNoMatch)) continue;
    int64_t rest = static_cast<int64_t>(places[i]), place = start, step = 1;
    for (int axis = 0; axis < job.reduced.rank(); ++axis) {
      place += rest % tile.extent(axis) * step;
      rest /= tile.extent(axis);
      step *= job.pass.reduced.size(axis);
    }
    places[i] = static_cast<T>(place);
  }
}

// One thread's buffers.
class Worker {
 public:
  Worker(const Job& job, int64_t most_tiles)
      : job_(job),
        level_bytes_(round_up(job.kept.capacity() * job.element_bytes, 64)),
        levels_(level_bytes_ * std::bit_width(static_cast<std::uint64_t>(most_tiles))) {}

  // Reduces a range of the reduced plan's tiles, for the kept tile under the cursor.
  void reduce_tiles(std::byte* out, const std::byte* centres, const TileCursor& kept,
                    int64_t first_tile, int64_t tile_count) {
    const int64_t count = elements_in(kept, job_.kept);
    const auto level = [&](int depth) {
      return depth == 0 ? out : levels_.data() + (depth - 1) * level_bytes_;
    };
    int depth = 0;
    const auto merge_top = [&] {
      --depth;
      job_.pass.reducer.combine(level(depth - 1), level(depth - 1), level(depth), count);
    };
    TileCursor reduced(job_.pass.reduced, job_.reduced, first_tile);
    for (int64_t done = 1; done <= tile_count; ++done, reduced.advance()) {
      reduce_tile(level(depth++), centres, count, kept, reduced);
      // As in a binary counter, each carry merges two results of equal weight.
      for (int64_t carries = done; carries % 2 == 0; carries /= 2) merge_top();
    }
    while (depth > 1) merge_top();
  }

 private:
  void reduce_tile(void* out, const void* centres, int64_t count, const TileCursor& kept,
                   const TileCursor& reduced) {
    const ReducePass& pass = job_.pass;
    const int64_t terms = elements_in(reduced, job_.reduced);
    const std::byte* source = pass.source.as<std::byte>() + (kept.offset(0) + reduced.offset(1)) *
                                                                element_size(pass.source.dtype);
    const bool along = job_.shape.along_rows;
    Rows rows = along ? Rows{block_, terms, count, terms} : Rows{block_, count, terms, count};
    if (job_.shape.direct) {
      rows.stride = along ? pass.kept.stride(0, 0) : pass.reduced.stride(0, 1);
      if (along) {
        rows.step = pass.reduced.stride(0, 1);
      } else if (job_.kept.rank() > 1) {
        rows.length = kept.extent(0);
        rows.planes = kept.extent(1);
        rows.plane_stride = pass.kept.stride(1, 0);
      }
      if (same_bits(pass.source.dtype, pass.reducer.type)) {
        rows.data = source;
      } else {
        convert(block_, pass.reducer.type, source, pass.source.dtype, rows.extent());
      }
    } else {
      Box box;
      const auto add = [&](const LoopPlan& plan, const TileCursor& cursor, int operand) {
        for (int axis = 0; axis < plan.rank(); ++axis) {
          box.add(cursor.extent(axis), box.count, plan.stride(axis, operand));
        }
      };
      if (along) add(pass.reduced, reduced, 1);
      add(pass.kept, kept, 0);
      if (!along) add(pass.reduced, reduced, 1);
      stage(block_, pass.reducer.type, source, pass.source.dtype, box, spare_);
    }
    (along ? pass.reducer.along_rows : pass.reducer.down_columns)(out, rows, centres);
    if (!pass.finds_places) return;
    switch (pass.reducer.type) {
      case DType::Float32:
        return make_places_global(static_cast<float*>(out), count, job_, reduced);
      case DType::Float64:
        return make_places_global(static_cast<double*>(out), count, job_, reduced);
      default: return make_places_global(static_cast<int64_t*>(out), count, job_, reduced);
    }
  }

  alignas(64) std::byte block_[kStagedElements * 8];
  alignas(64) std::byte spare_[kStagedElements * 8];
  const Job& job_;
  int64_t level_bytes_;
  Scratch<std::byte, 16384> levels_;
};

}  // namespace

void run_pass(const ReducePass& pass, void* totals, const void* centres,
              FunctionRef<void(void*, int64_t)> finish) {
  const Job job(pass);
  const int64_t kept_tiles = job.kept.tile_count(), reduced_tiles = job.reduced.tile_count();
  const int64_t elements = pass.kept.numel() * pass.reduced.numel();
  const int64_t wanted_items = std::min(kEnoughItems, elements / kDirectElements);
  const int64_t parts = std::clamp<int64_t>(wanted_items / kept_tiles, 1, reduced_tiles);

  const int64_t total_bytes = pass.kept.numel() * job.element_bytes;
  const int64_t part_bytes = round_up(total_bytes, 64);
  const Scratch<std::byte> partials((parts - 1) * part_bytes);
  const auto totals_of = [&](int64_t part) {
    return part == 0 ? static_cast<std::byte*>(totals) : partials.data() + (part - 1) * part_bytes;
  };

  const int64_t items = parts * kept_tiles;
  parallel_for(items, grain_for(elements / items), [&](int64_t begin, int64_t end) {
    Worker worker(job, reduced_tiles);
    TileCursor kept(pass.kept, job.kept, begin % kept_tiles);
    for (int64_t item = begin, part = begin / kept_tiles; item < end; ++part) {
      const int64_t first = part * reduced_tiles / parts, stop = (part + 1) * reduced_tiles / parts;
      for (; item < std::min(end, (part + 1) * kept_tiles); ++item, kept.advance()) {
        const int64_t skipped = kept.index() * job.element_bytes;
        std::byte* out = totals_of(part) + skipped;
        worker.reduce_tiles(out,
                            centres ? static_cast<const std::byte*>(centres) + skipped : nullptr,
                            kept, first, stop - first);
        if (parts == 1) finish(out, elements_in(kept, job.kept));
      }
    }
  });
  if (parts == 1) return;
  for (int64_t step = 1; step < parts; step *= 2) {
    for (int64_t part = 0; part + step < parts; part += 2 * step) {
      pass.reducer.combine(totals_of(part), totals_of(part), totals_of(part + step),
                           pass.kept.numel());
    }
  }
  finish(totals, pass.kept.numel());
}

}  // namespace steppe::detail::cpu::STEPPE_SIMD

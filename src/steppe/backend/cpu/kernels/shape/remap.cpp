// Flips, paddings and triangles. Each tile of the result is a few boxes, which are written while it
// is in the cache.

#include "steppe/backend/calls/remap.h"

#include <algorithm>

#include "steppe/backend/cpu/kernels/loops/box_walk.h"
#include "steppe/backend/cpu/kernels/loops/tiling.h"
#include "steppe/backend/cpu/runtime/parallel.h"

namespace steppe::detail::cpu::STEPPE_SIMD {
namespace {

constexpr int kMaxAxes = RemapParams::kMaxAxes;
constexpr int64_t kTileBytes = 16384;

// Along one dimension, result[start + i] is source[from + i * step], or the sum of `terms`
// neighbours from there.
struct Stretch {
  int64_t start = 0, count = 1, from = 0, step = 1, terms = 1;

  Stretch within(const Stretch& bounds) const {
    const int64_t first = std::max(start, bounds.start);
    const int64_t end = std::min(start + count, bounds.start + bounds.count);
    return {first, end - first, from + (first - start) * step, step, terms};
  }

  Stretch transposed() const {
    if (step == 0) return {from, count > 0, start, 0, count};
    if (step == 1) return {from, count, start, 1};
    return {from - count + 1, count, start + count - 1, -1};
  }
};

using Stretches = SmallVector<Stretch, 3>;

// The middle comes first.
Stretches stretches_of(const RemapParams& params, int64_t before, int64_t from, int64_t to) {
  Stretches all;
  if (params.rule == Rule::Reverse) {
    all.push_back({0, to, to - 1, -1});
    return all;
  }
  const int64_t size = std::min(from, to), after = std::max(from, to) - size - before;
  Stretch leading{0, before, size - before, 1}, trailing{before + size, after, 0, 1};
  if (params.rule != Rule::Circular) {
    const int64_t step = params.rule == Rule::Reflect ? -1 : 0;
    leading = {0, before, -step * before, step};
    trailing = {before + size, after, size - 1 + step, step};
  }
  for (const Stretch& stretch : {Stretch{before, size, 0, 1}, leading, trailing}) {
    all.push_back(params.transposed ? stretch.transposed() : stretch);
  }
  return all;
}

template <class T>
void add_box(T* target, const T* source, Box box) {
  const auto is_vector = [](const Box::Axis& axis) {
    return axis.target_stride == 1 && axis.source_stride == 1 && axis.size >= kLanes<T>;
  };
  if (box.rank == 0) box.axes[box.rank++] = {1, 1, 1};
  for (int axis = 1; axis < box.rank && !is_vector(box.axes[0]); ++axis) {
    if (box.axes[axis].size > box.axes[0].size) std::swap(box.axes[0], box.axes[axis]);
  }
  const Box::Axis line = box.axes[0];
  const int64_t in_vectors = is_vector(line) ? line.size - line.size % kLanes<T> : 0;
  for_each_position(box.axes + 1, box.rank - 1, [&](int64_t to, int64_t from) {
    using P = Pack<T, kLanes<T>>;
    int64_t i = 0;
    for (; i < in_vectors; i += kLanes<T>) {
      P::store(target + to + i, P::load(target + to + i) + P::load(source + from + i));
    }
    for (; i < line.size; ++i) {
      target[to + i * line.target_stride] += source[from + i * line.source_stride];
    }
  });
}

// The plan's operands are the result, the source, and for each listed dimension a counter of the
// position along it. The counters also keep those dimensions from merging with others.
constexpr int kResult = 0, kSource = 1, kFirstCounter = 2;

LoopPlan plan_of(const RemapParams& params, const Operand& result, const Operand& source) {
  const int operands = kFirstCounter + params.count;
  LoopPlan plan(operands);
  for (int dim = result.ndim - 1; dim >= 0; --dim) {
    int64_t strides[kFirstCounter + kMaxAxes] = {result.strides[dim], source.strides[dim]};
    for (int k = 0; k < params.count; ++k) strides[kFirstCounter + k] = params.axes[k].dim == dim;
    plan.add_axis(result.sizes[dim], {strides, static_cast<std::size_t>(operands)});
  }
  plan.simplify();
  return plan;
}

enum class Write : std::uint8_t { Copy, Add, Zero };

class TileWriter {
 public:
  TileWriter(const CallOf<kernel::Remap>& call, const LoopPlan& plan, const Tiling& tiling,
             int64_t first_tile)
      : params_(call.params),
        result_(call.out.result),
        source_(call.in.source),
        plan_(plan),
        cursor_(plan, tiling, first_tile) {
    std::fill_n(listed_, plan.rank(), -1);
    for (int k = 0; k < params_.count; ++k) {
      const auto [dim, shift, scale_factor] = params_.axes[k];
      for (int axis = 0; axis < plan.rank() && result_.sizes[dim] > 1; ++axis) {
        if (plan.stride(axis, kFirstCounter + k) != 0) listed_[axis] = k;
      }
      if (is_triangle()) continue;
      stretches_[k] = stretches_of(params_, shift, source_.sizes[dim], result_.sizes[dim]);
    }
  }

  void write_next() {
    for (int axis = 0; axis < plan_.rank(); ++axis) {
      const int k = listed_[axis];
      if (k < 0) continue;
      const int64_t start = cursor_.offset(kFirstCounter + k);
      tile_[k] = {start, cursor_.extent(axis), start};
    }
    if (is_triangle()) {
      write_triangle();
    } else {
      write_stretches(0, Write::Copy);
    }
    cursor_.advance();
  }

 private:
  bool is_triangle() const { return params_.rule == Rule::Lower || params_.rule == Rule::Upper; }

  void write_stretches(int k, Write how) {
    if (k == params_.count) return write_parts(how);
    for (const Stretch& stretch : stretches_[k]) {
      parts_[k] = stretch.within(tile_[k]);
      if (parts_[k].count > 0) write_stretches(k + 1, how);
      if (params_.transposed) how = Write::Add;
    }
  }

  void write_triangle() {
    const auto write = [&](Write how, int64_t top, int64_t bottom, int64_t left, int64_t right) {
      parts_[0] = Stretch{top, bottom - top, top}.within(tile_[0]);
      parts_[1] = Stretch{left, right - left, left}.within(tile_[1]);
      if (parts_[0].count > 0 && parts_[1].count > 0) write_parts(how);
    };
    const bool lower = params_.rule == Rule::Lower;
    const int64_t top = tile_[0].start, bottom = top + tile_[0].count;
    const int64_t left = tile_[1].start, right = left + tile_[1].count;
    // Row r changes between values and zeros at column r + edge, which for the rows from `first` to
    // `end` is inside the tile.
    const int64_t edge = params_.axes[1].shift + lower;
    const int64_t first = std::clamp(left - edge + 1, top, bottom);
    const int64_t end = std::clamp(right - edge, first, bottom);
    write(Write::Copy, lower ? first : top, lower ? bottom : end, left, right);
    write(Write::Zero, lower ? top : end, lower ? first : bottom, left, right);
    for (int64_t r = first; r < end; ++r) {
      write(Write::Zero, r, r + 1, lower ? r + edge : left, lower ? right : r + edge);
    }
  }

  // Writes the tile's elements that lie in the current part of each listed dimension.
  void write_parts(Write how) const {
    const int64_t reads = how != Write::Zero;
    Box box;
    for (int axis = 0; axis < plan_.rank(); ++axis) {
      const Stretch part =
          listed_[axis] < 0 ? Stretch{0, cursor_.extent(axis)} : parts_[listed_[axis]];
      box.add(part.count, plan_.stride(axis, kResult),
              reads * part.step * plan_.stride(axis, kSource));
    }
    int64_t to = cursor_.offset(kResult), from = cursor_.offset(kSource);
    for (int k = 0; k < params_.count; ++k) {
      const int dim = params_.axes[k].dim;
      to += (parts_[k].start - tile_[k].start) * result_.strides[dim];
      from += (parts_[k].from - tile_[k].start) * source_.strides[dim];
      box.add(parts_[k].terms, 0, source_.strides[dim]);
    }
    if (how == Write::Add) {
      return result_.dtype == DType::Float32
                 ? add_box(result_.as<float>() + to, source_.as<float>() + from, box)
                 : add_box(result_.as<double>() + to, source_.as<double>() + from, box);
    }
    alignas(8) static constexpr std::byte kZero[8] = {};
    const int64_t bytes = element_size(result_.dtype);
    move_box(result_.as<std::byte>() + to * bytes,
             reads ? source_.as<std::byte>() + from * bytes : kZero, box, bytes);
  }

  const RemapParams& params_;
  const Operand &result_, &source_;
  const LoopPlan& plan_;
  TileCursor cursor_;
  int listed_[kMaxDims];  // for each axis of the plan, its place among the call's, or -1
  Stretches stretches_[kMaxAxes];
  Stretch tile_[kMaxAxes], parts_[kMaxAxes];
};

}  // namespace

void remap(const CallOf<kernel::Remap>& call) {
  const auto& params = call.params;
  const Operand& result = call.out.result;
  if (result.numel == 0) return;
  const LoopPlan plan = plan_of(params, result, call.in.source);
  const int64_t budget = kTileBytes / element_size(result.dtype);
  const Tiling tiling(plan, budget, budget);
  const int64_t grain = grain_for(ceil_div(plan.numel(), tiling.tile_count()));
  parallel_for(tiling.tile_count(), grain, [&](int64_t begin, int64_t end) {
    TileWriter writer(call, plan, tiling, begin);
    for (int64_t tile = begin; tile < end; ++tile) writer.write_next();
  });
}

}  // namespace steppe::detail::cpu::STEPPE_SIMD

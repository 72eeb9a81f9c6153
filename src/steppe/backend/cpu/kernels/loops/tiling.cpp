#include "steppe/backend/cpu/kernels/loops/tiling.h"

#include <algorithm>
#include <bit>

namespace steppe::detail::cpu::STEPPE_SIMD {
namespace {

constexpr int64_t kTileBytes = 8192;
// Operands this large come from memory, where each change from one stream to another is a stall.
constexpr int64_t kFarBytes = int64_t{8} << 20, kFarTileBytes = 32768;
// A crosswise tile is larger, so that each operand gives whole cache lines at a stretch.
constexpr int64_t kCrosswiseBytes = 16384;
// It is longest along the first operand: stores and the arithmetic gain more from length than loads
// do.
constexpr int64_t kCrosswiseLength = 256;
// Tiles start on whole vectors where the axis allows.
constexpr int64_t kAlignment = 16;

// The axis with the smallest stride above `floor`, or -1.
int next_fastest(const LoopPlan& plan, int operand, int64_t floor) {
  int best = -1;
  for (int axis = 0; axis < plan.rank(); ++axis) {
    const int64_t stride = plan.stride(axis, operand);
    if (stride > floor && (best < 0 || stride < plan.stride(best, operand))) best = axis;
  }
  return best;
}

// Whether the plan's order leaves the operand's own before it has covered a few cache lines.
bool disagrees(const LoopPlan& plan, int operand) {
  constexpr int64_t kLongEnough = 64;
  int64_t covered = 1, floor = 0;
  for (int axis = 0; axis < plan.rank() && covered < kLongEnough; ++axis) {
    if (plan.stride(axis, operand) == 0) continue;
    if (next_fastest(plan, operand, floor) != axis) return true;
    covered *= plan.size(axis);
    floor = plan.stride(axis, operand);
  }
  return false;
}

}  // namespace

Tiling Tiling::for_elements(const LoopPlan& plan, int64_t element_bytes) {
  const int shift = std::countr_zero(static_cast<std::uint64_t>(element_bytes));
  const bool is_far = plan.numel() * element_bytes >= kFarBytes;
  return {plan, (is_far ? kFarTileBytes : kTileBytes) >> shift, kCrosswiseBytes >> shift};
}

Tiling::Tiling(const LoopPlan& plan, int64_t budget, int64_t crosswise_budget) {
  for (int axis = 0; axis < plan.rank(); ++axis) extents_[axis] = plan.size(axis);
  if (plan.numel() <= budget) {
    capacity_ = plan.numel();
    rank_ = plan.rank();
    return;
  }
  std::fill_n(extents_, plan.rank(), 1);
  std::uint64_t fast_axes = 1;
  for (int operand = 1; operand < plan.operand_count() && crosswise_budget > 0; ++operand) {
    if (!disagrees(plan, operand)) continue;
    crosswise_ = true;
    fast_axes |= std::uint64_t{1} << next_fastest(plan, operand, 0);
  }
  if (crosswise_) {
    budget = crosswise_budget;
    const int64_t side = std::popcount(fast_axes) <= 2
                             ? std::max(budget / kCrosswiseLength, kAlignment)
                             : kAlignment;
    for (int operand = 0; operand < plan.operand_count(); ++operand) {
      if (operand == 0 || disagrees(plan, operand)) reach_along(plan, operand, side, budget);
    }
  }
  reach_along(plan, 0, budget, budget);
  for (int axis = 0; axis < plan.rank(); ++axis) {
    if (extents_[axis] > 1) rank_ = axis + 1;
    if (extents_[axis] < plan.size(axis)) tile_count_ *= ceil_div(plan.size(axis), extents_[axis]);
  }
}

// Grows the tile along the operand's axes, fastest first, until it covers `wanted` elements of
// them.
void Tiling::reach_along(const LoopPlan& plan, int operand, int64_t wanted, int64_t budget) {
  const auto after = [&](int axis) {
    if (operand == 0) return axis + 1 < plan.rank() ? axis + 1 : -1;
    return next_fastest(plan, operand, axis < 0 ? 0 : plan.stride(axis, operand));
  };
  int64_t covered = 1;
  for (int axis = after(-1); axis >= 0 && covered < wanted; axis = after(axis)) {
    const int64_t others = capacity_ / extents_[axis];
    int64_t extent = std::min({plan.size(axis), ceil_div(wanted, covered), budget / others});
    if (extent < plan.size(axis) && extent > kAlignment) extent -= extent % kAlignment;
    extents_[axis] = std::max(extents_[axis], extent);
    capacity_ = others * extents_[axis];
    if (extents_[axis] < plan.size(axis)) return;
    covered *= extents_[axis];
  }
}

TileCursor::TileCursor(const LoopPlan& plan, const Tiling& tiling, int64_t first_tile)
    : plan_(plan), tiling_(tiling), offsets_(plan.operand_count(), 0) {
  for (int axis = 0; axis < plan.rank(); ++axis) {
    starts_[axis] = 0;
    if (first_tile == 0) continue;
    const int64_t tiles = ceil_div(plan.size(axis), tiling.extent(axis));
    move_along(axis, first_tile % tiles * tiling.extent(axis));
    first_tile /= tiles;
  }
}

int64_t TileCursor::index() const {
  int64_t index = 0;
  for (int axis = plan_.rank() - 1; axis >= 0; --axis) {
    index = index * plan_.size(axis) + starts_[axis];
  }
  return index;
}

void TileCursor::move_along(int axis, int64_t distance) {
  starts_[axis] += distance;
  for (int operand = 0; operand < plan_.operand_count(); ++operand) {
    offsets_[operand] += distance * plan_.stride(axis, operand);
  }
}

void TileCursor::advance() {
  for (int axis = 0; axis < plan_.rank(); ++axis) {
    if (starts_[axis] + tiling_.extent(axis) < plan_.size(axis)) {
      return move_along(axis, tiling_.extent(axis));
    }
    if (starts_[axis] != 0) move_along(axis, -starts_[axis]);
  }
}

}  // namespace steppe::detail::cpu::STEPPE_SIMD

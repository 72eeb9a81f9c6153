#pragma once

#include "steppe/backend/cpu/kernels/simd/simd.h"
#include "steppe/backend/loop_plan.h"

namespace steppe::detail::cpu::STEPPE_SIMD {

// Cuts a plan into boxes that fit L1. A box takes in short inner axes whole, so that it is long
// whatever the shape. Where operands disagree on the fast axis, it reaches along each one's.
class Tiling {
 public:
  // The budgets count elements. With no crosswise budget, each tile is one range of the plan's
  // order.
  Tiling(const LoopPlan& plan, int64_t budget, int64_t crosswise_budget);
  // With the budgets that suit elementwise work.
  static Tiling for_elements(const LoopPlan& plan, int64_t element_bytes);

  int64_t tile_count() const { return tile_count_; }
  // Elements in a full tile.
  int64_t capacity() const { return capacity_; }
  int64_t extent(int axis) const { return extents_[axis]; }
  // Axes from here outwards have an extent of 1.
  int rank() const { return rank_; }
  // Whether some operand is read or written across its own order.
  bool is_crosswise() const { return crosswise_; }

 private:
  void reach_along(const LoopPlan& plan, int operand, int64_t wanted, int64_t budget);

  int64_t extents_[kMaxDims];
  int64_t tile_count_ = 1;
  int64_t capacity_ = 1;
  int rank_ = 1;
  bool crosswise_ = false;
};

// Steps through the tiles, and keeps each operand's offset.
class TileCursor {
 public:
  TileCursor(const LoopPlan& plan, const Tiling& tiling, int64_t first_tile);
  void advance();

  // In elements.
  int64_t offset(int operand) const { return offsets_[operand]; }
  // The place of the tile's first element in the plan's order.
  int64_t index() const;
  // Less than the tiling's at the far edges.
  int64_t extent(int axis) const {
    const int64_t left = plan_.size(axis) - starts_[axis];
    return left < tiling_.extent(axis) ? left : tiling_.extent(axis);
  }

 private:
  void move_along(int axis, int64_t distance);

  const LoopPlan& plan_;
  const Tiling& tiling_;
  int64_t starts_[kMaxDims];
  SmallVector<int64_t, 8> offsets_;
};

}  // namespace steppe::detail::cpu::STEPPE_SIMD

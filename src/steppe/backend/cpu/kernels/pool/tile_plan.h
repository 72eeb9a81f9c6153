#pragma once

#include "steppe/backend/cpu/kernels/pool/geometry.h"

namespace steppe::detail::cpu::STEPPE_SIMD::pooling {

// How a pass from a source to a target is cut into tiles, and what the lanes of a vector are.
// Forward, the source is the input; backward, it is the output's gradient.
//
// The lanes are channels when those are adjacent in memory. Otherwise they are the columns of a
// row, unless rows are too short or windows uneven: then tiles are transposed to make planes lanes.
struct TilePlan {
  TilePlan(const Problem& problem, bool backward, DType compute_dtype);

  // The part of the source that a tile of the target needs. It may be empty.
  Region source_of(const Region& tile) const;
  // A bound on that part's size.
  Extents source_extent(const Extents& extent) const;

  const Problem& problem;
  bool backward;
  const Grid& source;
  const Grid& target;
  bool lanes_are_columns;
  bool prefetches;  // the input or its gradient
  Tiling tiling;    // of the target
};

}  // namespace steppe::detail::cpu::STEPPE_SIMD::pooling

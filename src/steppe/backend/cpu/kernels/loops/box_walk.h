#pragma once

#include "steppe/backend/cpu/kernels/loops/move.h"

namespace steppe::detail::cpu::STEPPE_SIMD {

// Calls body(target offset, source offset) for each position along the axes.
template <class Body>
void for_each_position(const Box::Axis* axes, int rank, const Body& body) {
  int64_t index[kMaxDims];
  for (int axis = 0; axis < rank; ++axis) index[axis] = 0;
  int64_t to = 0, from = 0;
  while (true) {
    body(to, from);
    for (int axis = 0;; ++axis) {
      if (axis >= rank) return;
      to += axes[axis].target_stride;
      from += axes[axis].source_stride;
      if (++index[axis] < axes[axis].size) break;
      index[axis] = 0;
      to -= axes[axis].size * axes[axis].target_stride;
      from -= axes[axis].size * axes[axis].source_stride;
    }
  }
}

// Transposes a box whose sides are each contiguous along several short axes. Returns false, having
// done nothing, for any other box.
bool transpose_runs(void* target, const void* source, const Box& box, int64_t element_bytes);

// Makes several short rows of a dense target with each shuffle, if the source has them close
// together or repeats them. Returns false, having done nothing, for any other box.
bool shuffle_short_rows(void* target, const void* source, const Box& box, int64_t element_bytes);

}  // namespace steppe::detail::cpu::STEPPE_SIMD

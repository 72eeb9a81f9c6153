#pragma once

#include <cstddef>

#include "steppe/backend/calls/index.h"
#include "steppe/backend/cpu/kernels/simd/simd.h"

// The innermost loops of the index kernels. index.cpp arranges the work into them.
namespace steppe::detail::cpu::STEPPE_SIMD::indexing {

// One loop. The target's and the source's steps count bytes.
struct Axis {
  int64_t size = 1;
  int64_t target = 0, source = 0, index = 0;
  bool is_indexed = false;
};

struct Cursor {
  std::byte* target;
  const std::byte* source;
  const int64_t* index;

  Cursor advanced(const Axis& axis, int64_t steps) const {
    return {target + steps * axis.target, source + steps * axis.source, index + steps * axis.index};
  }
};

// The values that an index may have.
struct Bounds {
  const CallOf<kernel::IndexFamily>* call;
  int64_t limit;  // the size of the indexed dimension
  int64_t wrap;   // what is added to a negative index: the limit, or 0

  // Raises the error for an index that is outside, once wrapped.
  [[noreturn]] void reject(int64_t wrapped) const;
};

// Three loops. What one index moves is an item: a run that is adjacent in the target, and in the
// source either adjacent or one repeated element.
struct Tile {
  Axis planes, rows, columns;
  int64_t item_bytes;
  bool repeats_source;
  bool writes;  // whether the index addresses the target, and not the source
  DType dtype;
  Bounds bounds;
  int64_t scale;               // bytes for each unit of the index
  int64_t first_owned, owned;  // the indices that this thread serves, for items of several elements
};

// Each loop checks the indices that it meets.
using TileLoop = void (*)(const Tile&, Cursor);

TileLoop choose_loop(const Tile& tile, bool accumulates);
// For every accumulation but Sum.
TileLoop choose_folding_loop(const Tile& tile, Accumulation accumulation);

}  // namespace steppe::detail::cpu::STEPPE_SIMD::indexing

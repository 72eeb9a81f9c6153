#pragma once

#include "steppe/backend/calls/reduce.h"
#include "steppe/backend/cpu/kernels/simd/simd.h"

// The arithmetic of reductions, on blocks of rows of one type.
namespace steppe::detail::cpu::STEPPE_SIMD {

struct Rows {
  const void* data;
  int64_t stride;  // from row to row, in elements
  int64_t count, length;
  // For along_rows: from element to element, 1 or 2.
  int64_t step = 1;
  // For down_columns: several such blocks, whose results follow each other.
  int64_t planes = 1, plane_stride = 0;

  // Elements from the first to the last, of a row and of all. The gaps between them may be read.
  int64_t span() const { return (length - 1) * step + 1; }
  int64_t extent() const { return (planes - 1) * plane_stride + (count - 1) * stride + span(); }
};

// Dense rows shorter than this are laid side by side to fill the vectors. That also shortens each
// chain of additions, so such a block may have many more rows.
inline constexpr int64_t kNarrowRow = 32;

// `centre` has an element for each one of `out`, if the reduction takes a centre.
struct Reducer {
  DType type;
  // out[r] is the reduction of row r.
  void (*along_rows)(void* out, const Rows& rows, const void* centre);
  // out[c] is the reduction of column c.
  void (*down_columns)(void* out, const Rows& rows, const void* centre);
  // Merges two partial results, element by element. `out` may be `a`.
  void (*combine)(void* out, const void* a, const void* b, int64_t count);
};

// `type` is Float32, Float64 or Int64, or UInt8 for Max and Min. A Norm is left squared.
const Reducer& reducer_for(Reduction reduction, DType type);

// Finds the place, as a number of the same type, of the first element that is the centre or a NaN.
// Without one it gives at least kNoMatch.
const Reducer& first_match_reducer(DType type);
inline constexpr int64_t kNoMatch = int64_t{1} << 55;

}  // namespace steppe::detail::cpu::STEPPE_SIMD

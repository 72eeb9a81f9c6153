#pragma once

#include <algorithm>

#include "steppe/backend/cpu/kernels/gemm/matrix.h"

// The micro-kernels for CPUs that multiply bfloat16. Their instructions take the depth in pairs and
// sum in float32. Whatever the thread's mode, they read and write subnormals as zero and raise no
// flag, so packing measures the operands, and flush_can_show tells when to take another path.
namespace steppe::detail::cpu::STEPPE_SIMD {

// Two neighbours along the depth. The first is in the low half.
using Pair = std::uint32_t;

inline constexpr int64_t kPairColumns = 64;  // of a panel
// Of a panel's rows, whose stride is also the width that a micro-kernel writes.
constexpr int64_t pair_stride(int64_t columns) { return round_up(columns, 16); }

// c = a @ b, or c += a @ b, for one panel. An element's bits depend on its own row and column
// alone.
struct PairProduct {
  int64_t rows = 0;
  int64_t columns = 0;  // at most kPairColumns
  int64_t pairs = 0;    // a multiple of the kernel's step, and not 0

  const Pair* a = nullptr;
  int64_t a_stride = 0;
  const Pair* b = nullptr;
  float* c = nullptr;  // with room for pair_stride(columns) in each row
  int64_t c_stride = 0;
  bool accumulates = false;

  // A float32 may be split into the sum of 2 or 3 parts. Those of a row of `a` are this many pairs
  // apart, and those of `b` this many rows.
  int parts = 1;
  int64_t part_stride = 0;
};

struct PairKernel {
  // The pairs that hold a depth, with its padding of zeros.
  int64_t pairs_for(int64_t depth) const { return round_up(ceil_div(depth, 2), step); }

  void (*multiply)(const PairProduct&);
  int64_t step;
  int most_parts;
  int speedup;  // roughly, over float32's multiply-add
};

// Null if this CPU or SIMD target has none.
const PairKernel* pair_kernel();

// The range of some values, as the bits of float32 without the sign.
struct Magnitudes {
  static constexpr std::uint32_t kInfinite = 0x7F800000;

  void merge(const Magnitudes& other) {
    least = std::min(least, other.least);
    largest = std::max(largest, other.largest);
  }

  std::uint32_t least = kInfinite;  // of those that are not zero
  std::uint32_t largest = 0;
};

// Whether flushing can have changed a sum of `terms` products by more than rounding. The factors
// have `digits` significant bits, and no sum is nearer to zero than `least_sum`, if that is known.
bool flush_can_show(const Magnitudes& a, const Magnitudes& b, int digits, int64_t terms,
                    std::uint32_t least_sum = 0);

// How packed operands lie. Their source is bfloat16, or float32 that is rounded to `parts` parts.
struct PairLayout {
  int64_t depth;
  int64_t pairs;  // PairKernel::pairs_for(depth)
  int parts = 1;
};

// Packs the left operand: row i, with each of its parts in turn, starts at target + i * stride.
Magnitudes pack_rows(Pair* target, int64_t stride, const Matrix& a, int64_t rows,
                     const PairLayout& layout);

// Packs the right operand as panels: the one for column j starts at target + j * parts * pairs.
Magnitudes pack_columns(Pair* target, const Matrix& b, int64_t columns, const PairLayout& layout);

}  // namespace steppe::detail::cpu::STEPPE_SIMD

#pragma once

#include "steppe/backend/cpu/kernels/bfloat16/pairs.h"
#include "steppe/backend/cpu/kernels/gemm/epilogue.h"
#include "steppe/backend/cpu/runtime/kept_forms.h"
#include "steppe/core/function_ref.h"

// The blocks and threads that products and convolutions share on the bfloat16 micro-kernels.
namespace steppe::detail::cpu::STEPPE_SIMD {

// Longer sums need the spans of the general plan to bound their rounding error.
inline constexpr int64_t kMostPairDepth = 1 << 16;

// A part of the result, in float32.
struct SumBlock {
  float* sums;  // rows are kPairColumns apart
  int64_t row, rows, column, columns;
};

// What a product met, which does not depend on how threads shared it.
struct PairRanges {
  void merge(const PairRanges& other);
  // Whether the result is as good as float32's arithmetic would give. If not, it must be redone.
  bool are_safe(DType source, int64_t depth) const;

  Magnitudes a, b;
  std::uint32_t least_sum = Magnitudes::kInfinite;
};

struct BlockedProduct {
  const PairKernel& kernel;
  PairLayout layout;
  int64_t rows, columns;
  // As pack_rows and pack_columns, from a given row or column on. The rows' memory has room for a
  // vector after each row.
  FunctionRef<Magnitudes(Pair* target, int64_t stride, int64_t row, int64_t rows)> pack_a;
  FunctionRef<Magnitudes(Pair* target, int64_t column, int64_t columns)> pack_b;
  // Takes a finished block of alpha * a @ b + beta * addend.
  FunctionRef<void(const SumBlock&)> store;
  Matrix addend;  // absent if it has no data
  float alpha = 1, beta = 1;
  // If not null, where `b` stays packed from call to call, and what tells it from others.
  KeptForms* kept = nullptr;
  KeptForms::Key key = {};
};

PairRanges multiply_blocked(const BlockedProduct& product);

// Writes rows of sums, all from one block, to a part of the result. The epilogue may be null.
void store_sums(const Matrix& target, float* sums, int64_t rows, int64_t columns,
                const Epilogue* epilogue);

}  // namespace steppe::detail::cpu::STEPPE_SIMD

#pragma once

#include "steppe/backend/cpu/kernels/gemm/tile_epilogue.h"

// The register-tiled inner kernels of every matrix product, for float, double, int32_t and int64_t.
// An element's bits depend on its own row and column alone, so threads may split those in any way.
namespace steppe::detail::cpu::STEPPE_SIMD {

inline constexpr int kPanelVectors = kVectorRegisters == 32 ? 4 : 2;
// The most columns that multiply_panel takes.
template <class T>
inline constexpr int64_t kPanelColumns = kPanelVectors* kLanes<T>;
// The depth that keeps a panel well inside L2 and a sum's rounding error small.
template <class T>
inline constexpr int64_t kPanelDepth = 2048 / sizeof(T);
// Every tile's height divides this.
inline constexpr int64_t kPanelRows = 24;

// c = alpha * a @ b + beta * addend. Elements of `a` are broadcast one at a time, so it needs no
// packing. The rows of the others are contiguous.
template <class T>
struct PanelProduct {
  int64_t rows = 0;
  int64_t columns = 0;
  int64_t depth = 0;

  // a(i, k) is a[i * a_row_stride + k * a_depth_stride] or, if the tables are given,
  // a[a_row_offsets[i] + a_depth_offsets[k]]. Tables let a convolution read its windows in place.
  const T* a = nullptr;
  int64_t a_row_stride = 0;
  int64_t a_depth_stride = 0;
  const int64_t* a_row_offsets = nullptr;
  const int64_t* a_depth_offsets = nullptr;

  // Rows are read in whole vectors. Without tables, the last row and rows shorter than a vector are
  // read only to their ends.
  const T* b = nullptr;
  int64_t b_stride = 0;

  T* c = nullptr;
  int64_t c_stride = 0;

  const T* addend = nullptr;  // may be null, or c
  int64_t addend_stride = 0;  // 0 for a bias
  T alpha = 1;
  T beta = 1;

  // If not null, a panel as large as `b` that is brought closer for the next product.
  const T* next_b = nullptr;

  // If not null, what multiply_panel applies last. It starts at `c`, and is for float alone.
  const TileEpilogue<T>* epilogue = nullptr;

  // Makes the next product add to what this one wrote.
  void accumulate() {
    addend = c;
    addend_stride = c_stride;
    beta = 1;
  }
};

template <class T>
void multiply_panel(const PanelProduct<T>& product);

// For too few columns to fill a vector: vectors run along the depth instead. `a` has a depth stride
// of 1 and no tables, and `b` is given transposed, with b_stride between its columns.
template <class T>
void multiply_by_dots(const PanelProduct<T>& product);

// Adds parts 1 and up, in order, to part 0.
template <class T>
void sum_parts(T* parts, int64_t part_count, int64_t part_stride, int64_t count);

// Cycles of arithmetic that pay for waking one more thread.
inline constexpr double kCyclesPerThread = 16384;

// An estimate, for choosing between plans.
template <class T>
constexpr double product_cycles(int64_t rows, int64_t columns, int64_t depth) {
  return static_cast<double>(rows) * static_cast<double>(ceil_div(columns, kLanes<T>)) *
         static_cast<double>(depth + 4) / 2;
}

// The size of the fewest equal blocks, none above `limit`, that cover `count`. At least 1.
constexpr int64_t even_block(int64_t count, int64_t limit) {
  return count <= limit ? (count > 0 ? count : 1) : ceil_div(count, ceil_div(count, limit));
}

}  // namespace steppe::detail::cpu::STEPPE_SIMD

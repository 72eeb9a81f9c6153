#pragma once

#include "steppe/backend/cpu/kernels/gemm/gemm.h"
#include "steppe/backend/cpu/kernels/gemm/panel.h"
#include "steppe/core/function_ref.h"

// Kernels for floating products that are too thin or too small to fill a register tile.
namespace steppe::detail::cpu::STEPPE_SIMD {

inline constexpr int64_t kSweepDepth = 8;

// multiply_panel, with the same bits, for one row, a depth from 1 to kSweepDepth and any number of
// whole vectors of columns. It reads `b` in the order that it has in memory.
template <class T>
void sweep_row(const PanelProduct<T>& product);

// Estimated cycles for each item in multiply_across_batch.
template <class T>
double cycles_across_batch(const Product& p) {
  const auto m = static_cast<double>(p.rows);
  const auto n = static_cast<double>(p.columns);
  const auto k = static_cast<double>(p.depth);
  return (m * k + k * n + m * n) * 0.75 + 2 * m * n * k / kLanes<T>;
}

// `p` is the first of `along.size` tiny products. Each lane of a vector serves one of them.
template <class T>
void multiply_across_batch(const Product& p, const BatchAxis& along);

// Calls the body for each product of a batch, which takes about `cycles`. Threads share the batch
// if it divides well, and are otherwise left to the body.
void for_each_item(const Product& p, const BatchAxes& batch, double cycles,
                   FunctionRef<void(const Product&)> body);

}  // namespace steppe::detail::cpu::STEPPE_SIMD

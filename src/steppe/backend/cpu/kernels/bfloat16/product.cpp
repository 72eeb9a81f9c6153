#include "steppe/backend/cpu/kernels/bfloat16/product.h"

#include <atomic>

#include "steppe/backend/cpu/kernels/bfloat16/blocked.h"
#include "steppe/backend/cpu/kernels/gemm/panel.h"
#include "steppe/backend/cpu/kernels/gemm/thin.h"

namespace steppe::detail::cpu::STEPPE_SIMD {
namespace {

// How many parts each value is split into, or 0 if float32's multiply-add is the faster.
int parts_for(const Product& p, const PairKernel& kernel) {
  if (p.a.dtype != p.b.dtype || p.addend.data == p.c.data) return 0;
  // Only the general plan shares a small result of long sums among threads.
  const int64_t side = std::min(p.rows, p.columns), results = p.rows * p.columns;
  if (p.depth > kMostPairDepth || (p.depth >= 2048 && results <= 2 * kPairColumns * kPairColumns)) {
    return 0;
  }
  if (p.a.dtype == DType::BFloat16) {
    // One narrow panel does not repay transposing `a`.
    const bool is_wide = p.columns >= (p.a.column_stride == 1 ? 12 : 32);
    return side > 8 && is_wide && results * p.depth >= 1 << 16 ? 1 : 0;
  }
  if (p.a.dtype != DType::Float32) return 0;
  const int parts = p.precision == MatmulPrecision::Medium ? 1
                    : p.precision == MatmulPrecision::High ? 2
                                                           : 3;
  // Splitting must be repaid by the products.
  const int64_t least = parts == 3 ? 128 : 32;
  return parts <= kernel.most_parts && std::min(side, p.depth) >= least ? parts : 0;
}

bool multiply_item(const Product& p, const PairKernel& kernel, int parts) {
  const PairLayout layout{p.depth, kernel.pairs_for(p.depth), parts};
  const auto pack_a = [&](Pair* target, int64_t stride, int64_t row, int64_t rows) {
    return pack_rows(target, stride, p.a.from(row, 0), rows, layout);
  };
  const auto pack_b = [&](Pair* target, int64_t column, int64_t columns) {
    return pack_columns(target, p.b.from(0, column), columns, layout);
  };
  const auto store = [&](const SumBlock& block) {
    store_sums(p.c.from(block.row, block.column), block.sums, block.rows, block.columns,
               p.epilogue);
  };
  return multiply_blocked(
             {kernel,
              layout,
              p.rows,
              p.columns,
              pack_a,
              pack_b,
              store,
              p.addend,
              static_cast<float>(p.alpha),
              static_cast<float>(p.beta),
              p.kept,
              {key_of(p.b.data), p.depth, p.columns, p.b.row_stride, p.b.column_stride}})
      .are_safe(p.a.dtype, p.depth);
}

}  // namespace

bool multiply_by_pairs(const Product& product, const BatchAxes& batch) {
  if (product.depth < 32) return false;
  const PairKernel* kernel = pair_kernel();
  if (kernel == nullptr) return false;
  // Vectors run along the result's contiguous side, unless that is far too short.
  Product p = product;
  const bool has_rows = p.c.column_stride == 1;
  const bool turned = has_rows ? p.columns < 12 : p.rows >= 12;
  if (turned) p.transpose();
  const int parts = parts_for(p, *kernel);
  if (parts == 0) return false;
  std::atomic<bool> safe{true};
  const double cycles = product_cycles<float>(p.rows, p.columns, p.depth) / kernel->speedup;
  for_each_item(product, batch, cycles, [&](Product item) {
    if (turned) item.transpose();
    if (turned || !batch.empty()) item.kept = nullptr;
    if (safe && !multiply_item(item, *kernel, parts)) safe = false;
  });
  return safe;
}

}  // namespace steppe::detail::cpu::STEPPE_SIMD

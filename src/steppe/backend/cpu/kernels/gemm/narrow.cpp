#include "steppe/backend/cpu/kernels/gemm/narrow.h"

#include <algorithm>

#include "steppe/backend/cpu/kernels/gemm/subnormals.h"
#include "steppe/backend/cpu/kernels/gemm/thin.h"
#include "steppe/backend/cpu/kernels/simd/memory_traffic.h"
#include "steppe/backend/cpu/runtime/allocator.h"
#include "steppe/backend/cpu/runtime/parallel.h"

namespace steppe::detail::cpu::STEPPE_SIMD {
namespace {

constexpr int64_t kMostNarrowRows = 8;

// sums = a @ b, where `a` is float32 whose rows are padded with zeros to whole vectors.
struct NarrowProduct {
  const float* a;
  int64_t a_stride;
  Matrix b;
  float* sums;  // rows have room for whole vectors
  int64_t sums_stride;
  int64_t rows, columns, depth;
};

// The first `count` lanes, and zeros.
template <DType kType>
HWY_INLINE Native<float> load_widened(const std::uint16_t* source, int64_t count) {
  const hn::Rebind<std::uint16_t, Tag<float>> d;
  const auto bits = count >= kLanes<float> ? hn::LoadU(d, source) : load_first(d, source, count);
  if constexpr (kType == DType::Float16) {
    return hn::PromoteTo(Tag<float>(), hn::BitCast(hn::Rebind<hwy::float16_t, Tag<float>>(), bits));
  } else {
    return hn::BitCast(Tag<float>(), hn::ShiftLeft<16>(hn::PromoteTo(Tag<std::uint32_t>(), bits)));
  }
}

// Intel's cores need the line brought to L2. On AMD's, memory is fastest if it skips the caches.
HWY_INLINE void prefetch_weights(const std::uint16_t* values, int64_t ahead, bool to_l2) {
  to_l2 ? __builtin_prefetch(values + ahead, 0, 2) : __builtin_prefetch(values + ahead, 0, 0);
}

// For contiguous columns of `b`. Spare columns of the last tile repeat the last one.
template <DType kType, int kRows>
HWY_NOINLINE void dot_narrow_columns(const NarrowProduct& p, int64_t row, int64_t column) {
  constexpr int kColumns = 4;
  const Tag<float> d;
  const float* const a = p.a + row * p.a_stride;
  const std::uint16_t* b[kColumns];
  Native<float> sums[kRows][kColumns];
#pragma GCC unroll 4
  for (int j = 0; j < kColumns; ++j) {
    b[j] = p.b.from(0, std::min(column + j, p.columns - 1)).as<std::uint16_t>();
#pragma GCC unroll 4
    for (int i = 0; i < kRows; ++i) sums[i][j] = hn::Zero(d);
  }
  const auto add_products = [&](int64_t k, int64_t count) __attribute__((always_inline)) {
#pragma GCC unroll 4
    for (int j = 0; j < kColumns; ++j) {
      const auto values = load_widened<kType>(b[j] + k, count);
#pragma GCC unroll 4
      for (int i = 0; i < kRows; ++i) {
        sums[i][j] = hn::MulAdd(hn::Load(d, a + i * p.a_stride + k), values, sums[i][j]);
      }
    }
  };
  constexpr int64_t kLine = kCacheLine / 2;
  const int64_t next_tile = kColumns * p.b.column_stride;
  const bool to_l2 = streams_need_prefetch();
  int64_t k = 0;
  for (; k + kLine <= p.depth; k += kLine) {
#pragma GCC unroll 4
    for (const std::uint16_t* values : b) prefetch_weights(values + k, next_tile, to_l2);
#pragma GCC unroll 8
    for (int64_t step = 0; step < kLine; step += kLanes<float>)
      add_products(k + step, kLanes<float>);
  }
  for (; k < p.depth; k += kLanes<float>) add_products(k, p.depth - k);
#pragma GCC unroll 4
  for (int i = 0; i < kRows; ++i) {
#pragma GCC unroll 4
    for (int j = 0; j < kColumns; ++j) {
      p.sums[(row + i) * p.sums_stride + column + j] = hn::GetLane(hn::SumOfLanes(d, sums[i][j]));
    }
  }
}

template <DType kType>
void multiply_narrow_by_dots(const NarrowProduct& p) {
  for (int64_t column = 0; column < p.columns; column += 4) {
    int64_t row = 0;
    if constexpr (kVectorRegisters == 32) {
      for (; row + 4 <= p.rows; row += 4) dot_narrow_columns<kType, 4>(p, row, column);
    }
    for (; row + 2 <= p.rows; row += 2) dot_narrow_columns<kType, 2>(p, row, column);
    if (row < p.rows) dot_narrow_columns<kType, 1>(p, row, column);
    if (column % 32 == 0) stop_at_slow_subnormals();
  }
}

// For contiguous rows of `b`, of which it adds kDepth from `first` on.
template <DType kType, int kDepth>
HWY_NOINLINE void sweep_narrow_rows(const NarrowProduct& product, int64_t first) {
  const NarrowProduct p = product;  // a store could change the original
  const Tag<float> d;
  const std::uint16_t* const b = p.b.from(first, 0).as<std::uint16_t>();
  const auto add_products = [&](int64_t j, int64_t count) __attribute__((always_inline)) {
    Native<float> values[kDepth];
#pragma GCC unroll 8
    for (int k = 0; k < kDepth; ++k) {
      values[k] = load_widened<kType>(b + k * p.b.row_stride + j, count);
    }
    for (int64_t i = 0; i < p.rows; ++i) {
      float* const sums = p.sums + i * p.sums_stride + j;
      const float* const a = p.a + i * p.a_stride + first;
      auto sum = first == 0 ? hn::Zero(d) : hn::Load(d, sums);
#pragma GCC unroll 8
      for (int k = 0; k < kDepth; ++k) sum = hn::MulAdd(hn::Set(d, a[k]), values[k], sum);
      hn::Store(sum, d, sums);
    }
  };
  int64_t j = 0;
  for (; j + kLanes<float> <= p.columns; j += kLanes<float>) add_products(j, kLanes<float>);
  if (j < p.columns) add_products(j, p.columns - j);
}

template <DType kType>
void multiply_narrow(const NarrowProduct& p) {
  if (p.b.row_stride == 1) return multiply_narrow_by_dots<kType>(p);
  int64_t k = 0;
  for (; k + kSweepDepth <= p.depth; k += kSweepDepth) {
    sweep_narrow_rows<kType, kSweepDepth>(p, k);
    if (k % 64 == 0) stop_at_slow_subnormals();
  }
  for (; k < p.depth; ++k) sweep_narrow_rows<kType, 1>(p, k);
}

// Scales, adds, activates and stores.
void finish_narrow_rows(const Product& p, float* sums, int64_t stride) {
  const Tag<float> d;
  const bool adds = p.addend.data != nullptr;
  const Scratch<float> terms(adds ? p.columns : 0);
  const auto alpha = hn::Set(d, static_cast<float>(p.alpha));
  const auto beta = hn::Set(d, static_cast<float>(p.beta));
  for (int64_t i = 0; i < p.rows && (adds || p.alpha != 1); ++i) {
    if (adds) copy_matrix(Matrix(terms.data(), p.columns), p.addend.from(i, 0), 1, p.columns);
    for (int64_t j = 0; j < p.columns; j += kLanes<float>) {
      const int64_t lanes = std::min(kLanes<float>, p.columns - j);
      auto sum = hn::Mul(load_first(d, sums + i * stride + j, lanes), alpha);
      if (adds) sum = hn::MulAdd(load_first(d, terms.data() + j, lanes), beta, sum);
      hn::Store(sum, d, sums + i * stride + j);
    }
  }
  copy_matrix(p.c, Matrix(sums, stride), p.rows, p.columns);
  if (p.epilogue) p.epilogue->apply(p.c, p.rows, p.columns);
}

// Threads share strips of columns and parts of the depth, which are cut by shape alone.
void multiply_narrow_item(const Product& p) {
  const bool dots = p.b.row_stride == 1;
  const int64_t a_stride = spread_stride<float>(round_up(p.depth, 16));
  const Scratch<float> a(p.rows * a_stride);
  for (int64_t i = 0; i < p.rows; ++i) {
    std::fill(&a[i * a_stride + p.depth], &a[i * a_stride + round_up(p.depth, 16)], 0.0F);
  }
  copy_matrix(Matrix(a.data(), a_stride), p.a, p.rows, p.depth);

  // A sweep's sums stay in L1, and memory gives whole rows faster than pieces of them.
  const int64_t width = dots ? 16 : round_up(even_block(p.columns, 4096 / p.rows), 32);
  const int64_t strips = ceil_div(p.columns, width);
  const int64_t most_parts = std::max<int64_t>(16 / strips, 1);
  const int64_t depth =
      round_up(even_block(p.depth, std::max<int64_t>(dots ? 8192 : 256, p.depth / most_parts)), 32);
  const int64_t parts = ceil_div(p.depth, depth);
  const int64_t stride = spread_stride<float>(round_up(p.columns, 16));
  const Scratch<float> sums(parts * p.rows * stride);
  const int64_t grain = grain_for(std::min(width, p.columns) * depth * (p.rows + 3) / 16);
  parallel_for(parts * strips, grain, [&](int64_t task, int64_t end) {
    for (; task < end; ++task) {
      const int64_t part = task / strips, k = part * depth, column = task % strips * width;
      const NarrowProduct job{.a = a.data() + k,
                              .a_stride = a_stride,
                              .b = p.b.from(k, column),
                              .sums = sums.data() + part * p.rows * stride + column,
                              .sums_stride = stride,
                              .rows = p.rows,
                              .columns = std::min(width, p.columns - column),
                              .depth = std::min(depth, p.depth - k)};
      p.b.dtype == DType::Float16 ? multiply_narrow<DType::Float16>(job)
                                  : multiply_narrow<DType::BFloat16>(job);
    }
  });
  for (int64_t i = 0; i < p.rows && parts > 1; ++i) {
    sum_parts(sums.data() + i * stride, parts, p.rows * stride, p.columns);
  }
  finish_narrow_rows(p, sums.data(), stride);
}

}  // namespace

bool multiply_few_narrow_rows(const Product& product, const BatchAxes& batch) {
  const bool turned = product.columns < product.rows;
  const DType dtype = (turned ? product.a : product.b).dtype;
  if (dtype != DType::Float16 && dtype != DType::BFloat16) return false;
  Product p = product;
  if (turned) p.transpose();
  const bool has_runs = p.b.row_stride == 1 ? p.depth >= 32 : p.b.column_stride == 1;
  if (!has_runs || p.rows > kMostNarrowRows || p.columns < 16 || p.columns * p.depth < 2048) {
    return false;
  }
  const double cycles = product_cycles<float>(p.rows + 3, p.columns, p.depth);
  for_each_item(product, batch, cycles, [&](Product item) {
    if (turned) item.transpose();
    multiply_narrow_item(item);
  });
  return true;
}

}  // namespace steppe::detail::cpu::STEPPE_SIMD

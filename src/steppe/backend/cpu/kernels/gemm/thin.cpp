#include "steppe/backend/cpu/kernels/gemm/thin.h"

#include <algorithm>

#include "steppe/backend/cpu/kernels/gemm/subnormals.h"
#include "steppe/backend/cpu/runtime/allocator.h"
#include "steppe/backend/cpu/runtime/parallel.h"

namespace steppe::detail::cpu::STEPPE_SIMD {
namespace {

constexpr int kItemVectors = 4;
template <class T>
constexpr int64_t kItems = kItemVectors* kLanes<T>;

// Room for kItems matrices with the item innermost, and the other axes in the order of `model`, so
// that a dense batch arrives by one transpose.
template <class T>
Matrix interleaved(T* memory, const Matrix& model, int64_t rows, int64_t columns) {
  return model.row_stride < model.column_stride
             ? Matrix(memory, dtype_of<T>, kItems<T>, rows * kItems<T>)
             : Matrix(memory, dtype_of<T>, columns * kItems<T>, kItems<T>);
}

// One element of every item. If there is an addend, `c` holds it.
template <class T>
HWY_INLINE void multiply_lanes(const Product& p, T* c, const T* a, int64_t a_step, const T* b,
                               int64_t b_step) {
  const Tag<T> d;
  Native<T> sums[kItemVectors];
  for (auto& sum : sums) sum = hn::Zero(d);
  for (int64_t k = 0; k < p.depth; ++k, a += a_step, b += b_step) {
#pragma GCC unroll 4
    for (int v = 0; v < kItemVectors; ++v) {
      sums[v] = hn::MulAdd(hn::Load(d, a + v * kLanes<T>), hn::Load(d, b + v * kLanes<T>), sums[v]);
    }
  }
  const auto alpha = hn::Set(d, static_cast<T>(p.alpha)), beta = hn::Set(d, static_cast<T>(p.beta));
#pragma GCC unroll 4
  for (int v = 0; v < kItemVectors; ++v, c += kLanes<T>) {
    const auto scaled = hn::Mul(sums[v], alpha);
    hn::Store(p.addend.data != nullptr ? hn::MulAdd(hn::Load(d, c), beta, scaled) : scaled, d, c);
  }
}

template <class T, int kDepth>
void sweep_to_depth(const PanelProduct<T>& product) {
  if constexpr (kDepth > 1) {
    if (product.depth < kDepth) return sweep_to_depth<T, kDepth - 1>(product);
  }
  const PanelProduct<T> p = product;  // a store could change the original
  const Tag<T> d;
  const auto alpha = hn::Set(d, p.alpha), beta = hn::Set(d, p.beta);
  Native<T> factors[kDepth];
#pragma GCC unroll 8
  for (int k = 0; k < kDepth; ++k) factors[k] = hn::Set(d, p.a[k * p.a_depth_stride]);
  for (int64_t j = 0; j < p.columns; j += kLanes<T>) {
    auto sum = hn::Zero(d);
#pragma GCC unroll 8
    for (int k = 0; k < kDepth; ++k) {
      sum = hn::MulAdd(factors[k], hn::LoadU(d, p.b + k * p.b_stride + j), sum);
    }
    sum = hn::Mul(sum, alpha);
    if (p.addend != nullptr) sum = hn::MulAdd(hn::LoadU(d, p.addend + j), beta, sum);
    hn::StoreU(sum, d, p.c + j);
  }
}

}  // namespace

template <class T>
void sweep_row(const PanelProduct<T>& product) {
  sweep_to_depth<T, kSweepDepth>(product);
}

template <class T>
void multiply_across_batch(const Product& p, const BatchAxis& along) {
  const int64_t a_size = p.rows * p.depth * kItems<T>, b_size = p.depth * p.columns * kItems<T>;
  const int64_t size = a_size + b_size + p.rows * p.columns * kItems<T>;
  const Scratch<T, 16384> memory(size);
  if (along.size < kItems<T>) std::fill_n(memory.data(), size, T{0});  // lanes that no item fills
  const Matrix a = interleaved(memory.data(), p.a, p.rows, p.depth);
  const Matrix b = interleaved(memory.data() + a_size, p.b, p.depth, p.columns);
  const Matrix c = interleaved(memory.data() + a_size + b_size, p.c, p.rows, p.columns);
  for (int64_t item = 0; item < along.size; item += kItems<T>) {
    const int64_t count = std::min(kItems<T>, along.size - item);
    copy_items(a, 1, p.a.shifted(item * along.a), along.a, p.rows, p.depth, count);
    copy_items(b, 1, p.b.shifted(item * along.b), along.b, p.depth, p.columns, count);
    if (p.addend.data != nullptr) {
      const Matrix addend = p.addend.shifted(item * along.addend);
      copy_items(c, 1, addend, along.addend, p.rows, p.columns, count);
    }
    for (int64_t i = 0; i < p.rows; ++i) {
      for (int64_t j = 0; j < p.columns; ++j) {
        multiply_lanes(p, c.as<T>() + i * c.row_stride + j * c.column_stride,
                       a.as<T>() + i * a.row_stride, a.column_stride,
                       b.as<T>() + j * b.column_stride, b.row_stride);
      }
    }
    copy_items(p.c.shifted(item * along.c), along.c, c, 1, p.rows, p.columns, count);
    stop_at_slow_subnormals();
  }
}

void for_each_item(const Product& p, const BatchAxes& batch, double cycles,
                   FunctionRef<void(const Product&)> body) {
  int64_t count = 1;
  for (const BatchAxis& axis : batch) count *= axis.size;
  const int64_t threads = thread_count();
  const bool divides =
      cycles < 2 * kCyclesPerThread || count % threads == 0 || count >= 8 * threads;
  const int64_t grain = divides ? static_cast<int64_t>(kCyclesPerThread / cycles) + 1 : count;
  parallel_for(count, grain, [&](int64_t index, int64_t end) {
    for (; index < end; ++index) body(batch_item(p, batch, index));
  });
}

template void sweep_row(const PanelProduct<float>&);
template void sweep_row(const PanelProduct<double>&);
template void multiply_across_batch<float>(const Product&, const BatchAxis&);
template void multiply_across_batch<double>(const Product&, const BatchAxis&);

}  // namespace steppe::detail::cpu::STEPPE_SIMD

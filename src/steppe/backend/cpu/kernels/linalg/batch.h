#pragma once

#include <algorithm>

#include "steppe/backend/cpu/kernels/gemm/matrix.h"
#include "steppe/backend/cpu/kernels/loops/move.h"
#include "steppe/backend/cpu/kernels/simd/vec.h"
#include "steppe/backend/cpu/runtime/allocator.h"
#include "steppe/backend/cpu/runtime/parallel.h"

// Ways through a batch of matrices: small ones share vectors, a lane each, and the rest go singly.
namespace steppe::detail::cpu::STEPPE_SIMD {

inline Matrix matrix_at(const Operand& batch, int64_t index) {
  return Matrix(batch.data, batch.dtype, batch.strides[1], batch.strides[2])
      .shifted(index * batch.strides[0]);
}

// Whether `count` matrices of order n fill enough lanes to repay interleaving, and fit the cache.
constexpr bool suits_interleaving(int64_t count, int64_t n) { return n <= 32 && n <= 4 * count; }

// A vector's worth of matrices, laid out so that one vector holds the same element of each.
template <class T>
class Interleaved {
 public:
  // Its memory order follows `batch`, so that loading a dense batch is one plain transposition.
  explicit Interleaved(const Operand& batch)
      : rows_(batch.sizes[1]),
        columns_(batch.sizes[2]),
        by_rows_(batch.strides[2] < batch.strides[1]),
        row_stride_(by_rows_ ? columns_ : 1),
        column_stride_(by_rows_ ? 1 : rows_),
        memory_(rows_ * columns_) {}

  Vec<T>& operator()(int64_t row, int64_t column) const {
    return memory_[row * row_stride_ + column * column_stride_];
  }

  void load(const Operand& batch, int64_t first, int64_t count) const {
    if (count < kLanes<T>) std::fill_n(memory_.data(), rows_ * columns_, Vec<T>(1));
    const int inner = by_rows_ ? 2 : 1, outer = 3 - inner;
    Box box;
    box.add(count, 1, batch.strides[0]);
    box.add(batch.sizes[inner], kLanes<T>, batch.strides[inner]);
    box.add(batch.sizes[outer], batch.sizes[inner] * kLanes<T>, batch.strides[outer]);
    move_box(memory_.data(), matrix_at(batch, first).data, box, sizeof(T));
  }

  void store(const Operand& batch, int64_t first, int64_t count) const {
    Box box;
    box.add(rows_, batch.strides[1], row_stride_ * kLanes<T>);
    box.add(columns_, batch.strides[2], column_stride_ * kLanes<T>);
    box.add(count, batch.strides[0], 1);
    move_box(matrix_at(batch, first).data, memory_.data(), box, sizeof(T));
  }

 private:
  int64_t rows_, columns_;
  bool by_rows_;
  int64_t row_stride_, column_stride_;
  Scratch<Vec<T>, 8192> memory_;
};

// Calls body(first, count) for each vector's worth of a batch. `work` counts one matrix's products.
template <class T>
void for_each_group(int64_t count, int64_t work, FunctionRef<void(int64_t, int64_t)> body) {
  parallel_for(ceil_div(count, kLanes<T>), grain_for(4 * work + 256),
               [&](int64_t group, int64_t end) {
                 for (; group < end; ++group) {
                   body(group * kLanes<T>, std::min(kLanes<T>, count - group * kLanes<T>));
                 }
               });
}

// Calls body(index) for each matrix. Threads share the batch, unless it has only a few large
// matrices, whose products they share.
inline void for_each_matrix(int64_t count, int64_t work, FunctionRef<void(int64_t)> body) {
  const bool few_and_large = count < thread_count() && work >= (1 << 24);
  parallel_for(count, few_and_large ? count : grain_for(work / 4 + 256),
               [&](int64_t index, int64_t end) {
                 for (; index < end; ++index) body(index);
               });
}

}  // namespace steppe::detail::cpu::STEPPE_SIMD

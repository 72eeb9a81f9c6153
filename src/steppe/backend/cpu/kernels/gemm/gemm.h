#pragma once

#include <utility>

#include "steppe/backend/cpu/kernels/gemm/epilogue.h"
#include "steppe/backend/cpu/kernels/gemm/matrix.h"
#include "steppe/core/matmul_precision.h"
#include "steppe/core/small_vector.h"

namespace steppe::detail::cpu::STEPPE_SIMD {

// c = alpha * a @ b + beta * addend, computed in compute_type(c.dtype), or in int32 where that
// wraps to the same result.
struct Product {
  // Restates it as the product that gives c's transpose.
  void transpose() {
    std::swap(a, b);
    std::swap(rows, columns);
    for (Matrix* matrix : {&c, &a, &b, &addend}) {
      std::swap(matrix->row_stride, matrix->column_stride);
    }
  }

  Matrix c, a, b;
  Matrix addend;  // absent if it has no data
  int64_t rows = 0;
  int64_t columns = 0;
  int64_t depth = 0;
  double alpha = 1;
  double beta = 1;
  const Epilogue* epilogue = nullptr;
  KeptForms* kept = nullptr;  // of `b`, as it was given
  MatmulPrecision precision = MatmulPrecision::Highest;
};

// One dimension of a batch of products, with each operand's stride along it.
struct BatchAxis {
  int64_t size, c, a, b, addend;
};
using BatchAxes = SmallVector<BatchAxis, 4>;

Product batch_item(Product first, const BatchAxes& batch, int64_t index);

// Plans, packs and threads. The bits of the result do not depend on the number of threads. Both
// arguments are rewritten. Called from a worker, it stays on that thread.
void gemm(Product& product, BatchAxes& batch);

// One product whose `b` stays packed from call to call.
bool suits_kept_panels(const Product& product);
void multiply_by_kept_panels(const Product& product);

}  // namespace steppe::detail::cpu::STEPPE_SIMD

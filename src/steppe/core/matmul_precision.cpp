#include "steppe/core/matmul_precision.h"

#include <atomic>

namespace steppe {
namespace {

std::atomic<MatmulPrecision> matmul_precision{MatmulPrecision::Highest};

}  // namespace

MatmulPrecision get_float32_matmul_precision() {
  return matmul_precision.load(std::memory_order_relaxed);
}

void set_float32_matmul_precision(MatmulPrecision precision) {
  matmul_precision.store(precision, std::memory_order_relaxed);
}

}  // namespace steppe

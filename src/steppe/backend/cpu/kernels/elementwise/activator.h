#pragma once

#include "steppe/backend/calls/activation.h"
#include "steppe/backend/cpu/kernels/elementwise/formula_blocks.h"

namespace steppe::detail::cpu::STEPPE_SIMD {

// An Activation made ready to run in place, on any thread.
class Activator {
 public:
  // Inside a watched product it runs unflushed, and leaves the product's flags as they were.
  Activator(const Activation& activation, DType dtype, bool watched);

  void apply(void* values, int64_t count) const { apply(values, 1, count, count); }
  // The rows are contiguous, and `stride` elements apart.
  void apply(void* values, int64_t rows, int64_t columns, int64_t stride) const;
  void apply_on_threads(void* values, int64_t count) const;

 private:
  static constexpr int64_t kSpreadBytes = 1024;

  void apply_to_rows(std::byte* values, int64_t rows, int64_t columns, int64_t stride) const;

  BlockKernel run_;
  bool watched_;
  int64_t element_bytes_;
  int64_t most_at_once_ = INT64_MAX;
  alignas(64) std::byte constants_[kMaxArity - 1][kSpreadBytes];
};

}  // namespace steppe::detail::cpu::STEPPE_SIMD

#pragma once

#include <memory>
#include <optional>

#include "steppe/backend/calls/fused_product.h"
#include "steppe/backend/cpu/kernels/elementwise/formula_blocks.h"
#include "steppe/backend/cpu/kernels/gemm/matrix.h"
#include "steppe/backend/cpu/kernels/gemm/tile_epilogue.h"

namespace steppe::detail::cpu::STEPPE_SIMD {

using FusedCall = CallOf<kernel::FusedProduct>;

// What follows a fused product, made ready to run on any thread. It works in place, on finished
// parts of the result itself, whose addresses tell it their channels and their residuals.
class Epilogue {
 public:
  // It computes in `type`. Inside a watched product it leaves the product's flags as they were.
  Epilogue(const FusedCall& call, DType type, bool watched);

  static bool is_in(const FusedCall& call);
  // Whether its own factors are small enough to make subnormal numbers of ordinary results.
  bool has_tiny_factors() const;

  // The rows are contiguous, and `stride` elements apart.
  void apply(void* first, int64_t rows, int64_t columns, int64_t stride) const;
  void apply(const Matrix& part, int64_t rows, int64_t columns) const;
  void apply_to_all() const;

  // For a kernel that has such rows in registers: what it can apply there, if their layout allows.
  // It must then call activate() for the rest.
  std::optional<TileEpilogue<float>> for_tiles(const void* first, int64_t columns,
                                               int64_t stride) const;
  void activate(void* first, int64_t rows, int64_t columns, int64_t stride) const;

  // For a kernel that has a part of the result in float32 rows of whole vectors, `stride` apart,
  // and is yet to store it. Returns false, and does nothing, unless the channels run along those
  // rows.
  bool apply_to_sums(float* sums, int64_t stride, const Matrix& part, int64_t rows,
                     int64_t columns) const;

 private:
  static constexpr int64_t kBlockBytes = 4096, kSpreadBytes = 1024;
  struct Coefficients;

  template <class T>
  TileEpilogue<T> steps() const;
  template <class T>
  void apply_steps(TileEpilogue<T> steps, T* values, int64_t offset, int64_t count) const;
  template <class T>
  void apply_to_run(int64_t offset, int64_t count) const;
  void activate_run(void* values, int64_t count) const;
  int64_t offset_of(const void* element) const;
  template <class Body>
  void run_unwatched(const Body& body) const;
  template <class Body>
  void for_each_run(void* first, int64_t rows, int64_t columns, int64_t stride,
                    const Body& body) const;

  const FusedCall& call_;
  DType type_;
  bool watched_;
  std::shared_ptr<const Coefficients> coefficients_;
  bool clamps_ = false;
  double low_ = 0, high_ = 0;
  BlockKernel activation_ = nullptr;  // one that is no clamp
  int64_t most_at_once_ = INT64_MAX;
  alignas(64) std::byte constants_[kMaxArity - 1][kSpreadBytes];
};

}  // namespace steppe::detail::cpu::STEPPE_SIMD

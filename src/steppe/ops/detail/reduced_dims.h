#pragma once

#include <cstdint>

#include "steppe/backend/calls/reduce.h"
#include "steppe/core/tensor.h"

namespace steppe::detail {

// Which dimensions a reduction covers. Plain data, so a gradient function may capture it.
struct ReducedDims {
  // An empty list means all of them.
  static ReducedDims of(const char* op, const Tensor& input, IntList dims, bool keepdim);

  bool contains(std::size_t dim) const { return (mask >> dim & 1) != 0; }
  ReducedDims keeping() const { return {mask, true}; }
  Dims list() const;
  // How many elements of an input of these sizes go into each result.
  std::int64_t term_count(IntList sizes) const;
  Dims result_sizes(IntList sizes) const;
  ReduceParams params(Reduction reduction, double divisor = 1) const {
    return {reduction, keepdim, mask, divisor};
  }

  // Runs the kernel, and records nothing.
  Tensor reduce(Reduction reduction, const Tensor& input, DType dtype, double divisor = 1,
                const Tensor& centre = {}) const;
  // A view of a result, or of its gradient, that broadcasts against an input of these sizes.
  Tensor restore(const Tensor& result, IntList sizes) const;
  // The same, expanded to those sizes.
  Tensor spread(const Tensor& result, IntList sizes) const;

  std::uint64_t mask;
  bool keepdim;
};

}  // namespace steppe::detail

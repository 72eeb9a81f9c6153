#pragma once

#include <cstdint>

namespace steppe::detail {

enum class Reduction : std::uint8_t { Sum, NanSum, Product, SquaredDeviation, Norm, Max, Min };

// Kernel::reduce. Outputs: values (optional for Max and Min), positions (optional). Inputs: source,
// centre (optional).
// - All but Max and Min accumulate in compute_type(values.dtype) or wider, whatever the source's
//   dtype. A floating result is divided by `divisor`.
// - NanSum counts NaN as zero. Its values are floating.
// - SquaredDeviation sums (source - centre)^2. The centre is shaped as the values are.
// - Norm, which only the CPU has, is the root of the sum of squares. It takes no divisor, and its
//   values are dense. In float32 it is right whenever the result is in range, though the squares
//   are not.
// - Max and Min keep NaN, and the reduced part is not empty. A position is the int64 row-major
//   index, within the reduced dimensions, of the first NaN or else of the first extreme.
struct ReduceParams {
  Reduction reduction;
  bool keepdim;  // whether the outputs have the reduced dimensions, with size 1
  std::uint64_t dim_mask;
  double divisor;
};

}  // namespace steppe::detail

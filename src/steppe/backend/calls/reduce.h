#pragma once

#include <cstdint>

#include "steppe/backend/kernel.h"

namespace steppe::detail {

enum class Reduction : std::uint8_t { Sum, NanSum, Product, SquaredDeviation, Norm, Max, Min };

struct ReduceParams {
  Reduction reduction;
  bool keepdim;  // whether the outputs have the reduced dimensions, with size 1
  std::uint64_t dim_mask;
  double divisor;
};

namespace kernel {

// - All but Max and Min accumulate in compute_type(values.dtype) or wider, whatever the source's
//   dtype. A floating result is divided by `divisor`.
// - NanSum counts NaN as zero. Its values are floating.
// - SquaredDeviation sums (source - centre)^2. The centre is shaped as the values are.
// - Norm, which only the CPU has, is the root of the sum of squares. It takes no divisor, and its
//   values are dense. In float32 it is right whenever the result is in range, though the squares
//   are not.
// - Max and Min keep NaN, and the reduced part is not empty. A position is the int64 row-major
//   index, within the reduced dimensions, of the first NaN or else of the first extreme.
struct Reduce {
  using Params = ReduceParams;
  template <class T>
  struct Outputs {
    T values;     // optional for Max and Min
    T positions;  // optional
  };
  template <class T>
  struct Inputs {
    T source, centre;  // centre is for SquaredDeviation only
  };
  static constexpr KernelTraits kTraits{.devices = kCpuAndCuda,
                                        .overwrites = kAllOutputs,
                                        .throws = Throws::Never,
                                        .on_host = OnHost::Numbers,
                                        .flushes_subnormals = false};
};

}  // namespace kernel
}  // namespace steppe::detail

#pragma once

#include "steppe/backend/kernel.h"
#include "steppe/core/matmul_precision.h"

namespace steppe::detail {

struct MatmulParams {
  bool transpose_a = false;  // a is given as (..., K, M), which saves the op from making a view
  bool transpose_b = false;
  MatmulPrecision precision = MatmulPrecision::Highest;
  double alpha = 1;
  double beta = 1;
};

namespace kernel {

// result = alpha * a @ b + beta * addend. The batch dimensions of a and b, and the whole addend,
// broadcast to the result. All share one dtype, not bool. K may be 0.
struct Matmul {
  using Params = MatmulParams;
  template <class T>
  struct Outputs {
    T result;  // (..., M, N)
  };
  template <class T>
  struct Inputs {
    T a, b;    // (..., M, K) and (..., K, N)
    T addend;  // optional
  };
  static constexpr KernelTraits kTraits{.devices = kCpuAndCuda,
                                        .overwrites = kAllOutputs,
                                        .throws = Throws::Never,
                                        .on_host = OnHost::Numbers,
                                        .flushes_subnormals = false};
};

}  // namespace kernel
}  // namespace steppe::detail

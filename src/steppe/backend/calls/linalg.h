#pragma once

#include <cstdint>

#include "steppe/backend/kernel.h"

namespace steppe::detail {

// Matrices are float32 or float64, in batches of one dimension. Outputs are dense, and their
// matrices are column-major.

enum class Factorization : std::uint8_t {
  Cholesky,  // a = l @ l.T, from the lower triangle of a. The rest of the result is zero.
  Lu,        // a[order] = l @ u, in one matrix that leaves out the unit diagonal of l
};

struct FactorizeParams {
  Factorization kind;
  // If not null, a failure throws LinAlgError in the name of this op. It is a string literal.
  const char* checked_by;
};

struct TriangleParams {
  bool upper;
  bool unit_diagonal;
};

namespace kernel {

struct Factorize {
  using Params = FactorizeParams;
  template <class T>
  struct Outputs {
    T factors;      // (count, n, n)
    T info;         // (count) int32: 0, or the number from 1 of the first pivot that failed
    T order, sign;  // for Lu only: (count, n) int64, and (count)
  };
  template <class T>
  struct Inputs {
    T a;  // (count, n, n)
  };
  static constexpr KernelTraits kTraits{.devices = kCpuOnly,
                                        .overwrites = kAllOutputs,
                                        .throws = Throws::IfChecked,
                                        .on_host = OnHost::Numbers,
                                        .flushes_subnormals = false};
  static bool is_checked(const Params& params) { return params.checked_by != nullptr; }
};

// Solves a @ x = b. Only the named triangle of a bears on the result.
struct SolveTriangular {
  using Params = TriangleParams;
  template <class T>
  struct Outputs {
    T x;  // which is b itself
  };
  template <class T>
  struct Inputs {
    T a, b;  // (count, n, n) and (count, n, k)
  };
  static constexpr KernelTraits kTraits{.devices = kCpuOnly,
                                        .overwrites = 0,
                                        .throws = Throws::Never,
                                        .on_host = OnHost::Numbers,
                                        .flushes_subnormals = false};
};

}  // namespace kernel
}  // namespace steppe::detail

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

// The op that an error names. It is a string literal.
struct NamedParams {
  const char* op;
};

struct ReflectParams {
  bool left;
  bool transposed;
};

enum class Symmetry : std::uint8_t { FromLower, FromUpper, None };

struct EigenParams {
  const char* op;
  Symmetry symmetry;
};

// LAPACK's routines: QR, QR with pivoting, and two kinds of SVD.
enum class LeastSquaresDriver : std::uint8_t { Gels, Gelsy, Gelsd, Gelss };

struct LeastSquaresParams {
  LeastSquaresDriver driver;
  double rcond;
};

constexpr KernelTraits matrix_kernel_traits(Throws throws) {
  return {.devices = kCpuOnly,
          .overwrites = kAllOutputs,
          .throws = throws,
          .on_host = OnHost::Numbers,
          .flushes_subnormals = false};
}

namespace kernel {

struct Factorize {
  using Params = FactorizeParams;
  template <class T>
  struct Outputs {
    T factors;      // (count, m, n)
    T info;         // (count) int32: 0, or the number from 1 of the first pivot that failed
    T order, sign;  // for Lu only: (count, m) int64, and (count)
    T pivots;       // optional, for Lu: (count, min(m, n)) int32, the row exchanges from 1
  };
  template <class T>
  struct Inputs {
    T a;  // (count, m, n), and square for Cholesky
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

// The order that row exchanges leave m rows in.
struct PivotOrder {
  using Params = NamedParams;
  template <class T>
  struct Outputs {
    T order;  // (count, m) int64
  };
  template <class T>
  struct Inputs {
    T pivots;  // (count, k) int32, from 1
  };
  static constexpr KernelTraits kTraits = matrix_kernel_traits(Throws::OnBadValues);
};

// The exponential of each matrix.
struct MatrixExp {
  using Params = NoParams;
  template <class T>
  struct Outputs {
    T result;  // row-major
  };
  template <class T>
  struct Inputs {
    T a;  // (count, n, n)
  };
  static constexpr KernelTraits kTraits = matrix_kernel_traits(Throws::Never);
};

// The rest call LAPACK. Their outputs may have any batch dimensions, and k is min(m, n).

// R, with the reflectors whose product is Q below its diagonal.
struct Householder {
  using Params = NoParams;
  template <class T>
  struct Outputs {
    T factors, tau;  // (m, n) and (k)
  };
  template <class T>
  struct Inputs {
    T a;  // (count, m, n)
  };
  static constexpr KernelTraits kTraits = matrix_kernel_traits(Throws::Never);
};

// Multiplies by a product of reflectors. With no `other`, gives the product's first columns.
struct Reflect {
  using Params = ReflectParams;
  template <class T>
  struct Outputs {
    T result;
  };
  template <class T>
  struct Inputs {
    T reflectors, tau, other;  // (count, m, k), (count, k, 1), and (count, rows, columns)
  };
  static constexpr KernelTraits kTraits = matrix_kernel_traits(Throws::Never);
};

// a = u @ diag(s) @ vh
struct SingularValues {
  using Params = NamedParams;
  template <class T>
  struct Outputs {
    T s;      // (k)
    T u, vh;  // optional: (m, k) and (k, n), or both square
  };
  template <class T>
  struct Inputs {
    T a;  // (count, m, n)
  };
  static constexpr KernelTraits kTraits = matrix_kernel_traits(Throws::OnBadValues);
};

// With no symmetry, each element of the outputs is a real and an imaginary part, side by side.
struct Eigenvalues {
  using Params = EigenParams;
  template <class T>
  struct Outputs {
    T values, vectors;  // (n), and optionally (n, n)
  };
  template <class T>
  struct Inputs {
    T a;  // (count, n, n)
  };
  static constexpr KernelTraits kTraits = matrix_kernel_traits(Throws::OnBadValues);
};

// The shortest x that brings a @ x nearest to b.
struct LeastSquares {
  using Params = LeastSquaresParams;
  template <class T>
  struct Outputs {
    T x;        // (n, columns)
    T rank, s;  // for the drivers that find them: int64, and (k)
  };
  template <class T>
  struct Inputs {
    T a, b;  // (count, m, n) and (count, m, columns)
  };
  static constexpr KernelTraits kTraits = matrix_kernel_traits(Throws::OnBadValues);
};

// Bunch and Kaufman's factors, from the lower triangle. If there is an op, a zero pivot throws.
struct LdlFactor {
  using Params = NamedParams;
  template <class T>
  struct Outputs {
    T factors, pivots, info;  // (n, n), (n) int32, and int32
  };
  template <class T>
  struct Inputs {
    T a;  // (count, n, n)
  };
  static constexpr KernelTraits kTraits = matrix_kernel_traits(Throws::IfChecked);
  static bool is_checked(const Params& params) { return params.op != nullptr; }
};

// Solves a @ x = b, given the outputs of LdlFactor.
struct LdlSolve {
  using Params = NoParams;
  template <class T>
  struct Outputs {
    T x;
  };
  template <class T>
  struct Inputs {
    T factors, pivots, b;  // (count, n, n), (count, n, 1) int32, and (count, n, columns)
  };
  static constexpr KernelTraits kTraits = matrix_kernel_traits(Throws::OnBadValues);
};

}  // namespace kernel
}  // namespace steppe::detail

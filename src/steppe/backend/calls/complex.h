#pragma once

#include <cstdint>

#include "steppe/backend/kernel.h"

namespace steppe::detail {

// clang-format off
// The formulas of formulas.def that are defined for complex numbers, with their arities.
#define STEPPE_EXTENDED_FORMULAS(X)                                                                \
  X(neg, 1) X(abs, 1) X(square, 1) X(reciprocal, 1) X(sqrt, 1)                                     \
  X(rsqrt, 1) X(exp, 1) X(exp2, 1) X(expm1, 1) X(log, 1)                                           \
  X(log2, 1) X(log10, 1) X(log1p, 1) X(sigmoid, 1) X(sin, 1)                                       \
  X(cos, 1) X(tan, 1) X(sinh, 1) X(cosh, 1) X(tanh, 1)                                             \
  X(asin, 1) X(acos, 1) X(atan, 1) X(asinh, 1) X(acosh, 1)                                         \
  X(atanh, 1) X(add, 2) X(sub, 2) X(mul, 2) X(div, 2)                                              \
  X(pow, 2) X(eq, 2) X(ne, 2) X(add_scaled, 3) X(where, 3)                                         \
  X(add_quotient, 3) X(lerp, 3) X(tanh_backward, 2) X(tan_backward, 2) X(atan_backward, 2)         \
  X(sigmoid_backward, 2)

// `pair` and `polar` make a complex number from two real ones.
#define STEPPE_COMPLEX_FORMULAS(X) \
  STEPPE_EXTENDED_FORMULAS(X) X(conj, 1) X(angle, 1) X(sgn, 1) X(pair, 2) X(polar, 2)
// clang-format on

enum class ComplexFormula : std::uint8_t {
#define STEPPE_ENUMERATOR(name, arity) name,
  STEPPE_COMPLEX_FORMULAS(STEPPE_ENUMERATOR)
#undef STEPPE_ENUMERATOR
};

struct ComplexParams {
  ComplexFormula formula;
  DType dtype;  // the complex dtype to compute in
};

namespace kernel {

// The only kernel that takes complex operands. The arguments broadcast to the result. A real
// argument has a zero imaginary part, and a result that is not complex takes the real part.
struct ComplexElementwise {
  using Params = ComplexParams;
  template <class T>
  struct Outputs {
    T result;
  };
  template <class T>
  struct Inputs {
    List<T> arguments;
  };
  static constexpr KernelTraits kTraits{.devices = kCpuOnly,
                                        .overwrites = kAllOutputs,
                                        .throws = Throws::Never,
                                        .on_host = OnHost::ScalarInputs,
                                        .flushes_subnormals = false};
};

}  // namespace kernel
}  // namespace steppe::detail

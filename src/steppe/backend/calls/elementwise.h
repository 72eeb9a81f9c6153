#pragma once

#include <cstdint>

#include "steppe/backend/kernel.h"
#include "steppe/backend/math/formula_list.h"
#include "steppe/core/dtype.h"

namespace steppe::detail {

struct ElementwiseParams {
  Formula formula;
  DType dtype;  // the inputs' promoted dtype, which lies in the formula's domain
};

struct ArangeParams {
  bool integral;
  std::int64_t integer_start, integer_step;
  double start, step;
};

namespace kernel {

// The source broadcasts to the target. Converts as a C cast does, except that anything non-zero is
// true and that narrow floats round to nearest even. Equal dtypes keep every bit.
struct Copy {
  using Params = NoParams;
  template <class T>
  struct Outputs {
    T target;
  };
  template <class T>
  struct Inputs {
    T source;
  };
  static constexpr KernelTraits kTraits{.devices = kCpuAndCuda,
                                        .overwrites = kAllOutputs,
                                        .throws = Throws::Never,
                                        .on_host = OnHost::Any,
                                        .flushes_subnormals = false};
};

// The formula's arguments broadcast to the result. Operands have any dtypes: inputs are converted
// to compute_type(dtype), and the result from it. The CPU throws if an argument of Formula::bce is
// no probability; a GPU gives NaN there.
struct Elementwise {
  using Params = ElementwiseParams;
  template <class T>
  struct Outputs {
    T result;
  };
  template <class T>
  struct Inputs {
    List<T> arguments;
  };
  static constexpr KernelTraits kTraits{.devices = kCpuAndCuda,
                                        .overwrites = kAllOutputs,
                                        .throws = Throws::IfChecked,
                                        .on_host = OnHost::ScalarInputs,
                                        .flushes_subnormals = false};
  static bool is_checked(const Params& params) { return params.formula == Formula::bce; }
};

// Element i is start + i * step, computed in float64 or, if `integral`, in int64.
struct Arange {
  using Params = ArangeParams;
  template <class T>
  struct Outputs {
    T result;  // 1-d, of any dtype
  };
  template <class T>
  using Inputs = NoOperands<T>;
  static constexpr KernelTraits kTraits{.devices = kCpuAndCuda,
                                        .overwrites = kAllOutputs,
                                        .throws = Throws::Never,
                                        .on_host = OnHost::Numbers,
                                        .flushes_subnormals = false};
};

}  // namespace kernel
}  // namespace steppe::detail

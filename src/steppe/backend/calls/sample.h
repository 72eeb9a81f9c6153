#pragma once

#include <cstdint>

#include "steppe/backend/kernel.h"
#include "steppe/core/error.h"

namespace steppe::detail {

// What Kernel::sample does. "State" is the generator's, as for Kernel::random, and a draw depends
// on it, on its parameters and on its row-major position alone. Outputs are contiguous. Unless said
// otherwise, a parameter has one element or is contiguous with the result's shape, and operands
// have any dtypes. A parameter outside its range throws.
enum class Sampler : std::uint8_t {
  // Inputs: state, probability. `value` where a uniform draw is below the probability, else 0. The
  // draw is Kernel::random's: in float64 if `wide`, else in float32.
  Bernoulli,
  // Inputs: state, rate.
  Poisson,
  // Inputs: state, count, probability.
  Binomial,
  // Inputs: state, concentration. At least `value`, and NaN for a concentration below 0 or NaN.
  Gamma,
  // The logarithm of the same draw, which does not underflow.
  LogGamma,
  // Inputs: none for the state, concentration, draw. The derivative of a draw of the samplers above
  // by its concentration, at a fixed quantile.
  GammaSlope,
  LogGammaSlope,
  // Outputs: int64 (..., draws). Inputs: state, contiguous weights (..., categories).
  Categories,
  DistinctCategories,
};

struct SampleParams {
  Sampler sampler;
  bool wide = false;
  double value = 0;
};

struct RequireParams {
  ErrorKind error;
  char message[239];
};

namespace kernel {

struct Sample {
  using Params = SampleParams;
  template <class T>
  struct Outputs {
    T result;
  };
  template <class T>
  struct Inputs {
    T state, first, second;  // the last two are what the Sampler lists, or absent
  };
  static constexpr KernelTraits kTraits{.devices = kCpuOnly,
                                        .overwrites = kAllOutputs,
                                        .throws = Throws::OnBadValues,
                                        .on_host = OnHost::Numbers,
                                        .flushes_subnormals = false};
};

// Throws the error unless every condition is true.
struct Require {
  using Params = RequireParams;
  template <class T>
  using Outputs = NoOperands<T>;
  template <class T>
  struct Inputs {
    T conditions;  // contiguous bools
  };
  static constexpr KernelTraits kTraits{.devices = kCpuOnly,
                                        .overwrites = kAllOutputs,
                                        .throws = Throws::OnBadValues,
                                        .on_host = OnHost::Numbers,
                                        .flushes_subnormals = false};
};

}  // namespace kernel
}  // namespace steppe::detail

#pragma once

#include <cstdint>

#include "steppe/backend/kernel.h"

namespace steppe::detail {

// Both kernels take one input, the generator's state: two int64 on the host, a seed and the number
// of this draw. An element's value depends on those and on its row-major position alone, so it is
// the same for any thread count and SIMD width.

enum class Distribution : std::uint8_t {
  Uniform,  // floating, in [first, second)
  Normal,   // floating, mean `first` and standard deviation `second`
  Integer,  // any dtype, in [low, high)
};

struct RandomParams {
  Distribution distribution;
  double first, second;
  std::int64_t low, high;
};

namespace kernel {

struct Random {
  using Params = RandomParams;
  template <class T>
  struct Outputs {
    T result;  // contiguous
  };
  template <class T>
  struct Inputs {
    T state;
  };
  static constexpr KernelTraits kTraits{.devices = kCpuAndCuda,
                                        .overwrites = kAllOutputs,
                                        .throws = Throws::Never,
                                        .on_host = OnHost::Numbers,
                                        .flushes_subnormals = false};
};

struct Permutation {
  using Params = NoParams;
  template <class T>
  struct Outputs {
    T result;  // contiguous 1-d int64: 0 to n - 1 in random order
  };
  template <class T>
  struct Inputs {
    T state;
  };
  static constexpr KernelTraits kTraits{.devices = kCpuAndCuda,
                                        .overwrites = kAllOutputs,
                                        .throws = Throws::Never,
                                        .on_host = OnHost::Numbers,
                                        .flushes_subnormals = false};
};

}  // namespace kernel
}  // namespace steppe::detail

#pragma once

#include <cstdint>

#include "steppe/backend/kernel.h"

namespace steppe::detail {

enum class PoolMethod : std::uint8_t { Max, Average, Lp };

// input and output are (N, C, spatial...), with 1 to 3 spatial dimensions and one floating dtype.
// The output's size is the operand's. Padding never wins a maximum, and windows may hang past it.
// Every window holds an element of the input. Only Max has a dilation other than 1.
//
// Lp is for the CPU, in float32 or float64. It gives (scale * Average(x^power))^(1 / power), and an
// output of zero passes no gradient.
//
// winners is shaped as the output. The winner is a window's last NaN, or else its first maximum.
// As int64 it is the row-major position in the input's spatial dimensions, as PyTorch returns it.
// As uint8 it is the row-major position in the kernel: for windows of up to 256 taps, not adaptive.
struct PoolParams {
  PoolMethod method;
  bool adaptive;  // window i spans [floor(i * in / out), ceil((i + 1) * in / out)); arrays unused
  bool count_include_pad;
  int spatial_dims;  // how many entries of each array are used
  std::int64_t kernel[3];
  std::int64_t stride[3];
  std::int64_t pad_before[3];
  std::int64_t pad_after[3];
  std::int64_t dilation[3];
  std::int64_t divisor_override;  // 0: none
  double power;                   // above 1
  double scale;
  bool absolute;  // whether it is a power of |x|
};

namespace kernel {

struct PoolForward {
  using Params = PoolParams;
  template <class T>
  struct Outputs {
    T output;
    T winners;  // optional, for Max only
  };
  template <class T>
  struct Inputs {
    T input;
  };
  static constexpr KernelTraits kTraits{.devices = kCpuAndCuda,
                                        .overwrites = kAllOutputs,
                                        .throws = Throws::Never,
                                        .on_host = OnHost::Numbers,
                                        .flushes_subnormals = false};
};

struct PoolBackward {
  using Params = PoolParams;
  template <class T>
  struct Outputs {
    T input_grad;
  };
  template <class T>
  struct Inputs {
    T grad;
    T winners;        // for Max only
    T input, output;  // for Lp only
  };
  static constexpr KernelTraits kTraits{.devices = kCpuAndCuda,
                                        .overwrites = kAllOutputs,
                                        .throws = Throws::Never,
                                        .on_host = OnHost::Numbers,
                                        .flushes_subnormals = false};
};

}  // namespace kernel
}  // namespace steppe::detail

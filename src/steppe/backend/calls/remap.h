#pragma once

#include <cstdint>

#include "steppe/backend/kernel.h"

namespace steppe::detail {

// Where each element of a result comes from.
enum class Rule : std::uint8_t {
  Reverse,
  // Padding, with `shift` elements ahead of the source's.
  Reflect,
  Replicate,
  Circular,
  // For the rows and then the columns: zeros above or below the diagonal that the columns' `shift`
  // names.
  Lower,
  Upper,
  // Interpolation, along neighbouring dimensions in rising order. backend/taps.h has the positions.
  Nearest,
  NearestExact,
  Linear,
  Cubic,
  // Filters that widen as the size shrinks, and so do not alias.
  Triangle,
  WideCubic,
  Lanczos,
  // The mean of the source under each result, and the same from only its first two elements.
  Box,
  BoxOfTwo,
};

struct RemapParams {
  static constexpr int kMaxAxes = 3;
  struct Axis {
    int dim = 0;
    std::int64_t shift = 0;
    double scale_factor = 0;  // 0: the ratio of the sizes
  };

  Rule rule;
  // The gradient of a padding or an interpolation: each source element is added to those that it
  // would have come from.
  bool transposed = false;
  bool align_corners = false;
  int count = 0;
  Axis axes[kMaxAxes] = {};

  void add(const Axis& axis) { axes[count++] = axis; }
  bool is_filter() const { return rule >= Rule::Triangle; }
  bool adds_up() const { return transposed || rule >= Rule::Linear; }
};

namespace kernel {

// The source has the dtype and the rank of the result, and its sizes outside the listed dimensions.
// A call that adds elements up takes float32 or float64. Other devices compose these from ops.
struct Remap {
  using Params = RemapParams;
  template <class T>
  struct Outputs {
    T result;
  };
  template <class T>
  struct Inputs {
    T source;
  };
  static constexpr KernelTraits kTraits{.devices = kCpuOnly,
                                        .overwrites = kAllOutputs,
                                        .throws = Throws::Never,
                                        .on_host = OnHost::Numbers,
                                        .flushes_subnormals = false};
};

// The same for the rules of interpolation.
struct Resample : Remap {
  static constexpr KernelTraits kTraits{.devices = kCpuOnly,
                                        .overwrites = kAllOutputs,
                                        .throws = Throws::Never,
                                        .on_host = OnHost::Numbers,
                                        .flushes_subnormals = false};
};

// The same along one dimension, for rules that add elements up. It also takes uint8, which it
// weighs in fixed point, rounds and saturates.
struct ResampleAxis : Remap {
  static constexpr KernelTraits kTraits{.devices = kCpuOnly,
                                        .overwrites = kAllOutputs,
                                        .throws = Throws::Never,
                                        .on_host = OnHost::Numbers,
                                        .flushes_subnormals = false};
};

}  // namespace kernel
}  // namespace steppe::detail

#pragma once

#include <cstdint>

#include "steppe/backend/kernel.h"

namespace steppe::detail {

struct GridSampleParams {
  enum class Padding : std::uint8_t { Zeros, Border, Reflection };

  int taps;  // along each axis: 1 for nearest, 2 for linear and 4 for cubic
  Padding padding;
  bool align_corners;
  // Each sample is added to the places that it would have come from.
  bool transposed = false;
  // How often the weights are differentiated by each coordinate of the grid.
  int orders[3] = {};
};

namespace kernel {

// An image is (N, C, spatial...) with 2 or 3 spatial dimensions, and its samples are (N, C,
// points...). The grid is (N, points..., 2 or 3), and its first coordinate runs along the image's
// last dimension. All are float32, or all float64. In float32, a channel spans under 2^31 elements.
struct GridSample {
  using Params = GridSampleParams;
  template <class T>
  struct Outputs {
    T result;  // the samples, or if transposed the image
  };
  template <class T>
  struct Inputs {
    T source, grid;
  };
  static constexpr KernelTraits kTraits{.devices = kCpuOnly,
                                        .overwrites = kAllOutputs,
                                        .throws = Throws::Never,
                                        .on_host = OnHost::Numbers,
                                        .flushes_subnormals = false};
};

}  // namespace kernel
}  // namespace steppe::detail

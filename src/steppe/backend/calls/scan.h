#pragma once

#include <cstdint>

#include "steppe/backend/kernel.h"

namespace steppe::detail {

enum class Scan : std::uint8_t { Sum, Product, Max, Min, Recurrence };

struct ScanParams {
  Scan scan;
  bool reversed;  // from the last element to the first
  int dim;
};

namespace kernel {

// Each element of the result combines the source's with the result's previous one along `dim`.
// - Floats accumulate in float64, and other results in int64. Max and Min keep NaN.
// - A position tells where along `dim` the extreme so far was last met.
// - Recurrence is for floats: result[i] = source[i] + link * previous. The links are one shorter
//   along `dim`, and links[i] joins elements i and i + 1, in either direction.
struct Scan {
  using Params = ScanParams;
  template <class T>
  struct Outputs {
    T result;     // contiguous, of rank 1 or more
    T positions;  // int64, like the result: optional, and for Max and Min only
  };
  template <class T>
  struct Inputs {
    T source;  // of the result's shape, and any dtype
    T links;   // for Recurrence only
  };
  static constexpr KernelTraits kTraits{.devices = kCpuAndCuda,
                                        .overwrites = kAllOutputs,
                                        .throws = Throws::Never,
                                        .on_host = OnHost::Numbers,
                                        .flushes_subnormals = false};
};

}  // namespace kernel
}  // namespace steppe::detail

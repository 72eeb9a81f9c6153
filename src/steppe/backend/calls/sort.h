#pragma once

#include <cstdint>

#include "steppe/backend/kernel.h"

namespace steppe::detail {

// Both kernels work on each line along the last dimension. Operands have rank 1 or more. NaN is
// above every number, and the two zeros are equal.

struct SortParams {
  bool descending;
  std::int64_t first = 0;
};

struct SearchParams {
  bool right;
};

namespace kernel {

// A stable order. The outputs' lines may be shorter than the source's: they get the part of the
// order that starts at `first`.
struct Sort {
  using Params = SortParams;
  template <class T>
  struct Outputs {
    T values;     // optional
    T positions;  // int64
  };
  template <class T>
  struct Inputs {
    T source;
  };
  static constexpr KernelTraits kTraits{.devices = kCpuAndCuda,
                                        .overwrites = kAllOutputs,
                                        .throws = Throws::Never,
                                        .on_host = OnHost::Numbers,
                                        .flushes_subnormals = false};
};

// A position counts the boundaries that are below the value, or if `right`, not above it. A NaN
// value counts them all.
struct SearchSorted {
  using Params = SearchParams;
  template <class T>
  struct Outputs {
    T positions;  // int64 or int32, shaped as the values
  };
  template <class T>
  struct Inputs {
    T boundaries;  // ascending: 1-d, or with one line for each line of the values
    T values;      // of the same dtype
  };
  static constexpr KernelTraits kTraits{.devices = kCpuAndCuda,
                                        .overwrites = kAllOutputs,
                                        .throws = Throws::Never,
                                        .on_host = OnHost::Numbers,
                                        .flushes_subnormals = false};
};

}  // namespace kernel
}  // namespace steppe::detail

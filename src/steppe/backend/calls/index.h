#pragma once

#include "steppe/backend/kernel.h"

namespace steppe::detail {

// How a write that accumulates joins a term to the target. A NaN is kept. All but Sum run only on
// the CPU, in float32, float64 and int64.
enum class Accumulation : std::uint8_t { Sum, Product, Maximum, Minimum };

// The index is int64, and the other operands share one dtype and one rank, at least 1. An index
// outside the dimension raises, as in PyTorch with ErrorKind::Runtime for gather and scatter and
// ErrorKind::Index otherwise. On the CPU it leaves a target as it was, unless that is new. Repeated
// indices accumulate in a fixed order.
struct IndexParams {
  int dim;
  bool wraps_negative;         // whether -1 means the last
  bool accumulates;            // += in place of =, for index_put and scatter
  bool target_is_new = false;  // nobody sees it after an error, so one pass may check and write
  Accumulation accumulation = Accumulation::Sum;
};

namespace kernel {

struct IndexFamily {
  using Params = IndexParams;
  template <class T>
  struct Outputs {
    T target;
  };
  template <class T>
  struct Inputs {
    T source, index;
  };
};

// target[.., i, ..] = source[.., index[i], ..], for a 1-d index.
struct IndexSelect : IndexFamily {
  static constexpr KernelTraits kTraits{.devices = kCpuAndCuda,
                                        .overwrites = kAllOutputs,
                                        .throws = Throws::OnBadValues,
                                        .on_host = OnHost::Numbers,
                                        .flushes_subnormals = false};
};

// target[.., index[i], ..] = source[.., i, ..], for a 1-d index.
struct IndexPut : IndexFamily {
  static constexpr KernelTraits kTraits{.devices = kCpuAndCuda,
                                        .overwrites = 0,
                                        .throws = Throws::OnBadValues,
                                        .on_host = OnHost::Numbers,
                                        .flushes_subnormals = false};
};

// target[i, j, k] = source[i, index[i, j, k], k], for dim 1. The target is shaped as the index.
struct Gather : IndexFamily {
  static constexpr KernelTraits kTraits{.devices = kCpuAndCuda,
                                        .overwrites = kAllOutputs,
                                        .throws = Throws::OnBadValues,
                                        .on_host = OnHost::Numbers,
                                        .flushes_subnormals = false};
};

// target[i, index[i, j, k], k] = source[i, j, k], for dim 1. The source is shaped as the index.
struct Scatter : IndexFamily {
  static constexpr KernelTraits kTraits{.devices = kCpuAndCuda,
                                        .overwrites = 0,
                                        .throws = Throws::OnBadValues,
                                        .on_host = OnHost::Numbers,
                                        .flushes_subnormals = false};
};

}  // namespace kernel
}  // namespace steppe::detail

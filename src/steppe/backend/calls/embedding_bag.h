#pragma once

#include <cstdint>

#include "steppe/backend/kernel.h"

namespace steppe::detail {

struct BagParams {
  enum class Mode : std::uint8_t { Sum, Mean, Max };

  Mode mode;
  // The source has a row for each bag, which is added to the rows that the bag names. Not for Max.
  bool transposed;
  std::int64_t padding;  // an index that is left out, or -1
};

namespace kernel {

// Bag i holds the rows of the source that the indices from offsets[i] to the next offset, or to the
// end, name. An empty bag gives zeros. The result and the factors have the source's compute type.
struct EmbeddingBag {
  using Params = BagParams;
  template <class T>
  struct Outputs {
    T result;
    T winners;  // optional, for Max: the int64 row that each element comes from, or -1
  };
  template <class T>
  struct Inputs {
    T source;
    T indices, offsets;  // int64 vectors
    T factors;           // optional: one for each index
  };
  static constexpr KernelTraits kTraits{.devices = kCpuOnly,
                                        .overwrites = kAllOutputs,
                                        .throws = Throws::OnBadValues,
                                        .on_host = OnHost::Numbers,
                                        .flushes_subnormals = false};
};

}  // namespace kernel
}  // namespace steppe::detail

#pragma once

#include <cstdint>

#include "steppe/backend/kernel.h"
#include "steppe/backend/math/formula_list.h"

namespace steppe::detail {

// A loop over `count` contiguous elements, at least one, which need no alignment.
using BlockFunction = void (*)(void* out, const void* const* in, std::int64_t count);

inline constexpr int kMaxFusedCalls = 40;
inline constexpr int kMaxFusedOperands = 24;
// A call may convert each of its inputs and its result.
inline constexpr int kMaxFusedSlots = 256;
static_assert(kMaxFusedOperands + kMaxFusedCalls * (kMaxArity + 2) <= kMaxFusedSlots);

struct FusedInstruction {
  BlockFunction run;
  std::uint8_t out, in[kMaxArity];
};

struct FusedParams {
  std::int64_t numel;
  double divisor;  // of the sum
  int instructions, scalars, registers;
  int cost;            // of an element, in memory-bound passes
  int widest_element;  // in bytes, among the scalars' slots and the registers
  bool is_flat;        // whether the results and the varying inputs share one dense layout
  std::uint8_t summed_slot;
  DType scalar_types[kMaxFusedOperands];  // what each scalar is converted to
};

namespace kernel {

// A chain of elementwise calls, run a block at a time. Only a plan makes these calls. Results and
// varying inputs all have one shape. A result may be exactly one of the inputs, if no instruction
// reads that input after the one that writes the result.
//
// The instructions follow the params. They name slots, each a block of values. The slots are the
// results, then the inputs, and then the registers.
struct Fused {
  using Params = FusedParams;
  template <class T>
  struct Outputs {
    List<T> results;  // those that are kept
    T sum;            // optional: one float32 or float64 element
  };
  template <class T>
  struct Inputs {
    List<T> operands;  // those that vary, then scalars of any dtype
  };
  static constexpr KernelTraits kTraits{.devices = kCpuOnly,
                                        .overwrites = kAllOutputs,
                                        .throws = Throws::Never,
                                        .on_host = OnHost::Numbers,
                                        .flushes_subnormals = false};
};

}  // namespace kernel
}  // namespace steppe::detail

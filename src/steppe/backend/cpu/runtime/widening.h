#pragma once

#include <atomic>

#include "steppe/backend/cpu/runtime/float_mode.h"

// When float32 kernels turn to the arithmetic of simd/vec_gradual.h.
namespace steppe::detail::cpu {

// Whether this CPU is slow on subnormals. Tests set it, to run both ways on any CPU.
[[gnu::visibility("hidden")]] extern std::atomic<bool> subnormals_are_slow;

// The flags are sticky, so this holds from a thread's first subnormal to the end of the kernel.
inline bool should_widen() {
  return subnormals_are_slow.load(std::memory_order_relaxed) && met_subnormals();
}

// Before each kernel.
inline void stop_widening() {
  if (subnormals_are_slow.load(std::memory_order_relaxed)) clear_subnormal_flags();
}

}  // namespace steppe::detail::cpu

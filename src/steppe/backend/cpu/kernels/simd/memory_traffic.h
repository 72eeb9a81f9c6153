#pragma once

#include "steppe/backend/cpu/kernels/simd/simd.h"

// Help for loops that wait for memory. None of it changes a result.
namespace steppe::detail::cpu::STEPPE_SIMD {

inline constexpr int64_t kCacheLine = 64;

// Asks for the cache line `bytes` past `address` to come to L2. It may lie outside any buffer.
HWY_INLINE void prefetch_ahead(const void* address, int64_t bytes) {
  const std::intptr_t line = reinterpret_cast<std::intptr_t>(address) + bytes;
  __builtin_prefetch(reinterpret_cast<void*>(line), 0, 2);  // NOLINT(performance-no-int-to-ptr)
  asm volatile("");  // GCC deletes a loop that only prefetches
}

// Intel's cores keep too few lines of a plain stream in flight. On AMD's, prefetching one is
// slower.
inline bool streams_need_prefetch() {
#if HWY_ARCH_X86
  return __builtin_cpu_is("intel");
#else
  return false;
#endif
}

// Whether a pass that reads and writes this many bytes in all should store with `stream_bytes`.
bool outgrows_the_cache(int64_t bytes);

// Copies around the cache, which spares reading each line before it is overwritten. The caller ends
// with hwy::FlushStream.
void stream_bytes(void* target, const void* source, int64_t bytes);

}  // namespace steppe::detail::cpu::STEPPE_SIMD

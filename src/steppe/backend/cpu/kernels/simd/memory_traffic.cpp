#include "steppe/backend/cpu/kernels/simd/memory_traffic.h"

#include <algorithm>

#include "steppe/backend/cpu/runtime/parallel.h"

namespace steppe::detail::cpu::STEPPE_SIMD {

bool outgrows_the_cache(int64_t bytes) {
  constexpr int64_t kLeastCache = int64_t{32} << 20, kCachePerThread = int64_t{8} << 20;
  // Only on AMD's cores have such stores been measured to gain.
  return HWY_ARCH_X86 && bytes >= kLeastCache && !streams_need_prefetch() &&
         bytes >= kCachePerThread * thread_count();
}

void stream_bytes(void* target, const void* source, int64_t bytes) {
  auto* to = static_cast<std::uint8_t*>(target);
  const auto* from = static_cast<const std::uint8_t*>(source);
  const Tag<std::uint8_t> d;
  int64_t done = std::min(bytes, -reinterpret_cast<std::intptr_t>(to) & (kCacheLine - 1));
  if (done > 0) std::memcpy(to, from, done);
  const int64_t end = done + (bytes - done) / kCacheLine * kCacheLine;
  for (; done < end; done += kLanes<std::uint8_t>)
    hn::Stream(hn::LoadU(d, from + done), d, to + done);
  if (done < bytes) std::memcpy(to + done, from + done, bytes - done);
}

}  // namespace steppe::detail::cpu::STEPPE_SIMD

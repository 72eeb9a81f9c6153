#pragma once

#include "steppe/backend/cpu/kernels/simd/simd.h"

// Sums stay in registers only if the loops over them are unrolled.
#define STEPPE_TILE_LOOP _Pragma("GCC unroll 10") for

namespace steppe::detail::cpu::STEPPE_SIMD {

// Covers [first, end) with calls of body.operator()<size>(start), taking each size for as long as
// it fits.
template <int... kSizes, class Body>
HWY_INLINE void for_tiles(int64_t first, int64_t end, const Body& body) {
  const auto repeat = [&]<int kSize>() __attribute__((always_inline)) {
    for (; first + kSize <= end; first += kSize) body.template operator()<kSize>(first);
  };
  (repeat.template operator()<kSizes>(), ...);
}

// Stops the compiler from loading a value again for each of its uses.
template <class V>
HWY_INLINE void keep_in_register([[maybe_unused]] V& values) {
#if HWY_ARCH_X86
  asm("" : "+v"(values.raw));
#endif
}

// store_first, for a count that is usually whole. AVX2's masked stores are slow.
template <class T>
HWY_INLINE void store_lanes(Native<T> values, T* target, int64_t count) {
  if (kVectorRegisters == 16 && count == kLanes<T>) return hn::StoreU(values, Tag<T>(), target);
  store_first(values, Tag<T>(), target, count);
}

}  // namespace steppe::detail::cpu::STEPPE_SIMD

#pragma once

// This folder is compiled once for each SIMD target, with that target's compiler flags and with
// STEPPE_SIMD as its name. Keep everything here inside that namespace, and make no global that
// needs a constructor: it would run on CPUs that lack the instructions.

#include <hwy/highway.h>

#include <cstdint>
#include <cstring>

#include "steppe/backend/kernel.h"

namespace steppe::detail::cpu::STEPPE_SIMD {

namespace hn = hwy::HWY_NAMESPACE;

using std::int64_t;

#define STEPPE_DECLARE_KERNEL(name, Struct) void name(const CallOf<kernel::Struct>& call);
STEPPE_KERNELS(STEPPE_DECLARE_KERNEL)
#undef STEPPE_DECLARE_KERNEL

template <class T>
using Tag = hn::ScalableTag<T>;
template <class T>
using Native = hn::Vec<Tag<T>>;
template <class T>
inline constexpr int64_t kLanes = static_cast<int64_t>(hn::MaxLanes(Tag<T>()));

inline constexpr int kVectorRegisters = HWY_TARGET == HWY_AVX2 ? 16 : 32;

constexpr int64_t ceil_div(int64_t a, int64_t b) { return (a + b - 1) / b; }
constexpr int64_t round_up(int64_t a, int64_t b) { return ceil_div(a, b) * b; }

// Whether a masked access of a whole vector at `address` is sure not to fault.
template <class D>
HWY_INLINE bool masking_is_safe([[maybe_unused]] D d, [[maybe_unused]] const void* address) {
  if constexpr (HWY_TARGET <= HWY_AVX3 && HWY_ARCH_X86) {
    return true;
  } else if constexpr (HWY_ARCH_X86 && sizeof(hn::TFromD<D>) >= 4) {
    constexpr std::uintptr_t kPage = 4096;
    return reinterpret_cast<std::uintptr_t>(address) % kPage <= kPage - sizeof(hn::Vec<D>);
  } else {
    return false;
  }
}

// The first `count` lanes, 1 to all of them, and zeros. Reads nothing beyond them.
template <class D>
HWY_INLINE hn::Vec<D> load_first(D d, const hn::TFromD<D>* source, int64_t count) {
  if (masking_is_safe(d, source)) return hn::MaskedLoad(hn::FirstN(d, count), d, source);
  hn::TFromD<D> lanes[hn::MaxLanes(D())] = {};
  std::memcpy(lanes, source, count * sizeof(lanes[0]));
  return hn::LoadU(d, lanes);
}

// Writes the first `count` lanes, and nothing beyond them.
template <class D>
HWY_INLINE void store_first(hn::Vec<D> value, D d, hn::TFromD<D>* target, int64_t count) {
  if (masking_is_safe(d, target)) return hn::BlendedStore(value, hn::FirstN(d, count), d, target);
  hn::TFromD<D> lanes[hn::MaxLanes(D())];
  hn::StoreU(value, d, lanes);
  std::memcpy(target, lanes, count * sizeof(lanes[0]));
}

}  // namespace steppe::detail::cpu::STEPPE_SIMD

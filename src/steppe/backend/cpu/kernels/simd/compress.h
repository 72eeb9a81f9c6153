#pragma once

#include <array>

#include "steppe/backend/cpu/kernels/simd/simd.h"

namespace steppe::detail::cpu::STEPPE_SIMD {

// For each set of lanes, where the lanes of the result come from, at four bits each.
inline constexpr auto kLaneOrders = [] {
  std::array<std::uint32_t, 1 << kLanes<int64_t>> orders{};
  for (std::uint32_t chosen = 0; chosen < orders.size(); ++chosen) {
    int shift = 0;
    for (const std::uint32_t side : {chosen, ~chosen}) {
      for (std::uint32_t lane = 0; lane < kLanes<int64_t>; ++lane) {
        if (side >> lane & 1) orders[chosen] |= lane << (4 * shift++);
      }
    }
  }
  return orders;
}();

// The lanes whose bits are set, and then the others. Highway 1.0.3's Compress does the same, but
// with GCC it is several times slower.
HWY_INLINE Native<int64_t> chosen_first(Native<int64_t> lanes, std::uint64_t chosen) {
  const Tag<std::uint64_t> d;
  const auto order = hn::Set(d, kLaneOrders[chosen]) >> hn::ShiftLeft<2>(hn::Iota(d, 0));
  const auto from = hn::And(order, hn::Set(d, kLanes<int64_t> - 1));
  return hn::TableLookupLanes(lanes, hn::IndicesFromVec(Tag<int64_t>(), from));
}

}  // namespace steppe::detail::cpu::STEPPE_SIMD

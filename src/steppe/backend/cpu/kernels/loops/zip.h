#pragma once

#include <utility>

#include "steppe/backend/cpu/kernels/loops/move.h"

namespace steppe::detail::cpu::STEPPE_SIMD {

// Alternates the lanes of a and b, from lane kFirst of each.
template <int kFirst, class V, int... kLane>
HWY_INLINE V zip(V a, V b, std::integer_sequence<int, kLane...> /*lanes*/) {
  return __builtin_shufflevector(a, b, (kFirst + kLane / 2 + kLane % 2 * sizeof...(kLane))...);
}

// Zipping the top half of the rows with the bottom half, log2(N) times over, transposes them.
template <class T, int N>
HWY_INLINE void transpose_registers(typename Pack<T, N>::Lanes* rows) {
  constexpr std::make_integer_sequence<int, N> kLaneList;
  typename Pack<T, N>::Lanes zipped[N];
#pragma GCC unroll 4
  for (int width = 1; width < N; width *= 2) {
#pragma GCC unroll 8
    for (int i = 0; i < N / 2; ++i) {
      zipped[2 * i] = zip<0>(rows[i], rows[i + N / 2], kLaneList);
      zipped[2 * i + 1] = zip<N / 2>(rows[i], rows[i + N / 2], kLaneList);
    }
#pragma GCC unroll 16
    for (int i = 0; i < N; ++i) rows[i] = zipped[i];
  }
}

}  // namespace steppe::detail::cpu::STEPPE_SIMD

#pragma once

#include "steppe/backend/cpu/kernels/simd/simd.h"

// Orders int64 items that are all different. `spare` is working memory for `count` of them.
namespace steppe::detail::cpu::STEPPE_SIMD {

// Puts the items of ranks `first` up to `last` in their places, with the lesser ones before them
// and the greater ones after. The time is O(count + k log k) for k places.
void quicksort(int64_t* items, int64_t* spare, int64_t count, int64_t first, int64_t last);

// Moves the items that are below `pivot` to the front, and returns how many they are.
int64_t partition(int64_t* items, int64_t* spare, int64_t count, int64_t pivot);

}  // namespace steppe::detail::cpu::STEPPE_SIMD

#pragma once

#include <cstdint>

#include "steppe/core/function_ref.h"

namespace steppe::detail::cpu {

int thread_count();
void set_thread_count(int count);

// Elements of a memory-bound pass that pay for waking one more thread.
inline constexpr std::int64_t kElementsPerThread = 32768;

using RangeBody = FunctionRef<void(std::int64_t, std::int64_t)>;
void run_on_threads(std::int64_t count, std::int64_t grain, RangeBody body);

// Calls body(begin, end) on ranges that cover [0, count), at most one a thread and none much
// shorter than `grain`. Workers take the caller's floating-point mode, and their exception reaches
// the caller. A nested call runs on its own thread. Results must not depend on where the ranges
// end.
template <class Body>
void parallel_for(std::int64_t count, std::int64_t grain, const Body& body) {
  if (count / 2 >= grain && count > 1) {
    run_on_threads(count, grain, body);
  } else if (count > 0) {
    body(std::int64_t{0}, count);
  }
}

// The grain for items that each cost as much as `elements` elements of a memory-bound pass.
constexpr std::int64_t grain_for(std::int64_t elements) {
  return elements > 0 ? (kElementsPerThread + elements - 1) / elements : kElementsPerThread;
}

}  // namespace steppe::detail::cpu

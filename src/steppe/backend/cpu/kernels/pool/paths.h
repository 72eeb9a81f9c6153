#pragma once

#include "steppe/backend/cpu/kernels/pool/geometry.h"

// The ways to run a pooling call. None takes an empty input.
namespace steppe::detail::cpu::STEPPE_SIMD::pooling {

// These choose among the rest.
void run_forward(const Problem& problem);
void run_average_backward(const Problem& problem);

// Powers and roots around an average.
void lp_forward(const Problem& problem, const PoolParams& params);
void lp_backward(const Problem& problem, const PoolParams& params);

// One window that holds the whole input.
void global_forward(const Problem& problem);
void global_average_backward(const Problem& problem);

// Windows that are wide enough to fill vectors by themselves.
bool suits_wide_path(const Problem& problem);
void wide_forward(const Problem& problem);
void wide_average_backward(const Problem& problem);

// Windows that overlap much.
bool suits_doubling(const Problem& problem, bool backward);
void pool_by_doubling(const Problem& problem, bool backward);

// Dense rows of float32 or float64, without winners. These do nothing and return false if the path
// does not suit.
bool try_separable_forward(const Problem& problem);
bool try_separable_average_backward(const Problem& problem);

// Any windows.
void tiled_forward(const Problem& problem);
void tiled_average_backward(const Problem& problem);
void scatter_to_winners(const Problem& problem);

}  // namespace steppe::detail::cpu::STEPPE_SIMD::pooling

#pragma once

#include "steppe/core/function_ref.h"

// All that parallel_for needs of a thread pool.
namespace steppe::detail::cpu {

// Calls work(member, members) on up to `threads` threads, this one included, and waits for all.
// `work` throws nothing.
void run_team(int threads, FunctionRef<void(int, int)> work);

bool is_in_team();

}  // namespace steppe::detail::cpu

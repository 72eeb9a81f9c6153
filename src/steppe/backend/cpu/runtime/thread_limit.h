#pragma once

#include <optional>
#include <string>

namespace steppe::detail::cpu {

// OpenMP ends the process when it cannot start a thread, so absurd counts are refused.
inline constexpr int kMaxThreads = 1024;

// The whole CPUs that this process's cgroups allow, rounded up. `root` is prefixed to every path.
std::optional<int> cgroup_cpu_quota(const std::string& root = "");

// OMP_NUM_THREADS if it is set, else the least of the affinity mask and the cgroup quota.
int default_thread_count();

}  // namespace steppe::detail::cpu

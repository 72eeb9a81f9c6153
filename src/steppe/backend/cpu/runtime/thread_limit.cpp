#include "steppe/backend/cpu/runtime/thread_limit.h"

#include <omp.h>

#include <algorithm>
#include <cstdint>
#include <cstdlib>
#include <fstream>

namespace steppe::detail::cpu {
namespace {

// Version 2 has "QUOTA PERIOD" in one file, and version 1 a file for each. "max" and -1 mean none.
std::optional<int> quota_in(const std::string& folder) {
  std::int64_t quota = 0;
  std::int64_t period = 0;
  if (!(std::ifstream(folder + "/cpu.max") >> quota >> period)) {
    std::ifstream(folder + "/cpu.cfs_quota_us") >> quota;
    std::ifstream(folder + "/cpu.cfs_period_us") >> period;
  }
  if (quota <= 0 || period <= 0) return std::nullopt;
  return static_cast<int>((quota + period - 1) / period);
}

}  // namespace

std::optional<int> cgroup_cpu_quota(const std::string& root) {
  std::optional<int> least;
  std::ifstream memberships(root + "/proc/self/cgroup");
  // Each line is "ID:CONTROLLERS:PATH", with no controllers in version 2.
  for (std::string line; std::getline(memberships, line);) {
    const std::size_t first = line.find(':');
    const std::size_t second = line.find(':', first + 1);
    if (second == std::string::npos) continue;
    const std::string controllers = "," + line.substr(first + 1, second - first - 1) + ",";
    const bool unified = controllers == ",,";
    if (!unified && controllers.find(",cpu,") == std::string::npos) continue;
    const std::string mount = root + (unified ? "/sys/fs/cgroup" : "/sys/fs/cgroup/cpu");
    // An ancestor's quota binds too.
    for (std::string path = line.substr(second + 1);; path.resize(path.rfind('/'))) {
      if (const auto quota = quota_in(mount + path))
        least = std::min(*quota, least.value_or(*quota));
      if (path.find('/') == std::string::npos) break;
    }
  }
  return least;
}

int default_thread_count() {
  if (const char* text = std::getenv("OMP_NUM_THREADS")) {
    const long asked = std::strtol(text, nullptr, 10);
    if (asked > 0) return static_cast<int>(std::min<long>(asked, kMaxThreads));
  }
  const int allowed = std::min(omp_get_num_procs(), kMaxThreads);
  return std::min(allowed, cgroup_cpu_quota().value_or(allowed));
}

}  // namespace steppe::detail::cpu

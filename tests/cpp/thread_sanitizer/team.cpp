// Stands in for OpenMP, whose synchronisation ThreadSanitizer cannot see.
#include "steppe/backend/cpu/runtime/team.h"

#include <thread>
#include <vector>

namespace steppe::detail::cpu {
namespace {

thread_local bool in_team = false;

}  // namespace

void run_team(int threads, FunctionRef<void(int, int)> work) {
  const auto take_part = [&](int member) {
    in_team = true;
    work(member, threads);
    in_team = false;
  };
  std::vector<std::jthread> others;
  for (int member = 1; member < threads; ++member) others.emplace_back(take_part, member);
  take_part(0);
}

bool is_in_team() { return in_team; }

}  // namespace steppe::detail::cpu

#include "steppe/backend/cpu/runtime/team.h"

#include <omp.h>
#include <pthread.h>

#include <algorithm>

namespace steppe::detail::cpu {
namespace {

// A child has none of its parent's workers, and OpenMP would wait for them for ever. Retiring them
// before the fork lets both sides start new ones.
[[maybe_unused]] const int team_fork_handler =
    pthread_atfork([] { omp_pause_resource_all(omp_pause_soft); }, nullptr, nullptr);

}  // namespace

void run_team(int threads, FunctionRef<void(int, int)> work) {
  // Threads beyond the cores would only wait for each other, and OpenMP would stop spinning.
  static const int cores = omp_get_num_procs();
#pragma omp parallel num_threads(std::min(threads, cores))
  work(omp_get_thread_num(), omp_get_num_threads());
}

bool is_in_team() { return omp_get_level() > 0; }

}  // namespace steppe::detail::cpu

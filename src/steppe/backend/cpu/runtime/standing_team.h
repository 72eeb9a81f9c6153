#pragma once

#include <atomic>

#include "steppe/core/function_ref.h"

namespace steppe::detail::cpu {

// A team that stays together for a run of kernels. Starting and ending an OpenMP region takes
// system calls, and handing a job to threads that already wait for one takes a cache line.
class StandingTeam {
 public:
  using Job = FunctionRef<void(int, int)>;

  // Calls `work` on this thread while up to `threads` - 1 others wait for its jobs.
  static void hold(int threads, FunctionRef<void()> work);
  // The team that this thread holds, unless that is in the middle of a job.
  static StandingTeam* idle();

  // As run_team.
  void run(Job job);

 private:
  void serve(int member);

  alignas(64) std::atomic<int> round_ = 0;
  const Job* job_ = nullptr;  // null to end
  int members_ = 1;
  alignas(64) std::atomic<int> pending_ = 0;
};

// Makes the many parallel_for calls in `work` cheaper, unless threads would now be a loss.
void keep_threads_together(FunctionRef<void()> work);

}  // namespace steppe::detail::cpu

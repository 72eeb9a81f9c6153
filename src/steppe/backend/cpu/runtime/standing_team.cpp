#include "steppe/backend/cpu/runtime/standing_team.h"

#include <exception>

#include "steppe/backend/cpu/runtime/team.h"

namespace steppe::detail::cpu {
namespace {

thread_local StandingTeam* idle_team = nullptr;

// Spins for about a millisecond, since waking a thread takes longer than most kernels.
int await_change(const std::atomic<int>& value, int seen) {
  constexpr int kSpins = 1 << 16;
  for (int spins = 0; value.load(std::memory_order_acquire) == seen; ++spins) {
    if (spins >= kSpins) value.wait(seen);
#if defined(__x86_64__)
    __builtin_ia32_pause();
#else
    asm volatile("isb");
#endif
  }
  return value.load(std::memory_order_acquire);
}

}  // namespace

StandingTeam* StandingTeam::idle() { return idle_team; }

void StandingTeam::hold(int threads, FunctionRef<void()> work) {
  StandingTeam team;
  std::exception_ptr error;
  run_team(threads, [&](int member, int members) {
    if (member > 0) return team.serve(member);
    team.members_ = members;
    idle_team = &team;
    try {
      work();
    } catch (...) {
      error = std::current_exception();
    }
    idle_team = nullptr;
    team.job_ = nullptr;
    ++team.round_;
    team.round_.notify_all();
  });
  if (error) std::rethrow_exception(error);
}

void StandingTeam::run(Job job) {
  idle_team = nullptr;
  job_ = &job;
  pending_.store(members_ - 1, std::memory_order_relaxed);
  ++round_;
  round_.notify_all();
  job(0, members_);
  for (int left = pending_.load(std::memory_order_acquire); left > 0;) {
    left = await_change(pending_, left);
  }
  idle_team = this;
}

void StandingTeam::serve(int member) {
  for (int round = await_change(round_, 0); job_ != nullptr; round = await_change(round_, round)) {
    (*job_)(member, members_);
    if (--pending_ == 0) pending_.notify_one();
  }
}

}  // namespace steppe::detail::cpu

#include "steppe/backend/cpu/runtime/parallel.h"

#include <strings.h>

#include <algorithm>
#include <atomic>
#include <cstdlib>
#include <exception>

#include "steppe/backend/cpu/runtime/contention.h"
#include "steppe/backend/cpu/runtime/float_mode.h"
#include "steppe/backend/cpu/runtime/standing_team.h"
#include "steppe/backend/cpu/runtime/team.h"
#include "steppe/backend/cpu/runtime/thread_limit.h"
#include "steppe/core/error.h"

namespace steppe::detail::cpu {
namespace {

std::atomic<int> chosen_threads{0};
thread_local Contention contention;

bool user_forbids_spinning() {
  const char* policy = std::getenv("OMP_WAIT_POLICY");
  return policy != nullptr && strcasecmp(policy, "passive") == 0;
}

}  // namespace

int thread_count() {
  if (const int chosen = chosen_threads.load(std::memory_order_relaxed)) return chosen;
  static const int initial = default_thread_count();
  return initial;
}

void set_thread_count(int count) {
  if (count < 1 || count > kMaxThreads) {
    fail("set_num_threads: expected 1 to ", kMaxThreads, " threads, but got ", count);
  }
  chosen_threads.store(count, std::memory_order_relaxed);
}

void keep_threads_together(FunctionRef<void()> work) {
  static const bool may_spin = !user_forbids_spinning();
  const bool pays = may_spin && thread_count() > 1 && !is_in_team() &&
                    contention.allows_threads(Contention::Clock::now());
  pays ? StandingTeam::hold(thread_count(), work) : work();
}

void run_on_threads(std::int64_t count, std::int64_t grain, RangeBody body) {
  const int threads = thread_count();
  StandingTeam* const standing = StandingTeam::idle();
  if (threads == 1 || (standing == nullptr && is_in_team())) return body(0, count);

  using Clock = Contention::Clock;
  const Clock::time_point start = Clock::now();
  if (!contention.allows_threads(start)) return body(0, count);

  std::atomic<Clock::rep> work{0};
  const Flush flush = flush_mode();
  std::atomic<std::uint64_t> flags{0};
  std::exception_ptr error;
  std::atomic_flag failed;
  const std::int64_t parts =
      std::clamp<std::int64_t>(count / std::max<std::int64_t>(grain, 1), 1, threads);
  const auto start_of = [&](std::int64_t part) {
    return part * (count / parts) + std::min(part, count % parts);
  };
  const auto job = [&](int member, int members) {
    const std::int64_t first = (member * parts + members - 1) / members;
    const std::int64_t last = ((member + 1) * parts + members - 1) / members;
    if (first == last) return;
    try {
      const FlushScope mode(flush);
      if (member > 0) clear_subnormal_flags();
      const Clock::time_point own_start = Clock::now();
      for (std::int64_t part = first; part < last; ++part) body(start_of(part), start_of(part + 1));
      work.fetch_add((Clock::now() - own_start).count(), std::memory_order_relaxed);
      if (member > 0 && met_subnormals()) flags |= read_float_status() & kSubnormalFlags;
    } catch (...) {
      if (!failed.test_and_set()) error = std::current_exception();
    }
  };
  // Always the whole team: libgomp ends the threads that a smaller one leaves out.
  standing != nullptr ? standing->run(job) : run_team(threads, job);
  if (error) std::rethrow_exception(error);
  if (flags != 0) write_float_status(read_float_status() | flags);
  contention.note_region(start, Clock::now(), Clock::duration(work.load()));
}

}  // namespace steppe::detail::cpu

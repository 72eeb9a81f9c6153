// Shares the chains out among threads, and keeps the caller informed.

#include "steppe/infer/sampler.h"

#include <algorithm>
#include <atomic>
#include <chrono>
#include <condition_variable>
#include <deque>
#include <exception>
#include <mutex>
#include <new>
#include <utility>

#include "steppe/backend/cpu/runtime/float_mode.h"
#include "steppe/backend/cpu/runtime/parallel.h"
#include "steppe/backend/cpu/runtime/team.h"
#include "steppe/core/error.h"
#include "steppe/infer/chain.h"

namespace steppe::detail {
namespace hmc {
namespace {

using Clock = std::chrono::steady_clock;
constexpr std::chrono::milliseconds kPollInterval{50};
constexpr std::chrono::milliseconds kTurn{2};
constexpr std::int64_t kDeepestTree = 30;

// Unwinds a chain from the middle of a trajectory.
struct Stopped {};

class Scheduler {
 public:
  Scheduler(std::span<const double> initial, const SamplerOptions& options,
            TargetFactory make_target, SamplerPoll poll, Samples& samples)
      : options_(options), poll_(poll), samples_(samples) {
    for (std::int64_t index = 0; index < options.chains; ++index) {
      waiting_.push_back(&runners_.emplace_back(*this, make_target(), initial, index));
    }
  }

  void run() {
    const int threads = cpu::thread_count();
    if (options_.side_by_side && options_.chains > 1 && threads > 1 && !cpu::is_in_team()) {
      const cpu::Flush flush = cpu::flush_mode();
      cpu::run_team(threads, [&](int member, int /*members*/) {
        const cpu::FlushScope mode(flush);
        work(member == 0);
      });
    } else {
      work(true);
    }
    if (error_) std::rethrow_exception(error_);
    for (const Runner& runner : runners_) {
      samples_.step_size.push_back(runner.chain.step_size());
      samples_.finished.push_back(
          std::max<std::int64_t>(runner.chain.iterations() - options_.warmup, 0));
      samples_.gradient_evaluations += runner.evaluations;
      samples_.interrupted |= !runner.chain.is_finished();
    }
  }

 private:
  // Stands between a chain and its target, where it can watch the time however long a trajectory
  // is. The alignment keeps two threads off one cache line.
  struct alignas(128) Runner final : Target {
    Runner(Scheduler& owner, std::unique_ptr<Target> own_target, std::span<const double> initial,
           std::int64_t index)
        : scheduler(owner),
          target(std::move(own_target)),
          chain(*this, initial, owner.options_, index) {}

    double evaluate(const double* position, double* gradient) override {
      if (--until_look <= 0) look_at_clock();
      ++evaluations;
      return target->evaluate(position, gradient);
    }

    // Reading the clock costs as much as a small gradient, so quick targets do it seldom.
    void look_at_clock() {
      const Clock::time_point before = std::exchange(now, Clock::now());
      stride = now - before < std::chrono::microseconds(100) ? std::min(2 * stride, 64) : 1;
      until_look = stride;
      if (is_on_caller) scheduler.poll_if_due(now);
      if (scheduler.stopped_.load(std::memory_order_relaxed)) throw Stopped{};
    }

    void take_turn(bool on_caller) {
      is_on_caller = on_caller;
      now = Clock::now();
      for (const auto end = now + kTurn; now < end && !chain.is_finished();) {
        chain.advance(scheduler.samples_);
        iterations.store(chain.iterations(), std::memory_order_relaxed);
      }
    }

    Scheduler& scheduler;
    std::unique_ptr<Target> target;
    Chain chain;
    std::atomic<std::int64_t> iterations = 0;
    std::int64_t evaluations = 0;
    Clock::time_point now;
    int stride = 1, until_look = 1;
    bool is_on_caller = false;
  };

  void poll_if_due(Clock::time_point now) {
    if (now < next_poll_ || stopped_) return;
    std::int64_t iterations = 0;
    for (const Runner& runner : runners_) iterations += runner.iterations;
    if (!poll_(iterations)) stopped_ = true;
    next_poll_ = Clock::now() + kPollInterval;
  }

  // Calls `action` without the lock, and keeps the first exception for the caller.
  void attempt(std::unique_lock<std::mutex>& lock, FunctionRef<void()> action) {
    std::exception_ptr error;
    lock.unlock();
    try {
      action();
    } catch (const Stopped&) {
      stopped_ = true;
    } catch (...) {
      error = std::current_exception();
      stopped_ = true;
    }
    lock.lock();
    if (!error_) error_ = error;
  }

  // Chains take turns, so that they end together and an interrupted run has draws from each.
  void work(bool is_caller) {
    std::unique_lock lock(mutex_);
    while (!stopped_ && !waiting_.empty()) {
      Runner* const runner = waiting_.front();
      waiting_.pop_front();
      ++running_;
      attempt(lock, [&] { runner->take_turn(is_caller); });
      --running_;
      if (!runner->chain.is_finished()) waiting_.push_back(runner);
    }
    if (!is_caller) return worker_left_.notify_one();
    while (!stopped_ && !worker_left_.wait_until(lock, next_poll_, [&] { return running_ == 0; })) {
      attempt(lock, [&] { poll_if_due(Clock::now()); });
    }
  }

  const SamplerOptions& options_;
  SamplerPoll poll_;
  Samples& samples_;
  std::deque<Runner> runners_;
  Clock::time_point next_poll_ = Clock::now() + kPollInterval;
  std::atomic<bool> stopped_ = false;

  std::mutex mutex_;  // for what follows
  std::condition_variable worker_left_;
  std::deque<Runner*> waiting_;
  int running_ = 0;
  std::exception_ptr error_;
};

void check_options(std::span<const double> initial, const SamplerOptions& options) {
  const auto at_least = [](const char* name, std::int64_t value, std::int64_t least) {
    if (value >= least) return;
    fail<ErrorKind::Value>("nuts: expected ", name, " to be at least ", least, ", but got ", value);
  };
  at_least("chains", options.chains, 1);
  at_least("warmup", options.warmup, 0);
  at_least("draws", options.draws, 1);
  if (options.max_tree_depth < 1 || options.max_tree_depth > kDeepestTree) {
    fail<ErrorKind::Value>("nuts: expected max_tree_depth to be 1 to ", kDeepestTree, ", but got ",
                           options.max_tree_depth);
  }
  if (!(options.target_accept > 0 && options.target_accept < 1)) {
    fail<ErrorKind::Value>("nuts: expected target_accept to be between 0 and 1, but got ",
                           options.target_accept);
  }
  if (initial.empty()) fail<ErrorKind::Value>("nuts: the initial point has no elements");
  for (std::size_t i = 0; i < initial.size(); ++i) {
    if (std::isfinite(initial[i])) continue;
    fail<ErrorKind::Value>("nuts: element ", i, " of the initial point is ", initial[i]);
  }
  const double length = static_cast<double>(options.warmup) + static_cast<double>(options.draws);
  if (static_cast<double>(options.chains) * length * static_cast<double>(initial.size()) > 0x1p56) {
    fail<ErrorKind::Value>("nuts: ", options.chains, " chains of ", options.warmup, " + ",
                           options.draws, " iterations are too many");
  }
}

Samples allocate_samples(std::size_t dimension, const SamplerOptions& options) try {
  const auto rows = static_cast<std::size_t>(options.chains * options.draws);
  Samples samples;
  samples.draws.resize(rows * dimension);
  samples.log_density.resize(rows);
  samples.energy.resize(rows);
  samples.acceptance.resize(rows);
  samples.tree_depth.resize(rows);
  samples.leapfrog_steps.resize(rows);
  samples.diverged.resize(rows);
  return samples;
} catch (const std::bad_alloc&) {
  fail<ErrorKind::OutOfMemory>("nuts: no memory for ", options.chains, " chains of ", options.draws,
                               " draws of ", dimension, " elements");
}

}  // namespace
}  // namespace hmc

Samples run_chains(std::span<const double> initial, const SamplerOptions& options,
                   TargetFactory make_target, SamplerPoll poll) {
  hmc::check_options(initial, options);
  Samples samples = hmc::allocate_samples(initial.size(), options);
  hmc::Scheduler(initial, options, make_target, poll, samples).run();
  return samples;
}

}  // namespace steppe::detail

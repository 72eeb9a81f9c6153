#include "steppe/backend/cpu/runtime/allocator.h"

#include <malloc.h>
#include <pthread.h>
#include <sys/mman.h>

#include <algorithm>
#include <bit>
#include <chrono>
#include <condition_variable>
#include <csignal>
#include <cstdlib>
#include <memory>
#include <mutex>
#include <thread>
#include <utility>

#include "steppe/core/error.h"

namespace steppe::detail::cpu {
namespace {

constexpr std::size_t kAlignment = 64;
constexpr std::size_t kHugePage = std::size_t{2} << 20;
constexpr std::size_t kLargestRequest = std::size_t{1} << 56;
#ifdef __SANITIZE_ADDRESS__
constexpr bool kCaches = false;  // reuse and rounding would hide faults from the sanitizer
#else
constexpr bool kCaches = true;
#endif

// The cache keeps up to twice the most that was ever in use, within these bounds.
constexpr std::size_t kLeastCached = std::size_t{64} << 20;
constexpr std::size_t kMostCached = std::size_t{1} << 30;
// Beyond this much, a buffer goes back to the system once it has lain unused for some ticks.
constexpr std::size_t kAlwaysKept = std::size_t{16} << 20;
constexpr std::chrono::milliseconds kTick{500};
constexpr std::uint64_t kIdleTicks = 7;

// Four classes to each doubling, so that a loop whose shapes keep changing still reuses buffers.
struct SizeClass {
  explicit SizeClass(std::size_t request) {
    const std::size_t last = std::max(request, 8 * kAlignment) - 1;
    const int shift = static_cast<int>(std::bit_width(last)) - 3;
    index = std::size_t{4} * shift + ((last >> shift) & 3);
    bytes = ((last >> shift) + 1) << shift;
  }

  std::size_t index;
  std::size_t bytes;
};

// A cached buffer holds its own links: one list for each class, newest first, and one by age.
struct Idle {
  struct Links {
    Idle* newer;
    Idle* older;
  };
  Links in_class;
  Links in_all;
  std::size_t bytes;
  std::uint64_t tick;
};

template <Idle::Links Idle::*links>
struct IdleList {
  void push(Idle* buffer) {
    buffer->*links = {nullptr, newest};
    (newest ? (newest->*links).newer : oldest) = buffer;
    newest = buffer;
  }
  void remove(Idle* buffer) {
    const auto [newer, older] = buffer->*links;
    (newer ? (newer->*links).older : newest) = older;
    (older ? (older->*links).newer : oldest) = newer;
  }

  Idle* newest = nullptr;
  Idle* oldest = nullptr;
};

void* ask_system(std::size_t bytes) {
  const bool huge = kCaches && bytes >= kHugePage;
  void* data = nullptr;
  if (posix_memalign(&data, huge ? kHugePage : kAlignment, bytes) != 0) return nullptr;
  if (huge) madvise(data, bytes, MADV_HUGEPAGE);
  return data;
}

class BufferCache {
 public:
  void* take(SizeClass size) {
    const std::lock_guard lock(mutex_);
    void* data = nullptr;
    if (Idle* buffer = by_class_[size.index].newest) {
      data = withdraw(buffer);
    } else if (!(data = ask_system(size.bytes))) {
      shrink_to(0);
      if (!(data = ask_system(size.bytes))) return nullptr;
    }
    in_use_ += size.bytes;
    peak_ = std::max(peak_, in_use_);
    return data;
  }

  void give(void* data, SizeClass size) {
    const std::lock_guard lock(mutex_);
    in_use_ -= size.bytes;
    if (size.bytes > kMostCached) return std::free(data);
    auto* buffer = ::new (data) Idle{{}, {}, size.bytes, tick_};
    by_class_[size.index].push(buffer);
    by_age_.push(buffer);
    cached_ += size.bytes;
    shrink_to(std::clamp(2 * peak_, kLeastCached, kMostCached));
    if (cached_ > kAlwaysKept) {
      last_full_tick_ = tick_;
      if (!sweeper_) start_sweeper();
    }
  }

  // The lock is held across a fork, or the child could inherit it from a thread that it lacks. The
  // sweeper ends, since Python warns of a fork among threads. What it would have freed goes now:
  // after a fork, each page faults at its next write anyway.
  void before_fork() {
    std::unique_lock lock(mutex_);
    if (Sweeper* sweeper = sweeper_; sweeper && !std::exchange(sweeper->must_end, true)) {
      sweeper->alarm.notify_one();
      lock.unlock();
      sweeper->thread.join();
      lock.lock();
      delete std::exchange(sweeper_, nullptr);
    }
    if (cached_ > kAlwaysKept) {
      shrink_to(kAlwaysKept);
      trim_heap();
    }
    lock.release();
  }

  void after_fork(bool is_child) {
    if (is_child) sweeper_ = nullptr;
    mutex_.unlock();
  }

 private:
  // A thread, so that a process that has gone idle gives its memory back too, and no op reads a
  // clock. It lives only while the cache is large.
  struct Sweeper {
    std::condition_variable alarm;
    bool must_end = false;
    std::thread thread;
  };

  [[gnu::noinline]] void start_sweeper() noexcept {
    // Signals are for the program's own threads.
    sigset_t all, usual;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &usual);
    try {
      auto sweeper = std::make_unique<Sweeper>();
      sweeper->thread = std::thread([this, self = sweeper.get()] { sweep(*self); });
      sweeper_ = sweeper.release();
    } catch (const std::exception&) {
      shrink_to(kAlwaysKept);  // no thread is to be had
    }
    pthread_sigmask(SIG_SETMASK, &usual, nullptr);
  }

  void sweep(Sweeper& self) {
    std::unique_lock lock(mutex_);
    while (cached_ > kAlwaysKept || tick_ - last_full_tick_ < kIdleTicks) {
      if (self.alarm.wait_for(lock, kTick, [&] { return self.must_end; })) return;
      ++tick_;
      IdleList<&Idle::in_all> stale;
      while (cached_ > kAlwaysKept && tick_ - by_age_.oldest->tick >= kIdleTicks) {
        stale.push(static_cast<Idle*>(withdraw(by_age_.oldest)));
      }
      if (!stale.oldest) continue;
      lock.unlock();
      while (Idle* buffer = stale.oldest) {
        stale.remove(buffer);
        std::free(buffer);
      }
      trim_heap();
      lock.lock();
    }
    if (self.must_end) return;
    self.thread.detach();
    delete std::exchange(sweeper_, nullptr);
  }

  void* withdraw(Idle* buffer) {
    by_class_[SizeClass(buffer->bytes).index].remove(buffer);
    by_age_.remove(buffer);
    cached_ -= buffer->bytes;
    return buffer;
  }

  void shrink_to(std::size_t limit) {
    while (cached_ > limit) std::free(withdraw(by_age_.oldest));
  }

  std::mutex mutex_;
  IdleList<&Idle::in_class> by_class_[256];
  IdleList<&Idle::in_all> by_age_;
  std::size_t cached_ = 0;
  std::size_t in_use_ = 0;
  std::size_t peak_ = 0;
  Sweeper* sweeper_ = nullptr;
  std::uint64_t tick_ = 0;
  std::uint64_t last_full_tick_ = 0;
};

constinit BufferCache cache;

[[maybe_unused]] const int fork_handler = pthread_atfork(
    [] { cache.before_fork(); }, [] { cache.after_fork(false); }, [] { cache.after_fork(true); });

}  // namespace

void trim_heap() {
#ifdef __GLIBC__
  malloc_trim(0);
#endif
}

void* allocate_buffer(std::size_t bytes) {
  void* data = nullptr;
  if (bytes <= kLargestRequest) data = kCaches ? cache.take(SizeClass(bytes)) : ask_system(bytes);
  if (!data) {
    fail<ErrorKind::OutOfMemory>("out of memory: cannot allocate ", std::to_string(bytes),
                                 " bytes on the CPU");
  }
  return data;
}

void release_buffer(void* data, std::size_t bytes) noexcept {
  if (kCaches) return cache.give(data, SizeClass(bytes));
  std::free(data);
}

}  // namespace steppe::detail::cpu

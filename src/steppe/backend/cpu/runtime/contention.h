#pragma once

#include <algorithm>
#include <chrono>

namespace steppe::detail::cpu {

// Decides when threads cost more than they give. A parallel region ends only when every worker has
// had a core, which takes a whole time slice when other processes keep the cores busy: milliseconds
// for a kernel of microseconds. Results do not depend on the threads, so we can do without them.
class Contention {
 public:
  using Clock = std::chrono::steady_clock;

  bool allows_threads(Clock::time_point now) const { return now >= alone_until_; }

  // `work` is the sum of the threads' own times, which is what one thread would have taken.
  void note_region(Clock::time_point start, Clock::time_point end, Clock::duration work) {
    gain_ = std::min<Clock::duration>(gain_ + work - (end - start), kMostCredit);
    if (gain_ > -kToleratedLoss) return;
    alone_until_ = end + std::min<Clock::duration>(-gain_ * kPausePerLoss, kLongestPause);
    gain_ = {};
  }

 private:
  // Credit from earlier gains rides out a stray stall, and its cap lets a change be seen soon.
  static constexpr std::chrono::milliseconds kMostCredit{20};
  static constexpr std::chrono::milliseconds kToleratedLoss{2};
  // Trying again then wastes about a twentieth of the time.
  static constexpr int kPausePerLoss = 20;
  static constexpr std::chrono::milliseconds kLongestPause{200};

  Clock::duration gain_ = kMostCredit;
  Clock::time_point alone_until_;
};

}  // namespace steppe::detail::cpu

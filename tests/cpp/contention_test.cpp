#include "steppe/backend/cpu/runtime/contention.h"

#include <gtest/gtest.h>

namespace {

using namespace std::chrono_literals;
using steppe::detail::cpu::Contention;

// Plays kernels of 100 us against a made-up clock.
struct Simulation {
  // The time that `count` kernels take, if a parallel region takes `region`.
  Contention::Clock::duration run(int count, Contention::Clock::duration region) {
    const auto begin = now;
    for (int i = 0; i < count; ++i) {
      const bool threaded = contention.allows_threads(now);
      if (threaded) contention.note_region(now, now + region, 100us);
      now += threaded ? region : 100us;
    }
    return now - begin;
  }

  Contention contention;
  Contention::Clock::time_point now;
};

TEST(Contention, AStrayStallKeepsTheThreads) {
  Simulation simulation;
  for (int round = 0; round < 5; ++round) {
    simulation.run(1, 8ms);
    EXPECT_EQ(simulation.run(1000, 50us), 50ms);
  }
}

TEST(Contention, BusyCoresCostLittleMoreThanOneThreadAndThenThreadsReturn) {
  Simulation simulation;
  EXPECT_LT(simulation.run(100'000, 8ms), 11s);
  simulation.run(2000, 50us);
  EXPECT_EQ(simulation.run(1000, 50us), 50ms);
}

}  // namespace

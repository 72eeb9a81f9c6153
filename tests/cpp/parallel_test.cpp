#include "steppe/backend/cpu/runtime/parallel.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <vector>

#include "steppe/backend/cpu/runtime/float_mode.h"
#include "steppe/backend/cpu/runtime/standing_team.h"
#include "steppe/core/error.h"

namespace steppe::detail::cpu {
namespace {

class ParallelFor : public testing::Test {
 protected:
  void SetUp() override { set_thread_count(3); }
  void TearDown() override { set_thread_count(previous_); }

  int previous_ = thread_count();
};

TEST_F(ParallelFor, CoversEachIndexOnceAlsoWhenNested) {
  for (const int count : {0, 1, 2, 7, 100}) {
    std::vector<int> visits(std::size_t{5} * count);
    parallel_for(count, 1, [&](std::int64_t begin, std::int64_t end) {
      parallel_for(5 * (end - begin), 1, [&](std::int64_t first, std::int64_t last) {
        for (std::int64_t i = first; i < last; ++i) ++visits[5 * begin + i];
      });
    });
    EXPECT_EQ(std::ranges::count(visits, 1), 5 * count);
  }
}

TEST_F(ParallelFor, BringsAWorkersErrorToTheCaller) {
  const auto fail_on_worker = [](std::int64_t /*begin*/, std::int64_t end) {
    if (end == 3) fail("from a worker");
  };
  EXPECT_THROW(parallel_for(3, 1, fail_on_worker), Error);
}

TEST_F(ParallelFor, WorksTheSameInATeamThatStaysTogether) {
  std::vector<int> visits(35);
  keep_threads_together([&] {
    for (int round = 0; round < 20; ++round) {
      parallel_for(7, 1, [&](std::int64_t begin, std::int64_t end) {
        parallel_for(5 * (end - begin), 1, [&](std::int64_t first, std::int64_t last) {
          for (std::int64_t i = first; i < last; ++i) ++visits[5 * begin + i];
        });
      });
    }
  });
  EXPECT_EQ(std::ranges::count(visits, 20), 35);
  const auto fail_on_worker = [](std::int64_t /*begin*/, std::int64_t end) {
    if (end == 3) fail("from a worker");
  };
  EXPECT_THROW(keep_threads_together([&] { parallel_for(3, 1, fail_on_worker); }), Error);
  EXPECT_EQ(StandingTeam::idle(), nullptr);
}

TEST_F(ParallelFor, GivesWorkersTheCallersFloatMode) {
  for (const bool flush : {true, false}) {
    const FlushScope mode(flush);
    bool seen[3] = {!flush, !flush, !flush};
    parallel_for(3, 1, [&](std::int64_t begin, std::int64_t end) {
      std::fill(seen + begin, seen + end, flushes_subnormals());
    });
    EXPECT_EQ(std::ranges::count(seen, flush), 3);
  }
}

}  // namespace
}  // namespace steppe::detail::cpu

#include "steppe/backend/cpu/runtime/thread_limit.h"

#include <gtest/gtest.h>

#include <filesystem>
#include <fstream>

namespace steppe::detail::cpu {
namespace {

class CgroupQuota : public testing::Test {
 protected:
  void TearDown() override { std::filesystem::remove_all(root_); }

  void write(const std::string& path, const std::string& text) const {
    std::filesystem::create_directories(std::filesystem::path(root_ + path).parent_path());
    std::ofstream(root_ + path) << text;
  }

  std::string root_ = testing::TempDir() + "steppe_cgroup_" + std::to_string(getpid());
};

TEST_F(CgroupQuota, TakesTheTightestAncestorAndRoundsUp) {
  write("/proc/self/cgroup", "0::/pod/job\n");
  write("/sys/fs/cgroup/pod/job/cpu.max", "800000 100000\n");
  write("/sys/fs/cgroup/pod/cpu.max", "250000 100000\n");
  write("/sys/fs/cgroup/cpu.max", "max 100000\n");
  EXPECT_EQ(cgroup_cpu_quota(root_), 3);
}

TEST_F(CgroupQuota, ReadsVersionOneInsideAContainer) {
  write("/proc/self/cgroup", "5:cpuset:/\n4:cpu,cpuacct:/docker/abc\n");
  write("/sys/fs/cgroup/cpu/cpu.cfs_quota_us", "50000\n");
  write("/sys/fs/cgroup/cpu/cpu.cfs_period_us", "100000\n");
  EXPECT_EQ(cgroup_cpu_quota(root_), 1);
}

TEST_F(CgroupQuota, IsAbsentWithoutALimit) {
  EXPECT_EQ(cgroup_cpu_quota(root_), std::nullopt);
  write("/proc/self/cgroup", "0::/\n");
  write("/sys/fs/cgroup/cpu.max", "max 100000\n");
  EXPECT_EQ(cgroup_cpu_quota(root_), std::nullopt);
}

}  // namespace
}  // namespace steppe::detail::cpu

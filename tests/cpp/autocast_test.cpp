#include <gtest/gtest.h>

#include <thread>

#include "steppe/steppe.h"
#include "values.h"

namespace steppe {
namespace {

TEST(Autocast, NestsOnOneThreadAndLeavesGradientsInTheirDtype) {
  const Tensor x = requires_grad_(ones({2, 2}));
  {
    const Autocast outer(DeviceType::Cpu);
    EXPECT_EQ(mm(x, x).dtype(), DType::BFloat16);
    EXPECT_EQ(mse_loss(mm(x, x), mm(x, x)).dtype(), DType::Float32);
    {
      const Autocast inner(DeviceType::Cpu, DType::Float16);
      EXPECT_EQ(mm(x, x).dtype(), DType::Float16);
      const Autocast off(DeviceType::Cpu, {}, false);
      EXPECT_EQ(mm(x, x).dtype(), DType::Float32);
    }
    std::thread([&] { EXPECT_EQ(mm(x, x).dtype(), DType::Float32); }).join();
    backward(sum(mm(x, x)));
    EXPECT_EQ(mm(x, x).dtype(), DType::BFloat16);
  }
  EXPECT_EQ(mm(x, x).dtype(), DType::Float32);
  EXPECT_EQ(grad_of(x).dtype(), DType::Float32);
  EXPECT_EQ(values_of(grad_of(x)), Values(4, 4));
}

TEST(Autocast, LeavesOtherDevicesAlone) {
  const Autocast on_gpus(DeviceType::Cuda);
  EXPECT_EQ(mm(eye(2, 2), eye(2, 2)).dtype(), DType::Float32);
}

}  // namespace
}  // namespace steppe

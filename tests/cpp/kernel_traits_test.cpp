// What a kernel's struct must say, and the tables that follow from the structs.
#include <gtest/gtest.h>

#include "steppe/backend/calls/all.h"
#include "steppe/backend/cpu/backend.h"
#include "steppe/dispatch/launch.h"

namespace steppe::detail {
namespace {

// Each of these leaves out one trait. `Yes` delays the check, so that a failure is only `false`.
template <class Yes>
constexpr bool kCompilesWithATraitLeftOut = requires {
  KernelTraits{.overwrites = 0,
               .throws = Throws::Never,
               .on_host = OnHost::Any,
               .flushes_subnormals = Yes::value};
}
|| requires {
  KernelTraits{.devices = kCpuOnly,
               .throws = Throws::Never,
               .on_host = OnHost::Any,
               .flushes_subnormals = Yes::value};
}
|| requires {
  KernelTraits{.devices = kCpuOnly,
               .overwrites = 0,
               .on_host = OnHost::Any,
               .flushes_subnormals = Yes::value};
}
|| requires {
  KernelTraits{.devices = kCpuOnly,
               .overwrites = 0,
               .throws = Throws::Never,
               .flushes_subnormals = Yes::value};
}
|| requires {
  KernelTraits{.devices = kCpuOnly,
               .overwrites = Yes::value,
               .throws = Throws::Never,
               .on_host = OnHost::Any};
};
static_assert(!kCompilesWithATraitLeftOut<std::true_type>);

struct WithoutTraits {
  using Params = NoParams;
  template <class T>
  using Outputs = NoOperands<T>;
  template <class T>
  using Inputs = NoOperands<T>;
};
template <Throws kThrows>
struct WithTraits : WithoutTraits {
  static constexpr KernelTraits kTraits{kCpuOnly, 0, kThrows, OnHost::Any, false};
};
static_assert(!KernelStruct<WithoutTraits>);
static_assert(KernelStruct<WithTraits<Throws::Never>>);
static_assert(!KernelStruct<WithTraits<Throws::IfChecked>>, "it has no is_checked");

template <class Params, class... Inputs>
constexpr bool kLaunchesMatmul = requires(Params params, Tensor result, Inputs... inputs) {
  launch<kernel::Matmul>(params, {result}, {inputs...});
};
static_assert(kLaunchesMatmul<MatmulParams, Tensor, Tensor, Tensor>);
static_assert(!kLaunchesMatmul<MatmulParams, Tensor, Tensor>);
static_assert(!kLaunchesMatmul<ConvParams, Tensor, Tensor, Tensor>);

template <class T>
constexpr bool kIsOrdered = requires(T a) {
  a < a;
}
|| requires(T a) { a <= a; }
|| requires(T a) { a > a; }
|| requires(T a) { a >= a; };
static_assert(kIsOrdered<DTypeCategory> && !kIsOrdered<DType>);

TEST(KernelStructs, NameTheOperandsInOrder) {
  const int operands[] = {10, 11, 12};
  const auto singles = name_operands<kernel::Matmul::Inputs>(std::span<const int>(operands));
  EXPECT_EQ(&singles.a, &operands[0]);
  EXPECT_EQ(&singles.addend, &operands[2]);
  const auto step = name_operands<kernel::SgdStep::Inputs>(std::span<const int>(operands));
  EXPECT_EQ(step.grads.size(), 2U);
  EXPECT_EQ(&step.settings, &operands[2]);
}

TEST(KernelStructs, SayWhetherACallCanThrow) {
  const auto throws = [](Formula formula) {
    const ElementwiseParams params{formula, DType::Float32};
    return can_throw(Kernel::elementwise, std::as_bytes(std::span(&params, 1)));
  };
  EXPECT_TRUE(throws(Formula::bce));
  EXPECT_FALSE(throws(Formula::add));
  EXPECT_TRUE(can_throw(Kernel::gather, {}));
  EXPECT_FALSE(can_throw(Kernel::copy, {}));
}

TEST(KernelStructs, LetADeviceRefuseAKernelThatItLacks) {
  EXPECT_THROW(cpu::backend().run({Kernel::moves, -1, {}, {}, {}}), Error);
}

}  // namespace
}  // namespace steppe::detail

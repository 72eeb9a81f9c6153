#include <gtest/gtest.h>

#include <functional>
#include <string>
#include <thread>

#include "steppe/dispatch/op.h"
#include "steppe/steppe.h"
#include "values.h"

namespace steppe {
namespace {

using Names = std::vector<std::string>;

// Notes each op, and has it compute in float64.
class Widening final : public detail::OpMode {
 public:
  void prepare(const detail::Op& op, std::span<Tensor* const> operands) override {
    seen.emplace_back(op.name);
    node_name = op.node_name;
    for (Tensor* operand : operands) {
      if (operand->dtype() == DType::Float32) *operand = to(*operand, DType::Float64);
    }
  }

  Names seen;
  const char* node_name = nullptr;
};

TEST(OpMode, ChoosesTheOperandsOfEachPrimitive) {
  const Tensor m = requires_grad_(eye(2, 2)), v = requires_grad_(ones({2}));
  const Tensor image = requires_grad_(ones({2, 2, 2, 2}));
  const Tensor labels = zeros({2}, {.dtype = DType::Int64});
  const Tensor places = zeros({2, 2}, {.dtype = DType::Int64});
  const std::pair<const char*, std::function<Tensor()>> calls[] = {
      {"exp", [&] { return exp(m); }},
      {"mul", [&] { return m * 2; }},
      {"gelu", [&] { return gelu(m); }},
      {"prelu", [&] { return prelu(m, v); }},
      {"softmax", [&] { return softmax(m, 1); }},
      {"matmul", [&] { return matmul(m, v); }},
      {"addmm", [&] { return addmm(m, m, m); }},
      {"linear", [&] { return linear(m, m); }},
      {"linalg.inv", [&] { return linalg::inv(m); }},
      {"cdist", [&] { return cdist(m, m); }},
      {"conv2d", [&] { return conv2d(image, image, v); }},
      {"conv_transpose2d", [&] { return conv_transpose2d(image, image); }},
      {"max_pool2d", [&] { return max_pool2d(image, {2}); }},
      {"adaptive_avg_pool2d", [&] { return adaptive_avg_pool2d(image, {1}); }},
      {"lp_pool2d", [&] { return lp_pool2d(image, 2, {2}); }},
      {"global_max_pool", [&] { return global_max_pool(image); }},
      {"layer_norm", [&] { return layer_norm(m, {2}, v); }},
      {"embedding", [&] { return embedding(labels, m); }},
      {"nll_loss", [&] { return nll_loss(m, labels, {.weight = detach(v)}); }},
      {"sum", [&] { return sum(m); }},
      {"var", [&] { return var(m); }},
      {"max", [&] { return max(m, 0).values; }},
      {"median", [&] { return median(m); }},
      {"cumsum", [&] { return cumsum(m, 0); }},
      {"sort", [&] { return sort(m).values; }},
      {"gather", [&] { return gather(m, 0, places); }},
      {"scatter", [&] { return scatter(m, 0, places, m); }},
      {"cat",
       [&] {
         return cat({m, m}, 0);
       }},
      {"flip", [&] { return flip(m, {0}); }},
      {"log_prob", [&] { return normal_log_prob(m, v, 1); }},
  };
  for (const auto& [name, call] : calls) {
    SCOPED_TRACE(name);
    const Tensor plain = call();
    Widening mode;
    Tensor widened;
    {
      const detail::OpModeScope scope(&mode);
      widened = call();
    }
    EXPECT_EQ(mode.seen, Names{name});
    EXPECT_NE(mode.node_name, nullptr);
    EXPECT_EQ(plain.dtype(), DType::Float32);
    EXPECT_EQ(widened.dtype(), DType::Float64);
    EXPECT_TRUE(widened.requires_grad());
    EXPECT_TRUE(allclose(to(widened, DType::Float32), plain));
  }
}

TEST(OpMode, ComesBeforeTheChecksAndStaysOnAfterTheyFail) {
  const Tensor narrow_one = ones({2, 2}), wide_one = ones({2, 2}, {.dtype = DType::Float64});
  const Tensor misfit = ones({3, 3});
  EXPECT_THROW(mm(narrow_one, wide_one), Error);
  Widening mode;
  const detail::OpModeScope scope(&mode);
  EXPECT_THROW(mm(narrow_one, misfit), Error);
  EXPECT_EQ(values_of(mm(narrow_one, wide_one)), Values(4, 2));
  EXPECT_EQ(mode.seen, (Names{"mm", "mm"}));
}

TEST(OpMode, MissesWritesViewsAndOtherThreads) {
  const Tensor x = ones({2, 2});
  Widening mode;
  {
    const detail::OpModeScope scope(&mode);
    add_(transpose(x, 0, 1), 1);
    std::thread([&] { EXPECT_EQ(exp(x).dtype(), DType::Float32); }).join();
  }
  EXPECT_EQ(exp(x).dtype(), DType::Float32);
  EXPECT_EQ(values_of(x), Values(4, 2));
  EXPECT_EQ(mode.seen, Names{});
}

}  // namespace
}  // namespace steppe

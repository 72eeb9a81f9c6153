#include "steppe/optim/optim.h"

#include <gtest/gtest.h>

#include "steppe/autograd/autograd.h"
#include "steppe/ops/nn/loss/loss.h"
#include "steppe/ops/reduce/reduce.h"
#include "steppe/ops/shape/copy.h"
#include "steppe/ops/shape/factory.h"

namespace steppe {
namespace {

Tensor parameter(double value) {
  return full({3}, value, {.dtype = DType::Float64, .requires_grad = true});
}

double first(const Tensor& tensor) { return *tensor.data<double>(); }

TEST(Optim, SgdKeepsMomentumAndFollowsItsOptions) {
  const Tensor used = parameter(0), unused = parameter(5);
  optim::SGD optimizer({unused, used}, {.lr = 1, .momentum = 0.5});
  backward(sum(used));
  optimizer.step();
  EXPECT_EQ(first(used), -1);
  optimizer.options.lr = 2;
  optimizer.step();
  EXPECT_EQ(first(used), -4);
  EXPECT_EQ(first(optimizer.state[1].momentum_buffer), 1.5);
  EXPECT_EQ(first(unused), 5);
  EXPECT_FALSE(optimizer.state[0].momentum_buffer.defined());
}

TEST(Optim, AdamDecaysWeightsApartFromTheGradient) {
  const Tensor weight = parameter(2);
  optim::Adam optimizer({weight},
                        {.lr = 0.1, .eps = 0, .weight_decay = 0.5, .decoupled_weight_decay = true});
  backward(sum(weight * -7));
  optimizer.step();
  EXPECT_NEAR(first(weight), 2 * 0.95 + 0.1, 1e-12);
  EXPECT_EQ(item(optimizer.state[0].step).to_double(), 1);
}

TEST(Optim, AdaptiveRulesScaleTheirFirstStep) {
  const Tensor a = parameter(0), b = parameter(0), c = parameter(0);
  backward(sum(a + b + c) * 3);
  optim::RMSprop({a}, {.lr = 1, .alpha = 0.75, .eps = 0}).step();
  optim::Adadelta({b}, {.rho = 0, .eps = 16}).step();
  optim::Adagrad({c}, {.lr = 1, .initial_accumulator_value = 16, .eps = 0}).step();
  EXPECT_DOUBLE_EQ(first(a), -2);
  EXPECT_DOUBLE_EQ(first(b), -2.4);
  EXPECT_DOUBLE_EQ(first(c), -0.6);
}

TEST(Optim, AdamFindsAMinimum) {
  const Tensor weight = parameter(0), goal = full_like(weight, 3);
  optim::Adam optimizer({weight}, {.lr = 0.1});
  for (int i = 0; i < 300; ++i) {
    optimizer.zero_grad();
    backward(mse_loss(weight, goal));
    optimizer.step();
  }
  EXPECT_NEAR(first(weight), 3, 1e-4);
}

TEST(Optim, ZeroGradDropsOrZeroes) {
  const Tensor weight = parameter(1);
  optim::SGD optimizer({weight});
  backward(sum(weight));
  optimizer.zero_grad(false);
  EXPECT_EQ(first(grad_of(weight)), 0);
  optimizer.zero_grad();
  EXPECT_FALSE(grad_of(weight).defined());
}

TEST(Optim, RefusesBadArguments) {
  const Tensor weight = parameter(1);
  EXPECT_THROW(optim::SGD(std::vector<Tensor>{}), Error);
  EXPECT_THROW(optim::SGD({weight, weight}), Error);
  EXPECT_THROW(optim::SGD({weight * 2}), Error);
  EXPECT_THROW(optim::SGD({weight}, {.nesterov = true}), Error);
  EXPECT_THROW(optim::Adam({weight}, {.beta2 = 1}), Error);
}

}  // namespace
}  // namespace steppe

#include <gtest/gtest.h>

#include <cstdint>
#include <string>

#include "steppe/steppe.h"
#include "values.h"

namespace steppe {
namespace {

Tensor standard_normal(const Tensor& x) { return -0.5 * sum(x * x); }

double mean_of(const Tensor& tensor) { return item(mean(tensor)).to_double(); }

TEST(Nuts, DrawsFromADensityThatCapturesTensors) {
  const Tensor centre = tensor(Values{-3, 5}, {2});
  int calls = 0;
  const auto log_density = [&](const Tensor& x) {
    ++calls;
    return standard_normal(x - centre);
  };
  const auto fit = infer::nuts(log_density, zeros_like(centre), {.chains = 2, .draws = 2000});
  EXPECT_EQ(fit.draws.sizes(), (IntList{2, 2000, 2}));
  EXPECT_NEAR(mean_of(fit.draws - centre), 0, 0.1);
  EXPECT_NEAR(mean_of(square(fit.draws - centre)), 1, 0.1);
  EXPECT_EQ(fit.divergences, 0);
  EXPECT_GT(fit.gradient_evaluations, 6000);
  EXPECT_LE(calls, 3);
}

TEST(Nuts, KeepsTheNamesAndDtypesOfInit) {
  const auto log_density = [](const infer::NamedTensors& p) {
    return standard_normal(p.at("a") - 4) + standard_normal(p.at("b"));
  };
  const auto fit = infer::nuts(
      log_density, {{"a", zeros({})}, {"b", zeros({3}, {.dtype = DType::Float64})}}, {.seed = 1});
  EXPECT_EQ(fit.draws.at("a").dtype(), DType::Float32);
  EXPECT_EQ(fit.draws.at("b").sizes(), (IntList{4, 1000, 3}));
  EXPECT_NEAR(mean_of(fit.draws.at("a")), 4, 0.1);
  EXPECT_NEAR(mean_of(fit.draws.at("b")), 0, 0.1);
}

TEST(Nuts, StopsWhenAsked) {
  const infer::NutsOptions options{
      .chains = 1, .warmup = 10, .draws = 1000000, .progress = [](std::int64_t done) {
        return done < 20;
      }};
  const auto fit = infer::nuts(standard_normal, zeros({4}), options);
  EXPECT_TRUE(fit.interrupted);
  EXPECT_GE(fit.draws.size(1), 10);
  EXPECT_LT(fit.draws.size(1), options.draws);
  EXPECT_EQ(fit.statistics.energy.size(1), fit.draws.size(1));
}

TEST(Nuts, RefusesABadStart) {
  const auto factorises = [](const Tensor& x) { return sum(linalg::cholesky(x)); };
  EXPECT_THROW(infer::nuts(factorises, zeros({2, 2})), linalg::LinAlgError);
  EXPECT_THROW(infer::nuts([](const Tensor& x) { return x * x; }, zeros({2})), Error);
  EXPECT_THROW(infer::nuts(standard_normal, zeros({2}, {.dtype = DType::Int64})), Error);
  EXPECT_THROW(infer::nuts(standard_normal, zeros({2}), {.draws = 0}), Error);
}

}  // namespace
}  // namespace steppe

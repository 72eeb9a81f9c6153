#include "steppe/infer/sampler.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <atomic>
#include <cmath>
#include <functional>
#include <numeric>
#include <thread>

#include "steppe/backend/cpu/runtime/parallel.h"
#include "steppe/core/error.h"

namespace steppe::detail {
namespace {

using Density = std::function<double(const double*, double*)>;
using Values = std::vector<double>;

class DensityTarget : public Target {
 public:
  explicit DensityTarget(Density density) : density_(std::move(density)) {}
  double evaluate(const double* position, double* gradient) override {
    return density_(position, gradient);
  }

 private:
  Density density_;
};

Samples sample(
    const Density& density, const Values& initial, const SamplerOptions& options = {},
    const std::function<bool(std::int64_t)>& poll = [](std::int64_t) { return true; }) {
  const auto make = [&]() -> std::unique_ptr<Target> {
    return std::make_unique<DensityTarget>(density);
  };
  return run_chains(initial, options, make, poll);
}

std::string error_of(const Density& density, const Values& initial,
                     const SamplerOptions& options = {}) {
  try {
    sample(density, initial, options);
  } catch (const Error& error) {
    return error.what();
  }
  return "no error";
}

double average(const Samples& samples, const std::function<double(const double*)>& f) {
  const std::size_t rows = samples.energy.size(), dimension = samples.draws.size() / rows;
  double total = 0;
  for (std::size_t row = 0; row < rows; ++row) total += f(&samples.draws[row * dimension]);
  return total / static_cast<double>(rows);
}

template <class T>
double mean_of(const std::vector<T>& values) {
  return std::accumulate(values.begin(), values.end(), 0.0) / static_cast<double>(values.size());
}

double standard_normal(const double* x, double* g) {
  g[0] = -x[0];
  return -x[0] * x[0] / 2;
}

// The identity as covariance, but for the variance along (1, ..., 1).
Density spiked_normal(int n, double variance) {
  return [=](const double* x, double* g) {
    const double pull = std::accumulate(x, x + n, 0.0) / n * (1 - 1 / variance);
    double total = 0;
    for (int i = 0; i < n; ++i) {
      g[i] = pull - x[i];
      total += g[i] * x[i] / 2;
    }
    return total;
  };
}

double variance_along_ones(const Samples& samples, int n) {
  return average(samples, [n](auto x) { return std::pow(std::accumulate(x, x + n, 0.0), 2) / n; });
}

class ThreadCount {
 public:
  explicit ThreadCount(int count) { cpu::set_thread_count(count); }
  ThreadCount(const ThreadCount&) = delete;
  ThreadCount& operator=(const ThreadCount&) = delete;
  ~ThreadCount() { cpu::set_thread_count(before_); }

 private:
  int before_ = cpu::thread_count();
};

TEST(Sampler, GivesTheMomentsOfASkewedDensity) {
  // The logarithm of a Gamma(2, 1). A low target makes the leaves' weights matter.
  const auto density = [](const double* x, double* g) {
    g[0] = 2 - std::exp(x[0]);
    return 2 * x[0] - std::exp(x[0]);
  };
  for (const double target : {0.6, 0.95}) {
    const Samples samples = sample(density, {0}, {.draws = 10000, .target_accept = target});
    EXPECT_NEAR(average(samples, [](auto x) { return std::exp(x[0]); }), 2, 0.05);
    EXPECT_NEAR(average(samples, [](auto x) { return x[0]; }), 0.4228, 0.03);
    EXPECT_NEAR(average(samples, [](auto x) { return std::pow(x[0] - 0.4228, 2); }), 0.6449, 0.05);
    // The kinetic energy of one dimension has the mean 1/2.
    EXPECT_NEAR(mean_of(samples.energy) + mean_of(samples.log_density), 0.5, 0.03);
    EXPECT_GT(mean_of(samples.acceptance), target - 0.03);
  }
}

TEST(Sampler, LearnsScalesThatAreFarApart) {
  const Values scales = {1e-6, 1, 1e7};
  const auto density = [&](const double* x, double* g) {
    double total = 0;
    for (int i = 0; i < 3; ++i) {
      const double z = x[i] / scales[i] - 5;
      g[i] = -z / scales[i];
      total -= z * z / 2;
    }
    return total;
  };
  for (const std::int64_t warmup : {50, 300}) {
    const Samples samples = sample(density, {0, 0, 0}, {.warmup = warmup});
    for (int i = 0; i < 3; ++i) {
      EXPECT_NEAR(average(samples, [&](auto x) { return std::pow(x[i] / scales[i] - 5, 2); }), 1,
                  0.15);
    }
    EXPECT_LT(mean_of(samples.leapfrog_steps), 7);
  }
}

TEST(Sampler, EveryMetricGivesTheCovarianceAndLowRankTakesFewerSteps) {
  Values steps;
  for (const MetricKind metric : {MetricKind::Diagonal, MetricKind::LowRank, MetricKind::Auto}) {
    const Samples samples =
        sample(spiked_normal(4, 1e-3), Values(4), {.warmup = 300, .metric = metric});
    EXPECT_NEAR(variance_along_ones(samples, 4), 1e-3, 1.5e-4);
    EXPECT_NEAR(average(samples, [](auto x) { return std::pow(x[0] - x[1], 2); }), 2, 0.3);
    steps.push_back(mean_of(samples.leapfrog_steps));
  }
  EXPECT_LT(5 * steps[1], steps[0]);
  EXPECT_LT(5 * steps[2], steps[0]);
}

TEST(Sampler, FindsADirectionWithFewerDrawsThanDimensions) {
  for (const double variance : {1e-3, 1e3}) {
    const Samples samples = sample(spiked_normal(400, variance), Values(400),
                                   {.chains = 1, .warmup = 300, .draws = 600});
    EXPECT_NEAR(variance_along_ones(samples, 400) / variance, 1, 0.3);
    EXPECT_LT(mean_of(samples.leapfrog_steps), 20);
  }
}

TEST(Sampler, WorksWithLittleOrNoWarmUp) {
  for (const std::int64_t warmup : {0, 1, 2, 3, 10, 25}) {
    const Samples samples = sample(standard_normal, {0}, {.warmup = warmup, .draws = 2000});
    EXPECT_NEAR(average(samples, [](auto x) { return x[0] * x[0]; }), 1, 0.15) << warmup;
  }
}

TEST(Sampler, WhatIsNotFiniteIsADivergenceAndNeverADraw) {
  const Values faults = {NAN, INFINITY, -INFINITY};
  for (const double fault : faults) {
    for (const bool in_gradient : {false, true}) {
      // Uniform on (-1, 1).
      const auto density = [=](const double* x, double* g) {
        const bool is_outside = std::abs(x[0]) >= 1;
        g[0] = is_outside && in_gradient ? fault : 0;
        g[1] = -x[1];
        return is_outside && !in_gradient ? fault : -x[1] * x[1] / 2;
      };
      const Samples samples = sample(density, {0.999, 0}, {.warmup = 200, .draws = 2000});
      EXPECT_GT(mean_of(samples.diverged), 0);
      EXPECT_EQ(average(samples, [](auto x) { return std::abs(x[0]) < 1 ? 1 : 0; }), 1);
      EXPECT_NEAR(average(samples, [](auto x) { return x[0] * x[0]; }), 1.0 / 3, 0.04);
    }
  }
}

TEST(Sampler, CountsEveryEvaluationAndKeepsToTheDepth) {
  std::atomic<std::int64_t> calls = 0;
  const auto density = [&](const double* x, double* g) {
    ++calls;
    return standard_normal(x, g);
  };
  const Samples samples = sample(
      density, {0}, {.warmup = 100, .draws = 100, .target_accept = 0.999, .max_tree_depth = 2});
  EXPECT_EQ(samples.gradient_evaluations, calls);
  EXPECT_EQ(std::ranges::max(samples.tree_depth), 2);
  EXPECT_EQ(std::ranges::max(samples.leapfrog_steps), 3);
  EXPECT_EQ(samples.finished, std::vector<std::int64_t>(4, 100));
  EXPECT_FALSE(samples.interrupted);
}

TEST(Sampler, ASeedGivesTheSameDrawsOnAnyThreads) {
  const auto draws = [](int threads, std::int64_t chains, std::uint64_t seed) {
    const ThreadCount count(threads);
    return sample(spiked_normal(70, 50), Values(70),
                  {.chains = chains, .warmup = 200, .draws = 5, .seed = seed})
        .draws;
  };
  const Values expected = draws(1, 3, 7), alone = draws(2, 1, 7);
  EXPECT_EQ(draws(2, 3, 7), expected);
  EXPECT_EQ(draws(5, 3, 7), expected);
  EXPECT_TRUE(std::equal(alone.begin(), alone.end(), expected.begin()));
  EXPECT_NE(expected[0], expected[alone.size()]);
  EXPECT_NE(draws(1, 1, 8), alone);
}

TEST(Sampler, AnInterruptedRunHasDrawsFromEveryChain) {
  const auto slow = [](const double* x, double* g) {
    std::this_thread::sleep_for(std::chrono::microseconds(200));
    return standard_normal(x, g);
  };
  const std::thread::id caller = std::this_thread::get_id();
  const Samples samples =
      sample(slow, {0}, {.chains = 5, .warmup = 0, .draws = 100000}, [&](std::int64_t done) {
        EXPECT_EQ(std::this_thread::get_id(), caller);
        return done < 500;
      });
  EXPECT_TRUE(samples.interrupted);
  for (std::size_t chain = 0; chain < 5; ++chain) {
    const std::int64_t finished = samples.finished[chain];
    ASSERT_GT(finished, 0);
    EXPECT_NE(samples.draws[chain * 100000 + finished - 1], 0);
    EXPECT_EQ(samples.draws[chain * 100000 + finished], 0);
  }
}

TEST(Sampler, PollsInsideATrajectory) {
  // The first coordinate keeps the step short, and the others then never turn round.
  const auto endless = [](const double* x, double* g) {
    std::fill(g + 1, g + 50, 0.0);
    return standard_normal(x, g);
  };
  const Samples samples = sample(endless, Values(50), {.warmup = 0, .max_tree_depth = 30},
                                 [](std::int64_t) { return false; });
  EXPECT_TRUE(samples.interrupted);
  EXPECT_EQ(samples.finished, std::vector<std::int64_t>(4, 0));
}

TEST(Sampler, KeepsToTheCallingThreadIfAsked) {
  const ThreadCount count(2);
  const std::thread::id caller = std::this_thread::get_id();
  std::atomic<int> strays = 0;
  const auto density = [&](const double* x, double* g) {
    strays += std::this_thread::get_id() == caller ? 0 : 1;
    return standard_normal(x, g);
  };
  sample(density, {0}, {.side_by_side = false});
  EXPECT_EQ(strays, 0);
}

TEST(Sampler, AnExceptionStopsAllChains) {
  std::atomic<int> calls = 0;
  const auto density = [&](const double* x, double* g) {
    if (++calls == 500) throw std::logic_error("from the target");
    return standard_normal(x, g);
  };
  EXPECT_THROW(sample(density, {0}, {.warmup = 1'000'000'000}), std::logic_error);
  const auto poll = [](std::int64_t) -> bool { throw std::logic_error("from the poll"); };
  EXPECT_THROW(sample(standard_normal, {0}, {.warmup = 1'000'000'000}, poll), std::logic_error);
}

TEST(Sampler, NamesTheCauseOfAFailure) {
  const auto plane = [](double value, double slope) -> Density {
    return [=](const double* x, double* g) {
      g[0] = slope;
      return value + (std::isnan(slope) ? 0 : slope * x[0]);
    };
  };
  const auto unused = [](const double* x, double* g) {
    g[1] = 0;
    return standard_normal(x, g);
  };
  const std::vector<std::pair<std::string, const char*>> cases = {
      {error_of(plane(0, 0), {0}), "the density is flat"},
      {error_of(plane(0, -1), {0}), "improper"},
      {error_of(unused, {0, 0}), "element 1 of the parameters"},
      {error_of(plane(-INFINITY, 0), {0}), "the log density is -inf"},
      {error_of(plane(0, NAN), {0}), "element 0 of the log density's gradient"},
      {error_of(standard_normal, {NAN}), "element 0 of the initial point"},
      {error_of(standard_normal, {}), "no elements"},
      {error_of(standard_normal, {0}, {.chains = 0}), "chains"},
      {error_of(standard_normal, {0}, {.warmup = -1}), "warmup"},
      {error_of(standard_normal, {0}, {.draws = 0}), "draws"},
      {error_of(standard_normal, {0}, {.draws = INT64_MAX}), "too many"},
      {error_of(standard_normal, {0}, {.target_accept = 1}), "target_accept"},
      {error_of(standard_normal, {0}, {.max_tree_depth = 0}), "max_tree_depth"},
  };
  for (const auto& [message, cause] : cases) {
    EXPECT_NE(message.find(cause), std::string::npos) << message << " lacks " << cause;
  }
}

}  // namespace
}  // namespace steppe::detail

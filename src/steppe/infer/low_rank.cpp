#include "steppe/infer/low_rank.h"

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <functional>
#include <limits>
#include <utility>

#include "steppe/backend/cpu/runtime/lapack.h"
#include "steppe/core/error.h"
#include "steppe/ops/elementwise/elementwise.h"
#include "steppe/ops/linalg/factorizations.h"
#include "steppe/ops/linalg/linalg.h"
#include "steppe/ops/linalg/matmul.h"
#include "steppe/ops/reduce/reduce.h"
#include "steppe/ops/shape/copy.h"
#include "steppe/ops/shape/factory.h"
#include "steppe/ops/shape/join.h"
#include "steppe/ops/shape/view.h"

namespace steppe::detail::hmc {
namespace {

constexpr std::size_t kFewestDraws = 8;
constexpr std::int64_t kCoverableDimension = 256;
// Relative to the mean variance. It decides only the directions that the draws do not reach.
constexpr double kRidge = 1e-6;
// Beyond this, Metric::inner would lose the energy to rounding.
constexpr double kExtremeVariance = 1e8;

// Rows of scaled draws and of their gradients.
struct Cloud {
  Tensor positions, gradients;

  Cloud times(const Tensor& matrix) const {
    return {matmul(positions, matrix), matmul(gradients, matrix)};
  }
  Cloud centred(std::int64_t first, std::int64_t count) const {
    const Tensor x = narrow(positions, 0, first, count), g = narrow(gradients, 0, first, count);
    return {x - mean(x, {0}), g - mean(g, {0})};
  }
};

Tensor transposed(const Tensor& matrix) { return transpose(matrix, 0, 1); }

// The covariance C that minimises the Fisher divergence solves C cov(gradients) C = cov(positions).
// Working on Cholesky factors keeps from squaring the condition numbers.
linalg::Eigenpairs fisher_covariance(const Cloud& cloud) {
  const std::int64_t n = cloud.positions.size(1);
  const Tensor x = matmul(transposed(cloud.positions), cloud.positions);
  const Tensor g = matmul(transposed(cloud.gradients), cloud.gradients);
  const Tensor identity = eye(n, n, {.dtype = DType::Float64});
  const Tensor ridge = identity * sum((x + g) * identity) * (kRidge / static_cast<double>(2 * n));
  const Tensor a = linalg::cholesky(x + ridge), b = linalg::cholesky(g + ridge);
  const linalg::Svd svd = linalg::svd(matmul(transposed(b), a));
  const Tensor root = matmul(a, transposed(svd.vh)) / sqrt(svd.s);
  return linalg::eigh(matmul(root, transposed(root)));
}

struct Spectrum {
  Tensor variances, directions;  // the directions are columns
};

// For a standard normal, position + gradient is zero. Along a direction of variance v, it has the
// variance v + 1 / v - 2, so its principal components are the directions to correct.
Tensor principal_residuals(const Cloud& cloud, std::int64_t count) {
  const Tensor residuals = cloud.positions + cloud.gradients;
  const Tensor weights = linalg::eigh(matmul(residuals, transposed(residuals))).vectors;
  const Tensor largest = narrow(weights, 1, weights.size(1) - count, count);
  return linalg::qr(matmul(transposed(residuals), largest)).q;
}

Spectrum spectrum_of(const Cloud& cloud) {
  const std::int64_t draws = cloud.positions.size(0), dimension = cloud.positions.size(1);
  // Where later windows will cover every direction, a rough fit of them all gets there sooner.
  if (draws * (dimension <= kCoverableDimension ? 2 : 1) > dimension) {
    const auto [values, vectors] = fisher_covariance(cloud);
    return {values, vectors};
  }
  // With fewer draws than dimensions, a fit in their whole span would mostly fit their noise.
  const Tensor basis = principal_residuals(cloud, draws / 2);
  const auto [values, vectors] = fisher_covariance(cloud.times(basis));
  return {values, matmul(basis, vectors)};
}

// Few draws show directions that are not there. Those have a variance near one in other draws, so
// each variance moves towards one as far as the last quarter of the draws says.
Spectrum validated_spectrum_of(const Cloud& cloud) {
  const std::int64_t count = cloud.positions.size(0);
  if (count >= 4 * cloud.positions.size(1)) return spectrum_of(cloud.centred(0, count));
  const std::int64_t held = std::max<std::int64_t>(count / 4, 3);
  Spectrum spectrum = spectrum_of(cloud.centred(0, count - held));
  const auto [x, g] = cloud.centred(count - held, held).times(spectrum.directions);
  const Tensor again = sqrt(sum(x * x, {0}) / sum(g * g, {0}));
  const Tensor one = ones_like(again);
  spectrum.variances =
      minimum(maximum(again, minimum(spectrum.variances, one)), maximum(spectrum.variances, one));
  return spectrum;
}

double distance_from_one(double variance) { return std::max(variance, 1 / variance); }

// How many of the first `variances` to correct. The steps for an effective draw of a Gaussian go as
// its largest deviation times the 4-norm of the inverse deviations.
std::size_t best_rank(const Vector& variances, std::size_t dimension, double direction_cost) {
  const double cutoff = dimension <= 64 ? 1.5 : 2;  // more dimensions make more noise
  std::size_t best = 0;
  double least_work = std::numeric_limits<double>::infinity();
  double widest = 1, stiffness = static_cast<double>(dimension);
  for (std::size_t rank = variances.size(); rank > 0; --rank) {
    const double variance = variances[rank - 1];
    const double work =
        std::sqrt(widest * std::sqrt(stiffness)) * (1 + direction_cost * static_cast<double>(rank));
    if (distance_from_one(variance) > cutoff && work < least_work) {
      least_work = work;
      best = rank;
    }
    widest = std::max(widest, variance);
    stiffness += 1 / (variance * variance) - 1;
  }
  return direction_cost > 0 && std::sqrt(widest * std::sqrt(stiffness)) < least_work ? 0 : best;
}

LowRank most_useful(const Spectrum& spectrum, double direction_cost) {
  const Tensor variances = contiguous(spectrum.variances);
  std::vector<std::pair<double, std::int64_t>> order;
  for (std::int64_t j = 0; j < variances.numel(); ++j) {
    const double variance = variances.data<double>()[j];
    if (std::isnan(variance)) continue;
    order.emplace_back(std::clamp(variance, 1 / kExtremeVariance, kExtremeVariance), j);
  }
  std::ranges::stable_sort(order, std::greater{},
                           [](const auto& entry) { return distance_from_one(entry.first); });
  LowRank result;
  for (const auto& entry : order) result.variances.push_back(entry.first);
  const std::int64_t dimension = spectrum.directions.size(0);
  result.variances.resize(best_rank(result.variances, dimension, direction_cost));
  for (std::size_t j = 0; j < result.variances.size(); ++j) {
    const Tensor direction = contiguous(select(spectrum.directions, 1, order[j].second));
    const double* const values = direction.data<double>();
    result.directions.insert(result.directions.end(), values, values + dimension);
  }
  return result;
}

Cloud scaled_cloud(std::span<const Point* const> draws, const Vector& scales) {
  const Dims sizes{std::ssize(draws), std::ssize(scales)};
  const Cloud cloud{empty(sizes, {.dtype = DType::Float64}),
                    empty(sizes, {.dtype = DType::Float64})};
  auto* x = cloud.positions.data<double>();
  auto* g = cloud.gradients.data<double>();
  for (const Point* const draw : draws) {
    for (std::size_t i = 0; i < scales.size(); ++i) {
      *x++ = draw->position[i] / scales[i];
      *g++ = draw->gradient[i] * scales[i];
    }
  }
  // A gradient that never changes says nothing: the coordinate is held in by the support's edges.
  const Tensor is_constant = all(eq(cloud.gradients, select(cloud.gradients, 0, 0)), {0});
  return {cloud.positions, where(is_constant, -cloud.positions, cloud.gradients)};
}

}  // namespace

bool can_estimate_low_rank() {
  static const bool found = [] {
    try {
      return cpu::find_lapack_routine("dsyevd") != nullptr;
    } catch (const Error&) {
      return false;
    }
  }();
  return found;
}

LowRank estimate_low_rank(std::span<const Point* const> draws, const Vector& scales,
                          double direction_cost) {
  if (draws.size() < kFewestDraws) return {};
  try {
    return most_useful(validated_spectrum_of(scaled_cloud(draws, scales)), direction_cost);
  } catch (const linalg::LinAlgError&) {
    return {};  // The draws are all the same, or their squares overflow.
  }
}

}  // namespace steppe::detail::hmc

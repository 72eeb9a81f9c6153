#include "steppe/infer/low_rank.h"

#include <algorithm>
#include <cmath>
#include <cstdint>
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
// Relative to the mean variance. It decides only the directions that the draws do not reach.
const double kRidge = 1e-6;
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

Spectrum spectrum_of(const Cloud& cloud) {
  if (2 * cloud.positions.size(0) >= cloud.positions.size(1)) {
    const auto [values, vectors] = fisher_covariance(cloud);
    return {values, vectors};
  }
  const Tensor basis = linalg::qr(transposed(cat({cloud.positions, cloud.gradients}, 0))).q;
  const auto [values, vectors] = fisher_covariance(cloud.times(basis));
  return {values, matmul(basis, vectors)};
}

// Few draws show directions that are not there. Those have a variance near one in other draws.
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

LowRank most_extreme(const Spectrum& spectrum, double cutoff, std::size_t max_rank) {
  const Tensor variances = contiguous(spectrum.variances);
  const double* const variance = variances.data<double>();
  std::vector<std::pair<double, std::int64_t>> order;
  for (std::int64_t j = 0; j < variances.numel(); ++j) {
    const double factor = std::max(variance[j], 1 / variance[j]);
    if (factor > cutoff) order.emplace_back(-factor, j);
  }
  std::ranges::sort(order);
  order.resize(std::min(order.size(), max_rank));
  LowRank result;
  for (const auto& [factor, j] : order) {
    const Tensor direction = contiguous(select(spectrum.directions, 1, j));
    const double* const values = direction.data<double>();
    result.directions.insert(result.directions.end(), values, values + direction.numel());
    result.variances.push_back(std::clamp(variance[j], 1 / kExtremeVariance, kExtremeVariance));
  }
  return result;
}

}  // namespace

bool LowRankEstimator::is_available() {
  static const bool found = [] {
    try {
      return cpu::find_lapack_routine("dsyevd") != nullptr;
    } catch (const Error&) {
      return false;
    }
  }();
  return found;
}

void LowRankEstimator::add(const Point& point) {
  const std::size_t offset = added_++ % capacity_ * dimension_;
  positions_.resize(std::max(positions_.size(), offset + dimension_));
  gradients_.resize(positions_.size());
  std::ranges::copy(point.position, &positions_[offset]);
  std::ranges::copy(point.gradient, &gradients_[offset]);
}

LowRank LowRankEstimator::estimate(const Vector& scales, std::size_t draws,
                                   std::size_t max_rank) const {
  draws = std::min({draws, added_, capacity_});
  if (draws < kFewestDraws) return {};
  const Dims sizes{static_cast<std::int64_t>(draws), static_cast<std::int64_t>(dimension_)};
  const Cloud cloud{empty(sizes, {.dtype = DType::Float64}),
                    empty(sizes, {.dtype = DType::Float64})};
  for (std::size_t row = 0; row < draws; ++row) {
    const std::size_t offset = (added_ - draws + row) % capacity_ * dimension_;
    double* const x = cloud.positions.data<double>() + row * dimension_;
    double* const g = cloud.gradients.data<double>() + row * dimension_;
    for (std::size_t i = 0; i < dimension_; ++i) {
      x[i] = positions_[offset + i] / scales[i];
      g[i] = gradients_[offset + i] * scales[i];
    }
  }
  try {
    const double cutoff = dimension_ <= 128 ? 1.5 : 2;
    return most_extreme(validated_spectrum_of(cloud), cutoff, max_rank);
  } catch (const linalg::LinAlgError&) {
    return {};  // The draws are all the same, or their squares overflow.
  }
}

}  // namespace steppe::detail::hmc

#include "steppe/ops/fft/windows.h"

#include <algorithm>
#include <cmath>
#include <numbers>
#include <vector>

#include "steppe/dispatch/settings.h"
#include "steppe/ops/detail/prelude.h"
#include "steppe/ops/elementwise/elementwise.h"
#include "steppe/ops/shape/copy.h"

namespace steppe {
namespace detail {
namespace {

// Works in float64, since most windows are small differences at their ends.
class WindowMaker {
 public:
  WindowMaker(const char* op, int64_t length, bool periodic, const TensorOptions& options)
      : length_(length),
        middle_(static_cast<double>(periodic ? length : length - 1) / 2),
        dtype_(options.dtype.value_or(default_dtype())),
        options_(options) {
    if (length < 0) fail(op, ": expected a length that is not negative, but got ", length);
    if (!is_floating(dtype_)) fail(op, ": expected a floating dtype, but got ", dtype_);
    checked_numel(op, {length});
  }

  double middle() const { return middle_; }

  // (k - center) * step for each point k.
  Tensor offsets(double center, double step) const {
    const Tensor places = arange(0, length_, 1, {.dtype = DType::Float64});
    return mul_(sub_(places, center), step);
  }

  template <class Shape>
  Tensor make(const Shape& shape) const {
    return finish(length_ > 1 ? shape() : ones({length_}));
  }

  Tensor finish(const Tensor& values) const {
    return finish_factory(to(values, options_.device.value_or(Device{}), dtype_), options_);
  }

 private:
  int64_t length_;
  double middle_;
  DType dtype_;
  const TensorOptions& options_;
};

Tensor sum_of_cosines(const char* op, int64_t length, bool periodic,
                      std::span<const double> weights, const TensorOptions& options) {
  const WindowMaker maker(op, length, periodic, options);
  if (weights.empty()) fail<ErrorKind::Value>(op, ": expected at least one weight");
  return maker.make([&] {
    if (weights.size() == 1) return full({length}, weights[0], {.dtype = DType::Float64});
    const Tensor angles = maker.offsets(maker.middle(), std::numbers::pi / maker.middle());
    const Tensor sum = add_(mul_(cos(angles), weights[1]), weights[0]);
    for (int64_t k = 2; k < std::ssize(weights); ++k) add_(sum, cos_(angles * k), weights[k]);
    return sum;
  });
}

// I0(beta sqrt(v)) / I0(beta) for v from 0 to 1, as a polynomial in v, highest power first. Its
// terms are all positive, so nothing cancels.
std::vector<double> kaiser_polynomial(double beta) {
  std::vector<double> terms{1};
  double sum = 1;
  for (int k = 1; terms.back() > sum * 0x1p-54; ++k) {
    terms.push_back(terms.back() * (beta * beta / (4.0 * k * k)));
    sum += terms.back();
  }
  for (double& term : terms) term /= sum;
  std::ranges::reverse(terms);
  return terms;
}

}  // namespace
}  // namespace detail

Tensor hann_window(int64_t length, bool periodic, const TensorOptions& options) {
  return sum_of_cosines("hann_window", length, periodic, {{0.5, 0.5}}, options);
}

Tensor hamming_window(int64_t length, bool periodic, double alpha, double beta,
                      const TensorOptions& options) {
  return sum_of_cosines("hamming_window", length, periodic, {{alpha, beta}}, options);
}

Tensor blackman_window(int64_t length, bool periodic, const TensorOptions& options) {
  return sum_of_cosines("blackman_window", length, periodic, {{0.42, 0.5, 0.08}}, options);
}

Tensor general_cosine_window(int64_t length, bool periodic, std::span<const double> weights,
                             const TensorOptions& options) {
  return sum_of_cosines("general_cosine_window", length, periodic, weights, options);
}

Tensor bartlett_window(int64_t length, bool periodic, const TensorOptions& options) {
  const WindowMaker maker("bartlett_window", length, periodic, options);
  const double middle = maker.middle();
  return maker.make([&] {
    const double end = static_cast<double>(length) - middle;
    return div_(sub_(abs_(arange(-middle, end, 1, {.dtype = DType::Float64})), middle), -middle);
  });
}

Tensor cosine_window(int64_t length, bool periodic, const TensorOptions& options) {
  const WindowMaker maker("cosine_window", length, periodic, options);
  const double step = std::numbers::pi / (2 * maker.middle() + 1);
  return maker.make([&] { return sin_(maker.offsets(-0.5, step)); });
}

Tensor kaiser_window(int64_t length, bool periodic, double beta, const TensorOptions& options) {
  const WindowMaker maker("kaiser_window", length, periodic, options);
  constexpr double kLargestBeta = 700;  // I0 soon overflows
  if (!(std::abs(beta) <= kLargestBeta)) {
    fail<ErrorKind::Value>("kaiser_window: expected beta of at most 700, but got ", beta);
  }
  return maker.make([&] {
    const std::vector<double> terms = kaiser_polynomial(beta);
    const double middle = maker.middle();
    const int64_t last = periodic ? length : length - 1;
    std::vector<double> values(last + 1);
    constexpr int64_t kTogether = 16;  // points, whose chains of products overlap
    for (int64_t first = 0; 2 * first <= last; first += kTogether) {
      double places[kTogether], sums[kTogether] = {};
      for (int64_t i = 0; i < kTogether; ++i) {
        const double rise = static_cast<double>(first + i) / middle;
        places[i] = rise * (2 - rise);
      }
      for (const double term : terms) {
        for (int64_t i = 0; i < kTogether; ++i) sums[i] = sums[i] * places[i] + term;
      }
      for (int64_t k = first; k < first + kTogether && 2 * k <= last; ++k) {
        values[k] = values[last - k] = sums[k - first];
      }
    }
    return from_values(values.data(), length, DType::Float64, {length});
  });
}

Tensor gaussian_window(int64_t length, bool periodic, double deviation,
                       const TensorOptions& options) {
  const WindowMaker maker("gaussian_window", length, periodic, options);
  if (!(deviation > 0)) {
    fail<ErrorKind::Value>("gaussian_window: expected a positive std, but got ", deviation);
  }
  return maker.make([&] {
    const Tensor z = maker.offsets(maker.middle(), 1 / deviation);
    return exp_(mul_(z * z, -0.5));
  });
}

Tensor exponential_window(int64_t length, bool periodic, std::optional<double> center, double tau,
                          const TensorOptions& options) {
  const WindowMaker maker("exponential_window", length, periodic, options);
  if (!(tau > 0)) {
    fail<ErrorKind::Value>("exponential_window: expected a positive tau, but got ", tau);
  }
  if (center && !periodic) {
    fail<ErrorKind::Value>("exponential_window: a symmetric window cannot be given a center");
  }
  const auto shape = [&] {
    return exp_(neg_(abs_(maker.offsets(center.value_or(maker.middle()), 1 / tau))));
  };
  return center ? maker.finish(shape()) : maker.make(shape);
}

}  // namespace steppe

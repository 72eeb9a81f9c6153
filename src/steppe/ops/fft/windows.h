#pragma once

#include <optional>
#include <span>

#include "steppe/ops/shape/factory.h"

// Windows for spectral analysis. A periodic one is the symmetric one that is longer by one, without
// its last point. A window of one point is 1.
namespace steppe {

Tensor hann_window(std::int64_t length, bool periodic = true, const TensorOptions& options = {});
Tensor hamming_window(std::int64_t length, bool periodic = true, double alpha = 0.54,
                      double beta = 0.46, const TensorOptions& options = {});
Tensor blackman_window(std::int64_t length, bool periodic = true,
                       const TensorOptions& options = {});
// The sum over k of weights[k] cos(k x), for x from -pi to pi.
Tensor general_cosine_window(std::int64_t length, bool periodic, std::span<const double> weights,
                             const TensorOptions& options = {});
Tensor bartlett_window(std::int64_t length, bool periodic = true,
                       const TensorOptions& options = {});
// Half a period of a sine, taken at the middles of its steps.
Tensor cosine_window(std::int64_t length, bool periodic = true, const TensorOptions& options = {});
Tensor kaiser_window(std::int64_t length, bool periodic = true, double beta = 12,
                     const TensorOptions& options = {});
Tensor gaussian_window(std::int64_t length, bool periodic = true, double deviation = 1,
                       const TensorOptions& options = {});
// exp(-|k - center| / tau). Only a periodic one may have its center away from the middle.
Tensor exponential_window(std::int64_t length, bool periodic = true,
                          std::optional<double> center = {}, double tau = 1,
                          const TensorOptions& options = {});

}  // namespace steppe

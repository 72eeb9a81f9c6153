#pragma once

#include <numbers>

#include "steppe/ops/detail/layer_parts.h"

// What the gradients of erf and erfc share.
namespace steppe::detail {

inline Tensor erf_curvature(const Tensor& x, double /*unused*/) {
  return exp(-square(x)) * x * (-4 * std::numbers::inv_sqrtpi);
}

inline Tensor erf_gradient(const Tensor& grad, const Tensor& x) {
  return chain<Formula::erf_backward, erf_curvature>(grad, x);
}

}  // namespace steppe::detail

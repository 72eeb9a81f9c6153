#pragma once

#include <cstdint>

#include "steppe/ops/elementwise/elementwise.h"

// Special functions of each element. Integers give the default dtype.
namespace steppe {

// log |gamma(x)|, and its first derivative.
Tensor lgamma(const Tensor& input);
Tensor lgamma_(const Tensor& input);
Tensor digamma(const Tensor& input);
Tensor digamma_(const Tensor& input);
// The nth derivative of digamma, for n from 0 to 170.
Tensor polygamma(std::int64_t n, const Tensor& input);
Tensor polygamma_(const Tensor& input, std::int64_t n);

// The regularised lower and upper incomplete gamma functions. `input` is the shape, and has no
// gradient.
Tensor igamma(const Tensor& input, const Tensor& other);
Tensor igamma_(const Tensor& input, const Tensor& other);
Tensor igammac(const Tensor& input, const Tensor& other);
Tensor igammac_(const Tensor& input, const Tensor& other);

Tensor erfc(const Tensor& input);
Tensor erfc_(const Tensor& input);
Tensor erfinv(const Tensor& input);
Tensor erfinv_(const Tensor& input);
// The quantile of the standard normal distribution.
Tensor ndtri(const Tensor& input);

// input * log(other) and input * log1p(other), or 0 where input is 0 and other is not NaN.
Tensor xlogy(const TensorOrScalar& input, const TensorOrScalar& other);
Tensor xlogy_(const Tensor& input, const TensorOrScalar& other);
Tensor xlog1py(const TensorOrScalar& input, const TensorOrScalar& other);

// exp(x^2) erfc(x), and the logarithm of the standard normal distribution function.
Tensor erfcx(const Tensor& input);
Tensor log_ndtr(const Tensor& input);

// The sum of (other + i)^-input over all i from 0. `input` has no gradient.
Tensor zeta(const TensorOrScalar& input, const TensorOrScalar& other);

// The logarithm of the multivariate gamma function of dimension p.
Tensor mvlgamma(const Tensor& input, std::int64_t p);
Tensor mvlgamma_(const Tensor& input, std::int64_t p);

}  // namespace steppe

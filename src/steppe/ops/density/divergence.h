#pragma once

#include "steppe/core/tensor.h"

// The parts of entropies and divergences, in forms that do not cancel.
namespace steppe::detail {

// lgamma(a) - (a log(a) - a), and its derivative digamma(a) - log(a), for a positive a.
Tensor lgamma_rest(const Tensor& a);
Tensor digamma_rest(const Tensor& a);

// p log(p / q) - p + q, given log(q / p). Over all outcomes the masses cancel. With them no term is
// negative, and the errors of normalising p and q drop out to first order.
Tensor divergence_terms(const Tensor& p, const Tensor& q, const Tensor& log_ratio);

}  // namespace steppe::detail

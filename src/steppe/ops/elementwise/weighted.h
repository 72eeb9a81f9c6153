#pragma once

#include "steppe/core/tensor.h"

// Arithmetic in which a weight of zero wins over an infinity, so that a masked entry, such as a log
// probability of -inf, makes no NaN. A NaN is kept.
namespace steppe::detail {

// weight * x, or 0 for 0 * inf.
Tensor weighted_mul(const Tensor& weight, const Tensor& x);
// weight / x, or 0 for 0 / 0.
Tensor weighted_div(const Tensor& weight, const Tensor& x);

// weighted_mul for a term of an expectation. A mass that has won gets no gradient: it would be
// infinite, and whatever made the zero, such as a softmax, would turn that into NaN.
Tensor mass_times(const Tensor& mass, const Tensor& x);

}  // namespace steppe::detail

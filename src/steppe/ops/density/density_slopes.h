#pragma once

#include "steppe/backend/math/density_list.h"
#include "steppe/graph/node.h"

namespace steppe::detail {

// The gradient of a log density, whose operands are saved, as ordinary ops. It is slower than the
// kernel, but can be differentiated and runs on any device.
void give_composed_slopes(Density density, Backward& b);

// The variance of the von Mises family, and the mean of the continuous Bernoulli one.
Tensor circular_variance(const Tensor& concentration);
Tensor tilted_mean(const Tensor& logits);

}  // namespace steppe::detail

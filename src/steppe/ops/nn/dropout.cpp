#include "steppe/ops/nn/dropout.h"

#include <algorithm>
#include <cmath>

#include "steppe/dispatch/allocate.h"
#include "steppe/ops/detail/prelude.h"
#include "steppe/ops/random/sample.h"

namespace steppe {

namespace {

constexpr double kSeluLimit = 1.7580993408473766;

// `scale` for what is kept and 0 for the rest. It has the input's layout, and is drawn in the order
// of memory, so the product is one straight pass.
Tensor draw_factors(const Tensor& input, double p, double scale, bool channels,
                    const Generator& generator) {
  Dims sizes(input.sizes());
  if (channels) std::fill(sizes.begin() + 2, sizes.end(), 1);
  Tensor factors = channels ? allocate(sizes, input.dtype(), input.device()) : allocate_like(input);
  fill_by_chance(factors.is_contiguous() ? factors : alias(factors, {factors.numel()}, {1}, 0),
                 1 - p, scale, generator);
  return factors;
}

}  // namespace

Tensor dropout(const Tensor& input, double p, const DropoutOptions& options,
               const Generator& generator) {
  if (!(p >= 0 && p <= 1)) {
    fail<ErrorKind::Value>("dropout: expected a probability from 0 to 1, but got ", p);
  }
  if (!options.train || p == 0 || input.numel() == 0) return input;
  const auto scaled_by = [&](const TensorOrScalar& factors) {
    return options.inplace ? mul_(input, factors) : mul(input, factors);
  };
  if (p == 1) return scaled_by(false);
  if (!is_floating(input.dtype())) {
    fail("dropout: expected a floating input, but got ", input.dtype());
  }
  if (options.channels && input.dim() < 2) {
    fail("dropout: channels need an input of at least 2 dimensions, but got shape ", input.sizes());
  }
  const double scale =
      options.alpha ? 1 / std::sqrt((kSeluLimit * kSeluLimit * p + 1) * (1 - p)) : 1 / (1 - p);
  const Tensor factors = draw_factors(input, p, scale, options.channels, generator);
  Tensor result = scaled_by(factors);
  if (options.alpha) add_(result, factors - scale * (1 - p), kSeluLimit);
  return result;
}

}  // namespace steppe

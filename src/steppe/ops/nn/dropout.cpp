#include "steppe/ops/nn/dropout.h"

#include <algorithm>
#include <cmath>

#include "steppe/dispatch/allocate.h"
#include "steppe/ops/detail/layer_parts.h"
#include "steppe/ops/detail/prelude.h"
#include "steppe/ops/index/index.h"
#include "steppe/ops/nn/activation/activation.h"
#include "steppe/ops/nn/activation/softmax.h"
#include "steppe/ops/random/sample.h"
#include "steppe/ops/shape/view.h"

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

void check_rrelu(const Tensor& input, double lower, double upper) {
  check_floating("rrelu", input);
  if (!(lower <= upper) || std::isinf(lower) || std::isinf(upper)) {
    fail("rrelu: expected finite bounds with lower <= upper, but got ", lower, " and ", upper);
  }
}

Tensor draw_slopes(const Tensor& input, double lower, double upper) {
  return masked_fill_(uniform_(allocate_like(input), lower, upper), input > 0, 1);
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

Tensor rrelu(const Tensor& input, double lower, double upper, bool training) {
  check_rrelu(input, lower, upper);
  return contiguous(training ? input * draw_slopes(input, lower, upper)
                             : leaky_relu(input, (lower + upper) / 2));
}

Tensor rrelu_(const Tensor& input, double lower, double upper, bool training) {
  check_rrelu(input, lower, upper);
  return training ? mul_(input, draw_slopes(input, lower, upper))
                  : leaky_relu_(input, (lower + upper) / 2);
}

Tensor gumbel_softmax(const Tensor& logits, double tau, bool hard, int64_t dim) {
  const Tensor x = widened(check_floating("gumbel_softmax", logits));
  // A uniform draw of 0 would give an infinite one.
  const Tensor draws = clamp_(rand(x.sizes(), {x.dtype(), x.device()}), 1e-30);
  const Tensor soft = to(softmax((x - log_(neg_(log_(draws)))) / tau, dim), logits.dtype());
  if (!hard) return soft;
  const Tensor chosen = scatter_(zeros_like(soft), dim, argmax(soft, dim, true), 1);
  return chosen + (soft - detach(soft));
}

}  // namespace steppe

#pragma once

#include <cstdint>
#include <string_view>

#include "steppe/ops/elementwise/elementwise.h"
#include "steppe/ops/random/random.h"

// Draws from distributions, one for each element of the broadcast parameters. Only gamma and
// Dirichlet draws have a gradient other than zero.
namespace steppe {

// 1 with the given probability, else 0.
Tensor bernoulli(const Tensor& probability, const Generator& generator = default_generator());
Tensor poisson(const Tensor& rate, const Generator& generator = default_generator());
// A fraction of `count` is dropped.
Tensor binomial(const Tensor& count, const Tensor& probability,
                const Generator& generator = default_generator());
// At least one argument is a tensor.
Tensor normal(const TensorOrScalar& mean, const TensorOrScalar& std,
              const Generator& generator = default_generator());

// Of scale 1, and never below the dtype's smallest normal number. The gradient is that of the
// draw's quantile.
Tensor standard_gamma(const Tensor& concentration,
                      const Generator& generator = default_generator());
// Points of the simplex along the last dimension, strictly between 0 and 1.
Tensor sample_dirichlet(const Tensor& concentration,
                        const Generator& generator = default_generator());

// Indices into each row of a 1-d or 2-d tensor of weights, which need not sum to 1.
Tensor multinomial(const Tensor& weights, std::int64_t num_samples, bool replacement = false,
                   const Generator& generator = default_generator());

// In place. An element's value does not depend on the target's strides.
Tensor bernoulli_(const Tensor& target, const TensorOrScalar& probability = 0.5,
                  const Generator& generator = default_generator());
Tensor exponential_(const Tensor& target, double rate = 1,
                    const Generator& generator = default_generator());
// The number of trials up to the first success. The target may hold integers.
Tensor geometric_(const Tensor& target, double p, const Generator& generator = default_generator());
Tensor cauchy_(const Tensor& target, double median = 0, double sigma = 1,
               const Generator& generator = default_generator());
// The arguments are those of the logarithm.
Tensor log_normal_(const Tensor& target, double mean = 1, double std = 2,
                   const Generator& generator = default_generator());

namespace detail {

// Fills a fresh contiguous tensor with `value` at the given chance, and with 0 otherwise.
void fill_by_chance(const Tensor& result, double chance, double value, const Generator& generator);

// Throws unless all of a bool tensor is true. A kernel does so, so a replay checks too.
void require(const Tensor& conditions, ErrorKind error, std::string_view message);

}  // namespace detail
}  // namespace steppe

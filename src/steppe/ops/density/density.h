#pragma once

#include <span>

#include "steppe/ops/elementwise/elementwise.h"

// The log density or log mass of each scalar family, in one kernel. Arguments broadcast, and each
// may be a number. With `validate`, a parameter outside its range or a value outside the support
// throws ErrorKind::Value.
namespace steppe {

#define STEPPE_LOG_PROB(family, ...) \
  Tensor family##_log_prob(const TensorOrScalar& value, __VA_ARGS__, bool validate = true)

STEPPE_LOG_PROB(normal, const TensorOrScalar& loc, const TensorOrScalar& scale);
STEPPE_LOG_PROB(log_normal, const TensorOrScalar& loc, const TensorOrScalar& scale);
STEPPE_LOG_PROB(half_normal, const TensorOrScalar& scale);
STEPPE_LOG_PROB(cauchy, const TensorOrScalar& loc, const TensorOrScalar& scale);
STEPPE_LOG_PROB(half_cauchy, const TensorOrScalar& scale);
STEPPE_LOG_PROB(student_t, const TensorOrScalar& df, const TensorOrScalar& loc,
                const TensorOrScalar& scale);
STEPPE_LOG_PROB(laplace, const TensorOrScalar& loc, const TensorOrScalar& scale);
// The interval includes `low` and not `high`.
STEPPE_LOG_PROB(uniform, const TensorOrScalar& low, const TensorOrScalar& high);
STEPPE_LOG_PROB(exponential, const TensorOrScalar& rate);
STEPPE_LOG_PROB(gamma, const TensorOrScalar& concentration, const TensorOrScalar& rate);
STEPPE_LOG_PROB(beta, const TensorOrScalar& concentration1, const TensorOrScalar& concentration0);
STEPPE_LOG_PROB(bernoulli, const TensorOrScalar& probs);
STEPPE_LOG_PROB(bernoulli_logits, const TensorOrScalar& logits);
STEPPE_LOG_PROB(binomial, const TensorOrScalar& total_count, const TensorOrScalar& probs);
STEPPE_LOG_PROB(binomial_logits, const TensorOrScalar& total_count, const TensorOrScalar& logits);
STEPPE_LOG_PROB(poisson, const TensorOrScalar& rate);
#undef STEPPE_LOG_PROB

namespace detail {

enum class Density : std::uint8_t;

// The operands are the value and then the parameters.
Tensor log_prob(Density density, TensorRefs operands, bool validate);

// Makes a distribution's parameters floating tensors of one shape, and checks their values.
void prepare_parameters(Density density, std::span<Tensor> parameters, bool validate);

}  // namespace detail
}  // namespace steppe

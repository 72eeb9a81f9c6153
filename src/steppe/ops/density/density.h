#pragma once

#include <span>

#include "steppe/ops/elementwise/elementwise.h"

// The log density or log mass of each scalar family, in one kernel. Arguments broadcast, and each
// may be a number. With `validate`, a parameter outside its range or a value outside the support
// throws ErrorKind::Value.
namespace steppe {

Tensor normal_log_prob(const TensorOrScalar& value, const TensorOrScalar& loc,
                       const TensorOrScalar& scale, bool validate = true);
Tensor log_normal_log_prob(const TensorOrScalar& value, const TensorOrScalar& loc,
                           const TensorOrScalar& scale, bool validate = true);
Tensor half_normal_log_prob(const TensorOrScalar& value, const TensorOrScalar& scale,
                            bool validate = true);
Tensor cauchy_log_prob(const TensorOrScalar& value, const TensorOrScalar& loc,
                       const TensorOrScalar& scale, bool validate = true);
Tensor half_cauchy_log_prob(const TensorOrScalar& value, const TensorOrScalar& scale,
                            bool validate = true);
Tensor student_t_log_prob(const TensorOrScalar& value, const TensorOrScalar& df,
                          const TensorOrScalar& loc, const TensorOrScalar& scale,
                          bool validate = true);
Tensor laplace_log_prob(const TensorOrScalar& value, const TensorOrScalar& loc,
                        const TensorOrScalar& scale, bool validate = true);
// The interval includes `low` and not `high`.
Tensor uniform_log_prob(const TensorOrScalar& value, const TensorOrScalar& low,
                        const TensorOrScalar& high, bool validate = true);
Tensor exponential_log_prob(const TensorOrScalar& value, const TensorOrScalar& rate,
                            bool validate = true);
Tensor gamma_log_prob(const TensorOrScalar& value, const TensorOrScalar& concentration,
                      const TensorOrScalar& rate, bool validate = true);
Tensor beta_log_prob(const TensorOrScalar& value, const TensorOrScalar& concentration1,
                     const TensorOrScalar& concentration0, bool validate = true);
Tensor bernoulli_log_prob(const TensorOrScalar& value, const TensorOrScalar& probs,
                          bool validate = true);
Tensor bernoulli_logits_log_prob(const TensorOrScalar& value, const TensorOrScalar& logits,
                                 bool validate = true);
Tensor binomial_log_prob(const TensorOrScalar& value, const TensorOrScalar& total_count,
                         const TensorOrScalar& probs, bool validate = true);
Tensor binomial_logits_log_prob(const TensorOrScalar& value, const TensorOrScalar& total_count,
                                const TensorOrScalar& logits, bool validate = true);
Tensor poisson_log_prob(const TensorOrScalar& value, const TensorOrScalar& rate,
                        bool validate = true);
Tensor gumbel_log_prob(const TensorOrScalar& value, const TensorOrScalar& loc,
                       const TensorOrScalar& scale, bool validate = true);
Tensor weibull_log_prob(const TensorOrScalar& value, const TensorOrScalar& scale,
                        const TensorOrScalar& concentration, bool validate = true);
Tensor pareto_log_prob(const TensorOrScalar& value, const TensorOrScalar& scale,
                       const TensorOrScalar& alpha, bool validate = true);
Tensor generalized_pareto_log_prob(const TensorOrScalar& value, const TensorOrScalar& loc,
                                   const TensorOrScalar& scale, const TensorOrScalar& concentration,
                                   bool validate = true);
Tensor inverse_gamma_log_prob(const TensorOrScalar& value, const TensorOrScalar& concentration,
                              const TensorOrScalar& rate, bool validate = true);
Tensor fisher_snedecor_log_prob(const TensorOrScalar& value, const TensorOrScalar& df1,
                                const TensorOrScalar& df2, bool validate = true);
Tensor kumaraswamy_log_prob(const TensorOrScalar& value, const TensorOrScalar& concentration1,
                            const TensorOrScalar& concentration0, bool validate = true);
Tensor von_mises_log_prob(const TensorOrScalar& value, const TensorOrScalar& loc,
                          const TensorOrScalar& concentration, bool validate = true);
Tensor continuous_bernoulli_logits_log_prob(const TensorOrScalar& value,
                                            const TensorOrScalar& logits, bool validate = true);
Tensor logit_relaxed_bernoulli_logits_log_prob(const TensorOrScalar& value,
                                               const TensorOrScalar& temperature,
                                               const TensorOrScalar& logits, bool validate = true);
Tensor geometric_log_prob(const TensorOrScalar& value, const TensorOrScalar& probs,
                          bool validate = true);
Tensor geometric_logits_log_prob(const TensorOrScalar& value, const TensorOrScalar& logits,
                                 bool validate = true);
Tensor negative_binomial_log_prob(const TensorOrScalar& value, const TensorOrScalar& total_count,
                                  const TensorOrScalar& probs, bool validate = true);
Tensor negative_binomial_logits_log_prob(const TensorOrScalar& value,
                                         const TensorOrScalar& total_count,
                                         const TensorOrScalar& logits, bool validate = true);

namespace detail {

enum class Density : std::uint8_t;

// The operands are the value and then the parameters.
Tensor log_prob(Density density, TensorRefs operands, bool validate);

// Makes a distribution's parameters floating tensors of one shape, and checks their values.
void prepare_parameters(Density density, std::span<Tensor> parameters, bool validate);

}  // namespace detail
}  // namespace steppe

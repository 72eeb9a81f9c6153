#include "steppe/ops/density/density.h"

#include <algorithm>

#include "steppe/backend/calls/density.h"
#include "steppe/dispatch/allocate.h"
#include "steppe/dispatch/launch.h"
#include "steppe/dispatch/op.h"
#include "steppe/graph/graph.h"
#include "steppe/ops/density/density_slopes.h"
#include "steppe/ops/detail/pointwise.h"
#include "steppe/ops/detail/prelude.h"
#include "steppe/ops/elementwise/elementwise.h"
#include "steppe/ops/shape/copy.h"
#include "steppe/ops/shape/view.h"

namespace steppe {
namespace detail {
namespace {

using Operands = SmallVector<TensorRef, kMaxDensityOperands>;

constexpr Op kLogProb{"log_prob", "LogProbBackward0"};

// Whether the tensor has no say in the order of a result's dimensions.
bool is_row_major_or_repeated(const TensorImpl& tensor) {
  if (tensor.contiguous) return true;
  return std::ranges::all_of(tensor.strides, [](std::int64_t stride) { return stride == 0; });
}

Tensor allocate_following(IntList sizes, TensorRefs operands, DType dtype, Device device) {
  const auto is_plain = [](const Tensor& operand) {
    return is_row_major_or_repeated(operand.impl());
  };
  if (std::ranges::all_of(operands, is_plain)) return allocate(sizes, dtype, device);
  return allocate(sizes, strides_following_operands(sizes, operands), dtype, device);
}

void check_value_shape(const char* family, IntList value, IntList batch) {
  for (std::size_t d = 1; d <= std::min(value.size(), batch.size()); ++d) {
    const std::int64_t own = value[value.size() - d], other = batch[batch.size() - d];
    if (own == other || own == 1 || other == 1) continue;
    fail<ErrorKind::Value>(family, ": a value of shape ", value,
                           " does not broadcast with the batch shape ", batch);
  }
}

void widen(const char* family, Dims& sizes, const Tensor& tensor) {
  if (!broadcasts_to(tensor.sizes(), sizes)) broadcast_into(family, sizes, tensor.sizes());
}

// The first device that is not the CPU, if there is one.
template <class Tensors>
Device common_device(const Tensors& tensors) {
  for (const Tensor& tensor : tensors) {
    if (!tensor.device().is_cpu()) return tensor.device();
  }
  return {};
}

bool is_stranded_scalar(const Tensor& tensor, Device device) {
  return !device.is_cpu() && tensor.device().is_cpu() && tensor.dim() == 0;
}

void give_slopes(Density density, Backward& b) {
  const Tensor& grad = b.grad();
  if (is_grad_enabled() || !has_kernel<kernel::DensityBackward>(grad)) {
    return give_composed_slopes(density, b);
  }
  const int count = info_of(density).operand_count;
  Tensor saved[kMaxDensityOperands], slopes[kMaxDensityOperands];
  Operands inputs, outputs;
  for (int k = 0; k < count; ++k) {
    saved[k] = b.saved(k);
    inputs.emplace_back(saved[k]);
  }
  for (int k = 0; k < count; ++k) {
    if (b.wants(k)) {
      slopes[k] = allocate_following(grad.sizes(), inputs, grad.dtype(), grad.device());
    }
    outputs.emplace_back(slopes[k]);
  }
  launch<kernel::DensityBackward>({density, grad.dtype(), false}, {outputs}, {inputs, grad});
  for (int k = 0; k < count; ++k) b.give(k, std::move(slopes[k]));
}

// `operands` are on the device, or are numbers.
Tensor run_log_prob(Density density, TensorRefs operands, Device device, bool validate) {
  const char* family = info_of(density).name;
  Dims sizes;
  for (const Tensor& parameter : operands.subspan(1)) widen(family, sizes, parameter);
  if (validate) check_value_shape(family, operands[0]->sizes(), sizes);
  widen(family, sizes, operands[0]);

  const DType common = common_dtype(operands);
  const DType dtype = is_floating(common) ? common : default_dtype();
  Tensor result = allocate_following(sizes, operands, dtype, device);
  launch<kernel::DensityForward>({density, dtype, validate}, {result}, {operands});
  const auto needs_grad = [](const Tensor& operand) { return operand.requires_grad(); };
  if (std::ranges::any_of(operands, needs_grad) && is_grad_enabled()) {
    record(kLogProb.node_name, {result}, operands, operands,
           [density](Backward& b) { give_slopes(density, b); });
  }
  return result;
}

// The kernels clamp a probability by the rounding step of the type that they compute in. This is
// the step of its own dtype where that is coarser, and otherwise 0.
double coarser_step(Density density, TensorRefs operands) {
  if (density != Density::Bernoulli && density != Density::Binomial) return 0;
  const Tensor& probs = operands.back();
  if (is_half(probs.dtype())) return probs.dtype() == DType::Float16 ? 0x1p-10 : 0x1p-7;
  // Among many trials, the step of float32 would add to their mean.
  if (density == Density::Binomial || probs.dtype() != DType::Float32) return 0;
  return common_dtype(operands) == DType::Float64 ? 0x1p-23 : 0;
}

// The dtype that numbers and integer tensors take among these parameters.
DType floating_dtype(std::span<const Tensor> parameters) {
  for (const Tensor& parameter : parameters) {
    if (!parameter.impl().is_number && is_floating(parameter.dtype())) return parameter.dtype();
  }
  return default_dtype();
}

void validate_on_device(Density density, std::span<const Tensor> parameters) {
  const Tensor absent;
  Operands operands{absent};
  for (const Tensor& parameter : parameters) operands.emplace_back(parameter);
  const bool is_wide = std::ranges::any_of(
      parameters, [](const Tensor& parameter) { return parameter.dtype() == DType::Float64; });
  const DensityParams params{density, is_wide ? DType::Float64 : DType::Float32, true};
  launch<kernel::DensityForward>(params, {absent}, {operands});
}

}  // namespace

Tensor log_prob(Density density, TensorRefs operands, bool validate) {
  if (has_op_mode()) {
    // PyTorch's is a loss, which autocast widens.
    const char* name = density == Density::Bernoulli || density == Density::BernoulliOfLogits
                           ? "bernoulli_log_prob"
                           : kLogProb.name;
    return call_in_mode(
        {name, kLogProb.node_name},
        [&](TensorRefs chosen) { return log_prob(density, chosen, validate); }, operands);
  }
  const Device device = common_device(operands);
  const double step = coarser_step(density, operands);
  if (device.is_cpu() && step == 0) return run_log_prob(density, operands, device, validate);
  Tensor moved[kMaxDensityOperands];
  Operands placed;
  for (const Tensor& operand : operands) {
    const bool moves = is_stranded_scalar(operand, device) && !operand.impl().is_number;
    Tensor& slot = moved[placed.size()];
    slot = moves ? to(operand, device) : operand;
    placed.emplace_back(slot);
  }
  Tensor& probs = moved[placed.size() - 1];
  if (step != 0) probs = clamp(probs, step, 1 - step);
  return run_log_prob(density, placed, device, validate);
}

void prepare_parameters(Density density, std::span<Tensor> parameters, bool validate) {
  const char* family = info_of(density).name;
  const DType dtype = floating_dtype(parameters);
  const Device device = common_device(parameters);
  double numbers[kMaxDensityOperands] = {};
  bool all_numbers = true;
  Dims sizes;
  for (std::size_t k = 0; k < parameters.size(); ++k) {
    Tensor& parameter = parameters[k];
    if (parameter.impl().is_number) {
      const Scalar given = load_scalar(parameter.impl().data(), parameter.dtype());
      parameter = allocate({}, dtype, Device{});
      store_scalar(family, parameter.impl().data(), dtype, given);
      numbers[k + 1] = load_scalar(parameter.impl().data(), dtype).to_double();
    } else {
      all_numbers = false;
      if (!is_floating(parameter.dtype())) parameter = to(parameter, dtype);
      widen(family, sizes, parameter);
    }
    if (is_stranded_scalar(parameter, device)) parameter = to(parameter, device);
  }
  if (validate && all_numbers) check_density_operands(density, numbers, false);
  if (validate && !all_numbers) validate_on_device(density, parameters);
  for (Tensor& parameter : parameters) {
    if (parameter.sizes() != IntList(sizes)) parameter = expand(parameter, sizes);
  }
}

}  // namespace detail

using Argument = const TensorOrScalar&;

Tensor normal_log_prob(Argument value, Argument loc, Argument scale, bool validate) {
  return detail::log_prob(Density::Normal, {value.tensor(), loc.tensor(), scale.tensor()},
                          validate);
}
Tensor log_normal_log_prob(Argument value, Argument loc, Argument scale, bool validate) {
  return detail::log_prob(Density::LogNormal, {value.tensor(), loc.tensor(), scale.tensor()},
                          validate);
}
Tensor half_normal_log_prob(Argument value, Argument scale, bool validate) {
  return detail::log_prob(Density::HalfNormal, {value.tensor(), scale.tensor()}, validate);
}
Tensor cauchy_log_prob(Argument value, Argument loc, Argument scale, bool validate) {
  return detail::log_prob(Density::Cauchy, {value.tensor(), loc.tensor(), scale.tensor()},
                          validate);
}
Tensor half_cauchy_log_prob(Argument value, Argument scale, bool validate) {
  return detail::log_prob(Density::HalfCauchy, {value.tensor(), scale.tensor()}, validate);
}
Tensor laplace_log_prob(Argument value, Argument loc, Argument scale, bool validate) {
  return detail::log_prob(Density::Laplace, {value.tensor(), loc.tensor(), scale.tensor()},
                          validate);
}
Tensor uniform_log_prob(Argument value, Argument low, Argument high, bool validate) {
  return detail::log_prob(Density::Uniform, {value.tensor(), low.tensor(), high.tensor()},
                          validate);
}
Tensor exponential_log_prob(Argument value, Argument rate, bool validate) {
  return detail::log_prob(Density::Exponential, {value.tensor(), rate.tensor()}, validate);
}
Tensor gamma_log_prob(Argument value, Argument concentration, Argument rate, bool validate) {
  return detail::log_prob(Density::Gamma, {value.tensor(), concentration.tensor(), rate.tensor()},
                          validate);
}
Tensor beta_log_prob(Argument value, Argument concentration1, Argument concentration0,
                     bool validate) {
  return detail::log_prob(
      Density::Beta, {value.tensor(), concentration1.tensor(), concentration0.tensor()}, validate);
}
Tensor bernoulli_log_prob(Argument value, Argument probs, bool validate) {
  return detail::log_prob(Density::Bernoulli, {value.tensor(), probs.tensor()}, validate);
}
Tensor bernoulli_logits_log_prob(Argument value, Argument logits, bool validate) {
  return detail::log_prob(Density::BernoulliOfLogits, {value.tensor(), logits.tensor()}, validate);
}
Tensor binomial_log_prob(Argument value, Argument total_count, Argument probs, bool validate) {
  return detail::log_prob(Density::Binomial, {value.tensor(), total_count.tensor(), probs.tensor()},
                          validate);
}
Tensor binomial_logits_log_prob(Argument value, Argument total_count, Argument logits,
                                bool validate) {
  return detail::log_prob(Density::BinomialOfLogits,
                          {value.tensor(), total_count.tensor(), logits.tensor()}, validate);
}
Tensor poisson_log_prob(Argument value, Argument rate, bool validate) {
  return detail::log_prob(Density::Poisson, {value.tensor(), rate.tensor()}, validate);
}

Tensor student_t_log_prob(Argument value, Argument df, Argument loc, Argument scale,
                          bool validate) {
  return detail::log_prob(Density::StudentT,
                          {value.tensor(), df.tensor(), loc.tensor(), scale.tensor()}, validate);
}
Tensor gumbel_log_prob(Argument value, Argument loc, Argument scale, bool validate) {
  return detail::log_prob(Density::Gumbel, {value.tensor(), loc.tensor(), scale.tensor()},
                          validate);
}
Tensor weibull_log_prob(Argument value, Argument scale, Argument concentration, bool validate) {
  return detail::log_prob(Density::Weibull,
                          {value.tensor(), scale.tensor(), concentration.tensor()}, validate);
}
Tensor pareto_log_prob(Argument value, Argument scale, Argument alpha, bool validate) {
  return detail::log_prob(Density::Pareto, {value.tensor(), scale.tensor(), alpha.tensor()},
                          validate);
}
Tensor generalized_pareto_log_prob(Argument value, Argument loc, Argument scale,
                                   Argument concentration, bool validate) {
  return detail::log_prob(Density::GeneralizedPareto,
                          {value.tensor(), loc.tensor(), scale.tensor(), concentration.tensor()},
                          validate);
}
Tensor inverse_gamma_log_prob(Argument value, Argument concentration, Argument rate,
                              bool validate) {
  return detail::log_prob(Density::InverseGamma,
                          {value.tensor(), concentration.tensor(), rate.tensor()}, validate);
}
Tensor fisher_snedecor_log_prob(Argument value, Argument df1, Argument df2, bool validate) {
  return detail::log_prob(Density::FisherSnedecor, {value.tensor(), df1.tensor(), df2.tensor()},
                          validate);
}
Tensor kumaraswamy_log_prob(Argument value, Argument concentration1, Argument concentration0,
                            bool validate) {
  return detail::log_prob(Density::Kumaraswamy,
                          {value.tensor(), concentration1.tensor(), concentration0.tensor()},
                          validate);
}
Tensor von_mises_log_prob(Argument value, Argument loc, Argument concentration, bool validate) {
  return detail::log_prob(Density::VonMises, {value.tensor(), loc.tensor(), concentration.tensor()},
                          validate);
}
Tensor continuous_bernoulli_logits_log_prob(Argument value, Argument logits, bool validate) {
  return detail::log_prob(Density::ContinuousBernoulliOfLogits, {value.tensor(), logits.tensor()},
                          validate);
}
Tensor logit_relaxed_bernoulli_logits_log_prob(Argument value, Argument temperature,
                                               Argument logits, bool validate) {
  return detail::log_prob(Density::LogitRelaxedBernoulliOfLogits,
                          {value.tensor(), temperature.tensor(), logits.tensor()}, validate);
}
Tensor geometric_log_prob(Argument value, Argument probs, bool validate) {
  return detail::log_prob(Density::Geometric, {value.tensor(), probs.tensor()}, validate);
}
Tensor geometric_logits_log_prob(Argument value, Argument logits, bool validate) {
  return detail::log_prob(Density::GeometricOfLogits, {value.tensor(), logits.tensor()}, validate);
}
Tensor negative_binomial_log_prob(Argument value, Argument total_count, Argument probs,
                                  bool validate) {
  return detail::log_prob(Density::NegativeBinomial,
                          {value.tensor(), total_count.tensor(), probs.tensor()}, validate);
}
Tensor negative_binomial_logits_log_prob(Argument value, Argument total_count, Argument logits,
                                         bool validate) {
  return detail::log_prob(Density::NegativeBinomialOfLogits,
                          {value.tensor(), total_count.tensor(), logits.tensor()}, validate);
}

}  // namespace steppe

// Losses with a term for each element, or for each pair or triplet of vectors.
#include <cmath>
#include <limits>
#include <numbers>

#include "steppe/backend/math/density_list.h"
#include "steppe/backend/math/formulas.h"
#include "steppe/dispatch/allocate.h"
#include "steppe/dispatch/op.h"
#include "steppe/graph/graph.h"
#include "steppe/ops/density/density.h"
#include "steppe/ops/detail/layer_parts.h"
#include "steppe/ops/detail/prelude.h"
#include "steppe/ops/elementwise/elementwise.h"
#include "steppe/ops/elementwise/weighted.h"
#include "steppe/ops/nn/activation/activation.h"
#include "steppe/ops/nn/similarity.h"
#include "steppe/ops/shape/view.h"

namespace steppe {

namespace {

Tensor huber_curvature(const Tensor& error, double delta) {
  return to(abs(error) < delta, error.dtype());
}
Tensor smooth_l1_curvature(const Tensor& error, double beta) {
  return huber_curvature(error, beta) / beta;
}

constexpr Pointwise kHuber = chained<Formula::huber_backward, huber_curvature>(
    "huber_loss", Formula::huber, "HuberLossBackward0");
constexpr Pointwise kSmoothL1 = chained<Formula::smooth_l1_backward, smooth_l1_curvature>(
    "smooth_l1_loss", Formula::smooth_l1, "SmoothL1LossBackward0");

// The gradients of the two cross-entropies take (grad, input, target).
// clang-format off
extern const Pointwise kBceGradient;
const Pointwise kBceGradient{"binary_cross_entropy_backward", Formula::bce_backward,
  Promotion::Common, "BinaryCrossEntropyBackwardBackward0",
  {kSecond | kThird, kBoth | kThird, kBoth | kThird},
  [](Backward& b) {
    const Tensor x = b.saved(1), target = b.saved(2);
    if (b.wants(0)) b.give(0, kBceGradient({b.grad(), x, target}));
    if (!b.wants(1) && !b.wants(2)) return;
    const Tensor variance = clamp(x * (1 - x), math::kLeastVariance);
    const Tensor scale = b.grad() * b.saved(0) / variance;
    if (b.wants(1)) b.give(1, scale * (square(x - target) + target * (1 - target)) / variance);
    if (b.wants(2)) b.give(2, -scale);
  }};

constexpr Pointwise kBce{"binary_cross_entropy", Formula::bce, Promotion::Common,
  "BinaryCrossEntropyBackward0", {kBoth, kFirst},
  [](Backward& b) {
    const Tensor x = b.saved(0);
    if (b.wants(0)) b.give(0, kBceGradient({b.grad(), x, b.saved(1)}));
    if (!b.wants(1)) return;
    constexpr double kLeast = math::kLeastLogProbability;
    b.give(1, b.grad() * (clamp(log1p(-x), kLeast) - clamp(log(x), kLeast)));
  }};

extern const Pointwise kBceLogitsGradient;
const Pointwise kBceLogitsGradient{"binary_cross_entropy_with_logits_backward",
  Formula::bce_logits_backward, Promotion::Common,
  "BinaryCrossEntropyWithLogitsBackwardBackward0", {kSecond | kThird, kBoth, kFirst},
  [](Backward& b) {
    if (b.wants(0)) b.give(0, kBceLogitsGradient({b.grad(), b.saved(1), b.saved(2)}));
    if (b.wants(1)) b.give(1, b.grad() * b.saved(0) * sigmoid(b.saved(1)) * sigmoid(-b.saved(1)));
    if (b.wants(2)) b.give(2, -b.grad() * b.saved(0));
  }};

constexpr Pointwise kBceLogits{"binary_cross_entropy_with_logits", Formula::bce_logits,
  Promotion::Common, "BinaryCrossEntropyWithLogitsBackward0", {kBoth, kFirst},
  [](Backward& b) {
    if (b.wants(0)) b.give(0, kBceLogitsGradient({b.grad(), b.saved(0), b.saved(1)}));
    if (b.wants(1)) b.give(1, weighted_mul(-b.grad(), b.saved(0)));
  }};
// clang-format on

// The input less the target.
Tensor error_of(const char* op, const Tensor& input, const Tensor& target,
                const Tensor& weight = {}) {
  const DType dtype = promote_types(input.dtype(), target.dtype());
  if (!is_floating(dtype)) check_floating(op, input);
  Dims sizes(input.sizes());
  broadcast_into(op, sizes, target.sizes());
  if (weight.defined() && weight.sizes() != input.sizes()) {
    fail<ErrorKind::Value>(op, ": expected a weight of the input's shape ", input.sizes(),
                           ", but got ", weight.sizes());
  }
  return to(input, dtype) - to(target, dtype);
}

Tensor weighted_average(const Tensor& terms, const Tensor& weight, Reduce reduction) {
  if (!weight.defined()) return reduced(terms, reduction);
  if (reduction == Reduce::Mean) return sum(terms * weight) / sum(weight);
  return reduced(terms * weight, reduction);
}

Tensor weighted(const Tensor& terms, const Tensor& weight) {
  return weight.defined() ? to(weighted_mul(weight, terms), terms.dtype()) : terms;
}

void check_binary(const char* op, const Tensor& input, const Tensor& target, TensorRefs weights) {
  if (input.sizes() != target.sizes()) {
    fail<ErrorKind::Value>(op, ": expected a target of the input's shape ", input.sizes(),
                           ", but got ", target.sizes());
  }
  check_floating(op, input);
  if (!is_floating(target.dtype())) {
    fail(op, ": expected a floating target, but got ", target.dtype());
  }
  for (const Tensor& weight : weights) {
    if (weight.defined() && !broadcasts_to(weight.sizes(), input.sizes())) {
      fail(op, ": a weight of shape ", weight.sizes(), " does not broadcast to the input's shape ",
           input.sizes());
    }
  }
}

Tensor variance_for(const Tensor& input, const Tensor& var) {
  if (var.impl().is_number) {
    if (item(var).to_double() < 0) {
      fail<ErrorKind::Value>("gaussian_nll_loss: var is negative: ", item(var));
    }
    return clone(to(var, input.dtype()));
  }
  if (var.dim() + 1 == input.dim() && var.sizes() == IntList(input.sizes().first(var.dim()))) {
    return unsqueeze(var, -1);
  }
  int shared = 0;
  for (int d = 0; d < var.dim() && var.dim() == input.dim(); ++d) {
    shared += var.size(d) != input.size(d);
  }
  if (var.dim() != input.dim() || shared > 1 || !broadcasts_to(var.sizes(), input.sizes())) {
    fail<ErrorKind::Value>("gaussian_nll_loss: var of shape ", var.sizes(),
                           " does not suit an input of shape ", input.sizes());
  }
  return var;
}

// Checked as a Normal's scale, by a kernel, so that no GPU is awaited and a replay checks it too.
// Zero and NaN pass.
void check_variance(const Tensor& var) {
  Tensor parameters[] = {number(0), where(var < 0, var, 1)};
  try {
    prepare_parameters(Density::Normal, parameters, true);
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::Value) throw;
    fail<ErrorKind::Value>("gaussian_nll_loss: var has a negative entry");
  }
}

void check_same_rank(const char* op, const Tensor& a, const Tensor& b, const Tensor& c) {
  if (a.dim() != b.dim() || a.dim() != c.dim()) {
    fail(op, ": expected three tensors with one number of dimensions, but got shapes ", a.sizes(),
         ", ", b.sizes(), " and ", c.sizes());
  }
}

}  // namespace

// With a weight, PyTorch's autocast has no rule for these two.
Tensor mse_loss(const Tensor& input, const Tensor& target, Reduce reduction, const Tensor& weight) {
  if (has_op_mode() && !weight.defined()) {
    return call_in_mode({"mse_loss"}, mse_loss, input, target, reduction, weight);
  }
  return weighted_average(square(error_of("mse_loss", input, target, weight)), weight, reduction);
}

Tensor l1_loss(const Tensor& input, const Tensor& target, Reduce reduction, const Tensor& weight) {
  if (has_op_mode() && !weight.defined()) {
    return call_in_mode({"l1_loss"}, l1_loss, input, target, reduction, weight);
  }
  return weighted_average(abs(error_of("l1_loss", input, target, weight)), weight, reduction);
}

Tensor smooth_l1_loss(const Tensor& input, const Tensor& target, Reduce reduction, double beta) {
  if (has_op_mode()) {
    return call_in_mode({"smooth_l1_loss"}, smooth_l1_loss, input, target, reduction, beta);
  }
  if (!(beta >= 0)) fail("smooth_l1_loss: expected beta of 0 or more, but got ", beta);
  const Tensor error = error_of("smooth_l1_loss", input, target);
  return reduced(beta == 0 ? abs(error) : kSmoothL1({error, number(beta)}), reduction);
}

Tensor huber_loss(const Tensor& input, const Tensor& target, Reduce reduction, double delta,
                  const Tensor& weight) {
  if (has_op_mode()) {
    return call_in_mode({"huber_loss"}, huber_loss, input, target, reduction, delta, weight);
  }
  if (!(delta > 0)) fail("huber_loss: expected a positive delta, but got ", delta);
  const Tensor terms = kHuber({error_of("huber_loss", input, target, weight), number(delta)});
  return reduced(weight.defined() ? terms * weight : terms, reduction);
}

Tensor binary_cross_entropy(const Tensor& input, const Tensor& target, const Tensor& weight,
                            Reduce reduction) {
  if (has_op_mode()) {
    return call_in_mode({"binary_cross_entropy"}, binary_cross_entropy, input, target, weight,
                        reduction);
  }
  check_binary(kBce.name, input, target, {weight});
  if (input.dtype() != target.dtype()) {
    fail(kBce.name, ": expected a target of the input's dtype ", input.dtype(), ", but got ",
         target.dtype());
  }
  if (input.device().is_cuda()) {  // the CPU's kernel checks as it goes
    for (Tensor probs : {detach(input), detach(target)}) {
      prepare_parameters(Density::Bernoulli, {&probs, 1}, true);
    }
  }
  return reduced(weighted(kBce({input, target}), weight), reduction);
}

Tensor binary_cross_entropy_with_logits(const Tensor& input, const Tensor& target,
                                        const Tensor& weight, Reduce reduction,
                                        const Tensor& pos_weight) {
  if (has_op_mode()) {
    return call_in_mode({"binary_cross_entropy_with_logits"}, binary_cross_entropy_with_logits,
                        input, target, weight, reduction, pos_weight);
  }
  check_binary(kBceLogits.name, input, target, {weight, pos_weight});
  const Tensor terms = pos_weight.defined()
                           ? weighted_mul(target - 1, logsigmoid(-input)) -
                                 weighted_mul(target * pos_weight, logsigmoid(input))
                           : kBceLogits({input, target});
  return reduced(weighted(to(terms, target.dtype()), weight), reduction);
}

Tensor kl_div(const Tensor& input, const Tensor& target, Reduce reduction, bool log_target) {
  if (has_op_mode()) return call_in_mode({"kl_div"}, kl_div, input, target, reduction, log_target);
  if (!is_floating(input.dtype()) || !is_floating(target.dtype())) {
    fail("kl_div: expected floating tensors, but got ", input.dtype(), " and ", target.dtype());
  }
  const Tensor mass = log_target ? exp(target) : target;
  const Tensor log_mass =
      log_target ? where(isneginf(target), 0, target) : log(where(target == 0, 1, target));
  return reduced(mass_times(mass, log_mass - input), reduction);
}

Tensor gaussian_nll_loss(const Tensor& input, const Tensor& target, const Tensor& var, bool full,
                         double eps, Reduce reduction) {
  const Tensor given = variance_for(check_floating("gaussian_nll_loss", input), var);
  const Tensor plain = detach(given);
  if (!var.impl().is_number) check_variance(plain);
  // The floor passes gradients on, so that a variance below it can still grow.
  const Tensor variance = clamp(plain, eps) + (given - plain);
  const Tensor terms = (log(variance) + square(input - target) / variance) * 0.5;
  return reduced(full ? terms + 0.5 * std::log(2 * std::numbers::pi) : terms, reduction);
}

Tensor poisson_nll_loss(const Tensor& input, const Tensor& target, bool log_input, bool full,
                        double eps, Reduce reduction) {
  if (has_op_mode()) {
    return call_in_mode({"poisson_nll_loss"}, poisson_nll_loss, input, target, log_input, full, eps,
                        reduction);
  }
  const auto terms_of = [&](const Tensor& x) {
    return log_input ? exp(x) - weighted_mul(target, x) : x - weighted_mul(target, log(x + eps));
  };
  if (!full) return reduced(terms_of(input), reduction);
  // At large counts the terms and Stirling's nearly cancel, so both are worked out in float64.
  const DType dtype = result_type(input, target);
  const Tensor exact = target <= 1, count = where(exact, 1, to(target, DType::Float64));
  const Tensor stirling = count * log(count) - count + log(count * (2 * std::numbers::pi)) * 0.5;
  const Tensor terms = terms_of(to(input, DType::Float64)) + where(exact, 0, stirling);
  return to(reduced(terms, reduction), is_floating(dtype) ? dtype : default_dtype());
}

Tensor soft_margin_loss(const Tensor& input, const Tensor& target, Reduce reduction) {
  if (has_op_mode()) {
    return call_in_mode({"soft_margin_loss"}, soft_margin_loss, input, target, reduction);
  }
  const Tensor margins = check_floating("soft_margin_loss", input) * to(target, input.dtype());
  return reduced(softplus(-margins, 1, std::numeric_limits<double>::infinity()), reduction);
}

Tensor hinge_embedding_loss(const Tensor& input, const Tensor& target, double margin,
                            Reduce reduction) {
  if (has_op_mode()) {
    return call_in_mode({"hinge_embedding_loss"}, hinge_embedding_loss, input, target, margin,
                        reduction);
  }
  return reduced(where(target != -1, input, 0) + where(target != 1, clamp(margin - input, 0), 0),
                 reduction);
}

Tensor margin_ranking_loss(const Tensor& input1, const Tensor& input2, const Tensor& target,
                           double margin, Reduce reduction) {
  if (has_op_mode()) {
    return call_in_mode({"margin_ranking_loss"}, margin_ranking_loss, input1, input2, target,
                        margin, reduction);
  }
  check_same_rank("margin_ranking_loss", input1, input2, target);
  return reduced(clamp(target * (input2 - input1) + margin, 0), reduction);
}

Tensor cosine_embedding_loss(const Tensor& input1, const Tensor& input2, const Tensor& target,
                             double margin, Reduce reduction) {
  if (has_op_mode()) {
    return call_in_mode({"cosine_embedding_loss"}, cosine_embedding_loss, input1, input2, target,
                        margin, reduction);
  }
  if (target.dim() > 1 || input1.dim() != target.dim() + 1 || input2.dim() != input1.dim()) {
    fail("cosine_embedding_loss: expected shapes (N, D), (N, D) and (N), or (D), (D) and (), but ",
         "got ", input1.sizes(), ", ", input2.sizes(), " and ", target.sizes());
  }
  const DType common = result_type(input1, input2);
  const DType dtype = is_floating(common) ? common : default_dtype();
  const auto direction = [&](const Tensor& input) {
    const Tensor x = to(input, compute_type(dtype));
    return x / hypot(norm(x, 2, {-1}, true), 1e-6);
  };
  const Tensor cosine = to(sum(direction(input1) * direction(input2), {-1}), dtype);
  const Tensor unlike = target == (target.dtype() == DType::UInt8 ? UINT8_MAX : -1);
  return reduced(where(target == 1, 1 - cosine, where(unlike, relu(cosine - margin), 0)),
                 reduction);
}

Tensor triplet_margin_loss(const Tensor& anchor, const Tensor& positive, const Tensor& negative,
                           double margin, double p, double eps, bool swap, Reduce reduction) {
  if (has_op_mode()) {
    return call_in_mode({"triplet_margin_loss"}, triplet_margin_loss, anchor, positive, negative,
                        margin, p, eps, swap, reduction);
  }
  const char* op = "triplet_margin_loss";
  if (!(margin > 0)) fail<ErrorKind::Value>(op, ": expected a positive margin, but got ", margin);
  check_same_rank(op, anchor, positive, negative);
  Tensor far = pairwise_distance(anchor, negative, p, eps);
  if (swap) far = minimum(far, pairwise_distance(positive, negative, p, eps));
  return reduced(relu(pairwise_distance(anchor, positive, p, eps) + margin - far), reduction);
}

}  // namespace steppe

#include "steppe/ops/nn/loss/loss.h"

#include "steppe/backend/calls/softmax.h"
#include "steppe/dispatch/allocate.h"
#include "steppe/dispatch/launch.h"
#include "steppe/dispatch/op.h"
#include "steppe/graph/graph.h"
#include "steppe/ops/detail/layer_parts.h"
#include "steppe/ops/detail/prelude.h"
#include "steppe/ops/elementwise/elementwise.h"
#include "steppe/ops/elementwise/weighted.h"
#include "steppe/ops/nn/activation/softmax.h"
#include "steppe/ops/reduce/reduce.h"
#include "steppe/ops/shape/copy.h"
#include "steppe/ops/shape/view.h"

namespace steppe {

namespace {

constexpr Op kNllLoss{"nll_loss", "NllLossBackward0"};

static_assert(static_cast<LossReduction>(Reduce::Mean) == LossReduction::Mean &&
              static_cast<LossReduction>(Reduce::Sum) == LossReduction::Sum);

struct ClassLoss {
  Tensor loss, total_weight;
};

ClassLoss class_loss(const ClassLossParams& params, const Tensor& scores, const Tensor& labels,
                     const Tensor& weight);

// The loss is linear in the scores, so each of its two passes is the gradient of the other.
Tensor class_loss_backward(const ClassLossParams& params, IntList sizes, const Tensor& grad,
                           const Tensor& labels, const Tensor& weight, const Tensor& total_weight) {
  Tensor result = allocate(sizes, grad.dtype(), grad.device());
  launch<kernel::ClassLossBackward>(
      params, {result},
      {.grad = grad, .target = labels, .class_weight = weight, .total_weight = total_weight});
  if (wants_grad(grad)) {
    record("NllLossBackwardBackward0", {result}, {grad}, {labels, weight}, [params](Backward& b) {
      b.give(0, class_loss(params, b.grad(), b.saved(0), b.saved(1)).loss);
    });
  }
  return result;
}

ClassLoss class_loss(const ClassLossParams& params, const Tensor& scores, const Tensor& labels,
                     const Tensor& weight) {
  const IntList sizes = params.reduction == LossReduction::None ? labels.sizes() : IntList();
  ClassLoss result{allocate(sizes, scores.dtype(), scores.device()),
                   allocate({}, compute_type(scores.dtype()), scores.device())};
  launch<kernel::ClassLossForward>(params, {result.loss, result.total_weight},
                                   {.scores = scores, .target = labels, .class_weight = weight});
  if (wants_grad(scores)) {
    record(kNllLoss.node_name, {result.loss}, {scores}, {labels, weight, result.total_weight},
           [params](Backward& b) {
             b.give(0, class_loss_backward(params, b.input_sizes(0), b.grad(), b.saved(0),
                                           b.saved(1), b.saved(2)));
           });
  }
  return result;
}

ClassLoss class_loss(const Tensor& scores, const Tensor& labels, const ClassLossOptions& options) {
  return class_loss({static_cast<LossReduction>(options.reduction), options.ignore_index}, scores,
                    labels, options.weight);
}

int class_dim(const Tensor& input) { return input.dim() == 1 ? 0 : 1; }

void check_scores(const char* op, const Tensor& input, const Tensor& weight) {
  if (input.dim() == 0) {
    fail<ErrorKind::Value>(op, ": expected an input of shape (C) or (N, C, ...), but got ()");
  }
  check_floating(op, input);
  const std::int64_t classes = input.size(class_dim(input));
  if (weight.defined() && weight.sizes() != IntList{classes}) {
    fail(op, ": expected a weight for each of ", classes, " classes, but got shape ",
         weight.sizes());
  }
}

void check_labels(const char* op, const Tensor& input, const Tensor& target, const Tensor& weight) {
  if (target.dtype() != DType::Int64 && target.dtype() != DType::UInt8) {
    fail(op, ": expected int64 class labels, but got ", target.dtype());
  }
  Dims expected(input.sizes());
  expected.erase(class_dim(input));
  const bool one_label = input.dim() == 1 && target.sizes() == IntList{1};
  if (target.sizes() != IntList(expected) && !one_label) {
    const std::int64_t batch = input.dim() == 1 ? 1 : input.size(0);
    const bool wrong_batch = target.dim() == 0 || target.size(0) != batch;
    throw_error(wrong_batch ? ErrorKind::Value : ErrorKind::Runtime,
                {op, ": expected a target of shape ", expected, " for an input of shape ",
                 input.sizes(), ", but got ", target.sizes()});
  }
  if (weight.defined() && weight.dtype() != input.dtype()) {
    fail(op, ": expected a weight of the input's dtype ", input.dtype(), ", but got ",
         weight.dtype());
  }
  if (wants_grad(weight)) fail(op, ": the class weight has no gradient, but it requires one");
}

// Calls loss(scores, labels) with a batch dimension and int64 labels.
template <class Loss>
Tensor on_batch(const Tensor& scores, const Tensor& target, const Loss& loss) {
  const Tensor labels = to(target, DType::Int64);
  if (scores.dim() > 1) return loss(scores, labels);
  return reshape(loss(unsqueeze(scores, 0), reshape(labels, {1})), {});
}

// Sums the terms over the classes, each times its weight.
Tensor sum_over_classes(const Tensor& terms, const Tensor& weight,
                        std::optional<DType> dtype = {}) {
  const int dim = class_dim(terms);
  if (!weight.defined()) return sum(terms, {dim}, false, dtype);
  Dims sizes(terms.dim() - dim, 1);
  sizes[0] = weight.numel();
  return sum(weighted_mul(reshape(weight, sizes), terms), {dim}, false, dtype);
}

Tensor smoothed_loss(const Tensor& scores, const Tensor& labels, const ClassLossOptions& options,
                     double smoothing) {
  const auto [loss, total_weight] = class_loss(scores, labels, options);
  // In the compute type, since the sums may overflow a narrow float where the mean does not.
  Tensor spread = masked_fill(sum_over_classes(scores, options.weight, total_weight.dtype()),
                              labels == options.ignore_index, 0);
  if (options.reduction != Reduce::None) spread = sum(spread);
  if (options.reduction == Reduce::Mean) spread = spread / total_weight;
  const double share = smoothing / static_cast<double>(scores.size(1));
  return to(weighted_mul(number(1 - smoothing), loss) - spread * share, scores.dtype());
}

Tensor loss_from_probabilities(const Tensor& input, const Tensor& target,
                               const ClassLossOptions& options, double smoothing) {
  if (!is_floating(target.dtype())) {
    fail("cross_entropy: a target of the input's shape ", input.sizes(),
         " holds probabilities and must be floating, but got ", target.dtype());
  }
  if (options.ignore_index >= 0) {
    fail("cross_entropy: ignore_index needs class labels, but got ", options.ignore_index,
         " with a target of probabilities");
  }
  const int dim = class_dim(input);
  const double share = smoothing / static_cast<double>(input.size(dim));
  const Tensor probabilities = smoothing > 0 ? target * (1 - smoothing) + share : target;
  const Tensor terms = mass_times(probabilities, log_softmax(input, dim));
  return -reduced(sum_over_classes(terms, options.weight), options.reduction);
}

// For a mode, which would not find the weight among the options.
Tensor nll_loss_with_weight(const Tensor& input, const Tensor& target, const Tensor& weight,
                            ClassLossOptions options) {
  options.weight = weight;
  return nll_loss(input, target, options);
}

Tensor cross_entropy_with_weight(const Tensor& input, const Tensor& target, const Tensor& weight,
                                 ClassLossOptions options, double label_smoothing) {
  options.weight = weight;
  return cross_entropy(input, target, options, label_smoothing);
}

}  // namespace

Tensor nll_loss(const Tensor& input, const Tensor& target, const ClassLossOptions& options) {
  if (has_op_mode()) {
    return call_in_mode(kNllLoss, nll_loss_with_weight, input, target, options.weight, options);
  }
  check_scores("nll_loss", input, options.weight);
  check_labels("nll_loss", input, target, options.weight);
  return on_batch(input, target, [&](const Tensor& scores, const Tensor& labels) {
    return class_loss(scores, labels, options).loss;
  });
}

Tensor cross_entropy(const Tensor& input, const Tensor& target, const ClassLossOptions& options,
                     double label_smoothing) {
  const char* op = "cross_entropy";
  if (has_op_mode()) {
    return call_in_mode({op}, cross_entropy_with_weight, input, target, options.weight, options,
                        label_smoothing);
  }
  if (input.dim() == 0) fail_dim(op, 1, 0);
  check_scores(op, input, options.weight);
  if (!(label_smoothing >= 0 && label_smoothing <= 1)) {
    fail(op, ": expected label_smoothing from 0 to 1, but got ", label_smoothing);
  }
  if (target.sizes() == input.sizes()) {
    return loss_from_probabilities(input, target, options, label_smoothing);
  }
  check_labels(op, input, target, options.weight);
  return on_batch(input, target, [&](const Tensor& logits, const Tensor& labels) {
    const Tensor scores = log_softmax(logits, 1);
    if (label_smoothing > 0) return smoothed_loss(scores, labels, options, label_smoothing);
    return class_loss(scores, labels, options).loss;
  });
}

}  // namespace steppe

// Losses whose kernels find the gradient too, and the other losses of many labels.

#include "steppe/backend/calls/sloped_loss.h"
#include "steppe/dispatch/allocate.h"
#include "steppe/dispatch/launch.h"
#include "steppe/dispatch/op.h"
#include "steppe/graph/graph.h"
#include "steppe/ops/detail/layer_parts.h"
#include "steppe/ops/detail/prelude.h"
#include "steppe/ops/index/index.h"
#include "steppe/ops/nn/loss/loss.h"
#include "steppe/ops/shape/view.h"

namespace steppe {
namespace {

constexpr Op kCtcLoss{"ctc_loss", "CtcLossBackward0"};
constexpr Op kMultilabelMargin{"multilabel_margin_loss", "MultilabelMarginLossBackward0"};

// Gives the scores as (N, C).
Tensor margin_scores(const char* op, const Tensor& input, const Tensor& target) {
  if (input.dim() > 2 || (input.dim() > 0 && input.size(-1) == 0)) {
    fail(op, ": expected an input of shape (N, C) or (C) with some classes, but got ",
         input.sizes());
  }
  if (target.dtype() != DType::Int64) fail(op, ": expected int64 labels, but got ", target.dtype());
  const Tensor scores = widened(check_floating(op, input));
  return input.dim() == 2 ? scores : reshape(scores, {1, -1});
}

Tensor ctc_integers(const char* name, const Tensor& values, Device device) {
  if (!is_integer(values.dtype())) {
    fail("ctc_loss: expected integers as ", name, ", but got ", values.dtype());
  }
  return to(values, device, DType::Int64);
}

Tensor ctc_lengths(const char* name, const Tensor& lengths, const Tensor& scores) {
  if (lengths.numel() != scores.size(1)) {
    fail("ctc_loss: expected ", name, " for each of ", scores.size(1), " samples, but got shape ",
         lengths.sizes());
  }
  return flatten(ctc_integers(name, lengths, scores.device()));
}

}  // namespace

Tensor multi_margin_loss(const Tensor& input, const Tensor& target, int64_t p, double margin,
                         const Tensor& weight, Reduce reduction) {
  const char* op = "multi_margin_loss";
  if (has_op_mode()) {
    return call_in_mode({op}, multi_margin_loss, input, target, p, margin, weight, reduction);
  }
  if (p != 1 && p != 2) fail<ErrorKind::Value>(op, ": expected p to be 1 or 2, but got ", p);
  if (weight.defined() && weight.dim() != 1) {
    fail<ErrorKind::Value>(op, ": expected a 1-d weight, but got shape ", weight.sizes());
  }
  const Tensor scores = margin_scores(op, input, target);
  const int64_t batch = scores.size(0), classes = scores.size(1);
  if (target.dim() > 1 || target.numel() != batch) {
    fail(op, ": expected a label for each of ", batch, " samples, but got shape ", target.sizes());
  }
  if (weight.defined() && (weight.numel() != classes || weight.dtype() != input.dtype())) {
    fail(op, ": expected a ", input.dtype(), " weight for each of ", classes,
         " classes, but got shape ", weight.sizes(), " in ", weight.dtype());
  }
  const Tensor labels = reshape(target, {batch, 1});
  const Tensor hinges =
      relu_(scatter_(scores + (margin - gather(scores, 1, labels)), 1, labels, 0));
  Tensor losses = mean(p == 2 ? square(hinges) : hinges, {1});
  if (weight.defined()) losses = losses * gather(weight, 0, flatten(labels));
  if (input.dim() < 2) losses = reshape(losses, target.sizes());
  return to(reduced(losses, reduction), input.dtype());
}

Tensor multilabel_margin_loss(const Tensor& input, const Tensor& target, Reduce reduction) {
  if (has_op_mode()) {
    return call_in_mode(kMultilabelMargin, multilabel_margin_loss, input, target, reduction);
  }
  const Tensor scores = margin_scores(kMultilabelMargin.name, input, target);
  if (input.dim() == 2 ? target.sizes() != input.sizes()
                       : target.dim() > 1 || target.numel() != input.numel()) {
    fail(kMultilabelMargin.name, ": expected a target of the input's shape ", input.sizes(),
         ", but got ", target.sizes());
  }
  const Tensor losses = allocate({scores.size(0)}, scores.dtype(), scores.device());
  const Tensor slopes = wants_grad(scores) ? allocate_like(scores) : Tensor();
  launch<kernel::MultilabelMargin>({losses, slopes},
                                   {.scores = scores, .targets = reshape(target, scores.sizes())});
  if (slopes.defined()) {
    record(kMultilabelMargin.node_name, {losses}, {scores}, {slopes},
           [](Backward& b) { b.give(0, b.saved(0) * unsqueeze(b.grad(), 1)); });
  }
  return to(reduced(input.dim() == 2 ? losses : reshape(losses, {}), reduction), input.dtype());
}

Tensor multilabel_soft_margin_loss(const Tensor& input, const Tensor& target, const Tensor& weight,
                                   Reduce reduction) {
  check_floating("multilabel_soft_margin_loss", input);
  DType dtype = result_type(input, target);
  Dims sizes(input.sizes());
  broadcast_into("multilabel_soft_margin_loss", sizes, target.sizes());
  const auto operand = [&](const Tensor& x) { return expand(to(x, compute_type(dtype)), sizes); };
  Tensor terms =
      binary_cross_entropy_with_logits(operand(input), operand(target), {}, Reduce::None);
  if (weight.defined()) {
    terms = terms * weight;
    dtype = promote_types(dtype, result_type(input, weight));
  }
  return to(reduced(sum(terms, {input.dim() - 1}) / input.size(-1), reduction), dtype);
}

Tensor ctc_loss(const Tensor& log_probs, const Tensor& targets, const Tensor& input_lengths,
                const Tensor& target_lengths, int64_t blank, Reduce reduction, bool zero_infinity) {
  if (has_op_mode()) {
    return call_in_mode(kCtcLoss, ctc_loss, log_probs, targets, input_lengths, target_lengths,
                        blank, reduction, zero_infinity);
  }
  if ((log_probs.dim() != 2 && log_probs.dim() != 3) || log_probs.numel() == 0) {
    fail("ctc_loss: expected log_probs of shape (T, N, C) or (T, C) that are not empty, but got ",
         log_probs.sizes());
  }
  const Tensor wide = widened(check_floating("ctc_loss", log_probs));
  const Tensor scores = wide.dim() == 2 ? unsqueeze(wide, 1) : wide;
  if (blank < 0 || blank >= scores.size(2)) {
    fail("ctc_loss: expected a blank from 0 to ", scores.size(2) - 1, ", but got ", blank);
  }
  if (targets.dim() != 1 && (targets.dim() != 2 || targets.size(0) != scores.size(1))) {
    fail("ctc_loss: expected a vector of targets, or a row for each of ", scores.size(1),
         " samples, but got shape ", targets.sizes());
  }
  const Tensor lengths = ctc_lengths("target_lengths", target_lengths, scores);
  Tensor losses = allocate({scores.size(1)}, scores.dtype(), scores.device());
  const Tensor slopes =
      wants_grad(scores) ? allocate(scores.sizes(), scores.dtype(), scores.device()) : Tensor();
  launch<kernel::CtcLoss>({blank, zero_infinity}, {losses, slopes},
                          {.scores = scores,
                           .targets = to(detach(targets), scores.device(), DType::Int64),
                           .input_lengths = ctc_lengths("input_lengths", input_lengths, scores),
                           .target_lengths = lengths});
  if (slopes.defined()) {
    record(kCtcLoss.node_name, {losses}, {scores}, {slopes, scores}, [](Backward& b) {
      const Tensor first = detach(b.saved(0));
      if (is_grad_enabled()) {
        record("CtcLossBackwardBackward0", {first}, {b.saved(1)}, {}, [](Backward&) {
          fail<ErrorKind::NotImplemented>("ctc_loss: there is no second derivative");
        });
      }
      b.give(0, first * unsqueeze(b.grad(), 1));
    });
  }
  if (reduction == Reduce::Mean) losses = losses / clamp(lengths, 1);
  return to(reduced(wide.dim() == 2 ? reshape(losses, {}) : losses, reduction), log_probs.dtype());
}

}  // namespace steppe

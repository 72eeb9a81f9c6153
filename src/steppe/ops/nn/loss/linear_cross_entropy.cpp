#include <vector>

#include "steppe/graph/graph.h"
#include "steppe/ops/autocast.h"
#include "steppe/ops/detail/in_mode.h"
#include "steppe/ops/detail/layer_parts.h"
#include "steppe/ops/detail/prelude.h"
#include "steppe/ops/index/index.h"
#include "steppe/ops/linalg/matmul.h"
#include "steppe/ops/nn/activation/softmax.h"
#include "steppe/ops/nn/loss/loss.h"
#include "steppe/ops/shape/factory.h"
#include "steppe/ops/shape/join.h"
#include "steppe/ops/shape/view.h"

namespace steppe {
namespace {

struct LogitChunks {
  int64_t size, ignore_index;
  double smoothing;

  Tensor rows(const Tensor& x, int64_t first) const { return slice(x, 0, first, first + size); }

  // What the loss of each sample, times `grad`, multiplies the log-probabilities by.
  Tensor masses(const Tensor& logits, const Tensor& target, const Tensor& weight,
                const Tensor& grad) const {
    const double even = smoothing / static_cast<double>(logits.size(1));
    Tensor shares;
    if (target.dim() == 2) {
      shares = (target * (1 - smoothing) + even) * unsqueeze(grad, 1);
    } else {
      const Tensor ignored = unsqueeze(target == ignore_index, 1);
      const Tensor scale = masked_fill(unsqueeze(grad, 1), ignored, 0);
      const Tensor labels = masked_fill(unsqueeze(to(target, DType::Int64), 1), ignored, 0);
      shares =
          scatter_add(expand(scale * even, logits.sizes()), 1, labels, scale * (1 - smoothing));
    }
    return weight.defined() ? shares * weight : shares;
  }

  void backward(Backward& b) const {
    const Tensor input = b.saved(0), weight = b.saved(1), bias = b.saved(2), target = b.saved(3);
    std::vector<Tensor> input_parts;
    Tensor weight_grad, bias_grad;
    const auto accumulate = [](Tensor& total, const Tensor& part) {
      total = total.defined() ? add_(total, part) : widened(part);
    };
    for (int64_t first = 0; first < input.size(0); first += size) {
      const Tensor x = rows(input, first), logits = widened(linear(x, weight, bias));
      const Tensor mass = masses(logits, rows(target, first), b.saved(4), rows(b.grad(), first));
      const Tensor slopes = to(softmax(logits, 1) * sum(mass, {1}, true) - mass, x.dtype());
      if (b.wants(0)) input_parts.push_back(mm(slopes, weight));
      if (b.wants(1)) accumulate(weight_grad, mm(t(slopes), x));
      if (b.wants(2)) accumulate(bias_grad, sum(slopes, {0}));
    }
    if (b.wants(0)) b.give(0, cat(input_parts));
    if (b.wants(1)) b.give(1, to(weight_grad, input.dtype()));
    if (b.wants(2)) b.give(2, to(bias_grad, input.dtype()));
  }
};

Tensor loss_in_chunks(const LogitChunks& chunks, const Tensor& input, const Tensor& weight,
                      const Tensor& bias, const Tensor& target, const ClassLossOptions& options) {
  const Tensor class_weight = options.weight.defined() ? widened(options.weight) : Tensor();
  std::vector<Tensor> parts;
  for (int64_t first = 0; first < input.size(0); first += chunks.size) {
    const NoGrad no_grad;
    parts.push_back(cross_entropy(
        widened(linear(chunks.rows(input, first), weight, bias)), chunks.rows(target, first),
        {class_weight, options.ignore_index, Reduce::None}, chunks.smoothing));
  }
  const Tensor losses = cat(parts);
  if (wants_grad(input, weight, bias)) {
    record("LinearCrossEntropyBackward0", {losses}, {input, weight, bias},
           {input, weight, bias, target, class_weight},
           [chunks](Backward& b) { chunks.backward(b); });
  }
  if (options.reduction != Reduce::Mean || target.dim() == 2) {
    return reduced(losses, options.reduction);
  }
  const Tensor counted = target != options.ignore_index;
  if (!class_weight.defined()) return sum(losses) / sum(counted);
  const Tensor labels = where(counted, to(target, DType::Int64), 0);
  return sum(losses) / sum(where(counted, index_select(class_weight, 0, labels), 0));
}

}  // namespace

Tensor linear_cross_entropy(const Tensor& input, const Tensor& weight, const Tensor& target,
                            const Tensor& bias, const ClassLossOptions& options,
                            double label_smoothing, int64_t chunk_size) {
  const char* op = "linear_cross_entropy";
  if (input.dim() < 1 || input.dim() > 2 || weight.dim() < 2 || weight.size(-1) != input.size(-1) ||
      (input.dim() == 1 && weight.dim() > 2)) {
    fail(op, ": expected an input (N, F) with a weight (C, ..., F), or an input (F) with a weight ",
         "(C, F), but got ", input.sizes(), " and ", weight.sizes());
  }
  const IntList outputs = weight.sizes().first(weight.dim() - 1);
  if (bias.defined() && bias.sizes() != outputs) {
    fail(op, ": expected a bias of shape ", outputs, ", but got ", bias.sizes());
  }
  if (chunk_size > 0 && input.dim() == 2 && input.size(0) > chunk_size && weight.dim() == 2 &&
      target.dim() > 0 && target.size(0) == input.size(0) && !wants_grad(target, options.weight)) {
    const LogitChunks chunks{chunk_size, options.ignore_index, label_smoothing};
    // The backward pass makes the logits again, without autocast, so it needs the cast operands.
    const auto cast = [](const Tensor& x) { return operand_in_mode({"linear"}, x); };
    const Tensor loss =
        loss_in_chunks(chunks, cast(input), cast(weight), cast(bias), target, options);
    return is_autocast_enabled(input.device().type) ? loss : to(loss, input.dtype());
  }
  const Tensor logits =
      linear(input, flatten(weight, 0, -2), bias.defined() ? flatten(bias) : bias);
  return cross_entropy(unflatten(logits, -1, outputs), target, options, label_smoothing);
}

}  // namespace steppe

#include "steppe/ops/nn/loss/loss.h"

#include <string_view>

#include "bindings/runtime/binder.h"
#include "bindings/runtime/user_warnings.h"
#include "steppe/ops/shape/factory.h"

namespace steppe::python {
namespace {

using Legacy = std::optional<bool>;

// `size_average` and `reduce` are the older way to say `reduction`, and override it.
Reduce reduction_from(const char* op, Legacy size_average, Legacy reduce, std::string_view name) {
  if (size_average || reduce) {
    if (!reduce.value_or(true)) return Reduce::None;
    return size_average.value_or(true) ? Reduce::Mean : Reduce::Sum;
  }
  if (name == "mean") return Reduce::Mean;
  if (name == "sum") return Reduce::Sum;
  if (name == "none") return Reduce::None;
  detail::fail<ErrorKind::Value>(op, ": expected reduction 'none', 'mean' or 'sum', but got '",
                                 name, "'");
}

Tensor bound_nll_loss(const Tensor& input, const Tensor& target, const Tensor& weight,
                      Legacy size_average, std::int64_t ignore_index, Legacy reduce,
                      const char* reduction) {
  return nll_loss(
      input, target,
      {weight, ignore_index, reduction_from("nll_loss", size_average, reduce, reduction)});
}

Tensor bound_cross_entropy(const Tensor& input, const Tensor& target, const Tensor& weight,
                           Legacy size_average, std::int64_t ignore_index, Legacy reduce,
                           const char* reduction, double label_smoothing) {
  return cross_entropy(
      input, target,
      {weight, ignore_index, reduction_from("cross_entropy", size_average, reduce, reduction)},
      label_smoothing);
}

Reduce reduction_from(const char* op, std::string_view name) {
  return reduction_from(op, {}, {}, name);
}

// Passes the loss on.
Tensor warn_of_broadcast(const char* op, const Tensor& input, const Tensor& target, Tensor loss) {
  if (input.sizes() != target.sizes()) {
    warn(
        detail::join({op, ": the input's shape ", input.sizes(), " and the target's ",
                      target.sizes(), " differ, so they are broadcast, which is often a mistake"}));
  }
  return loss;
}

void bind_error_loss(Binder& bind, const char* name, decltype(&mse_loss) loss, const char* doc) {
  bind.functional(
      name,
      [name, loss](const Tensor& input, const Tensor& target, Legacy size_average, Legacy reduce,
                   const char* reduction, const Tensor& weight) {
        const Reduce how = reduction_from(name, size_average, reduce, reduction);
        return warn_of_broadcast(name, input, target, loss(input, target, how, weight));
      },
      "input"_a, "target"_a, "size_average"_a = nb::none(), "reduce"_a = nb::none(),
      "reduction"_a = "mean", "weight"_a = nb::none(), doc);
}

void bind_regression_losses(Binder& bind) {
  bind_error_loss(bind, "mse_loss", mse_loss, "The squared error.");
  bind_error_loss(bind, "l1_loss", l1_loss, "The absolute error.");
  bind.functional(
      "smooth_l1_loss",
      [](const Tensor& input, const Tensor& target, Legacy size_average, Legacy reduce,
         const char* reduction, double beta) {
        const char* op = "smooth_l1_loss";
        const Reduce how = reduction_from(op, size_average, reduce, reduction);
        return warn_of_broadcast(op, input, target, smooth_l1_loss(input, target, how, beta));
      },
      "input"_a, "target"_a, "size_average"_a = nb::none(), "reduce"_a = nb::none(),
      "reduction"_a = "mean", "beta"_a = 1.0,
      "The absolute error, rounded off into a parabola within `beta` of zero.");
  bind.functional(
      "huber_loss",
      [](const Tensor& input, const Tensor& target, const char* reduction, double delta,
         const Tensor& weight) {
        const char* op = "huber_loss";
        const Reduce how = reduction_from(op, reduction);
        return warn_of_broadcast(op, input, target, huber_loss(input, target, how, delta, weight));
      },
      "input"_a, "target"_a, "reduction"_a = "mean", "delta"_a = 1.0, "weight"_a = nb::none(),
      "Half the squared error within `delta` of zero, continued by straight lines.");
}

Tensor bound_kl_div(const Tensor& input, const Tensor& target, Legacy size_average, Legacy reduce,
                    const char* reduction, bool log_target) {
  const bool named = !size_average && !reduce;
  if (named && std::string_view(reduction) == "batchmean") {
    const Tensor total = kl_div(input, target, Reduce::Sum, log_target);
    return input.dim() == 0 ? total : total / input.size(0);
  }
  const Reduce how = reduction_from("kl_div", size_average, reduce, reduction);
  if (named && how == Reduce::Mean) {
    warn("kl_div: 'mean' divides by the number of elements. For the divergence, use 'batchmean'.");
  }
  return kl_div(input, target, how, log_target);
}

void bind_likelihood_losses(Binder& bind) {
  bind.functional(
      "binary_cross_entropy",
      [](const Tensor& input, const Tensor& target, const Tensor& weight, Legacy size_average,
         Legacy reduce, const char* reduction) {
        return binary_cross_entropy(
            input, target, weight,
            reduction_from("binary_cross_entropy", size_average, reduce, reduction));
      },
      "input"_a, "target"_a, "weight"_a = nb::none(), "size_average"_a = nb::none(),
      "reduce"_a = nb::none(), "reduction"_a = "mean",
      "The cross-entropy of probabilities, with each logarithm kept above -100.");
  bind.as(OpKind::Computes)
      .functional(
          "binary_cross_entropy_with_logits",
          [](const Tensor& input, const Tensor& target, const Tensor& weight, Legacy size_average,
             Legacy reduce, const char* reduction, const Tensor& pos_weight) {
            return binary_cross_entropy_with_logits(
                input, target, weight,
                reduction_from("binary_cross_entropy_with_logits", size_average, reduce, reduction),
                pos_weight);
          },
          "input"_a, "target"_a, "weight"_a = nb::none(), "size_average"_a = nb::none(),
          "reduce"_a = nb::none(), "reduction"_a = "mean", "pos_weight"_a = nb::none(),
          "The cross-entropy of sigmoid(input), without overflow.");
  bind.functional("kl_div", &bound_kl_div, "input"_a, "target"_a, "size_average"_a = nb::none(),
                  "reduce"_a = nb::none(), "reduction"_a = "mean", "log_target"_a = false,
                  "The Kullback-Leibler divergence of the target from log-probabilities. The "
                  "reduction 'batchmean' divides the sum by the size of the batch.");
  bind.functional(
      "gaussian_nll_loss",
      [](const Tensor& input, const Tensor& target, const TensorOrScalar& var, bool full,
         double eps, const char* reduction) {
        return gaussian_nll_loss(input, target, var.tensor(), full, eps,
                                 reduction_from("gaussian_nll_loss", reduction));
      },
      "input"_a, "target"_a, "var"_a, "full"_a = false, "eps"_a = 1e-6, "reduction"_a = "mean",
      "The negative log-likelihood of the target, under a normal distribution about the input.");
  bind.functional(
      "poisson_nll_loss",
      [](const Tensor& input, const Tensor& target, bool log_input, bool full, Legacy size_average,
         double eps, Legacy reduce, const char* reduction) {
        return poisson_nll_loss(
            input, target, log_input, full, eps,
            reduction_from("poisson_nll_loss", size_average, reduce, reduction));
      },
      "input"_a, "target"_a, "log_input"_a = true, "full"_a = false, "size_average"_a = nb::none(),
      "eps"_a = 1e-8, "reduce"_a = nb::none(), "reduction"_a = "mean",
      "The negative log-likelihood of counts, given a Poisson rate or its logarithm.");
}

void bind_pair_loss(Binder& bind, const char* name, decltype(&margin_ranking_loss) loss,
                    const char* doc) {
  bind.functional(
      name,
      [name, loss](const Tensor& input1, const Tensor& input2, const Tensor& target, double margin,
                   Legacy size_average, Legacy reduce, const char* reduction) {
        return loss(input1, input2, target, margin,
                    reduction_from(name, size_average, reduce, reduction));
      },
      "input1"_a, "input2"_a, "target"_a, "margin"_a = 0.0, "size_average"_a = nb::none(),
      "reduce"_a = nb::none(), "reduction"_a = "mean", doc);
}

void bind_margin_losses(Binder& bind) {
  bind_pair_loss(bind, "margin_ranking_loss", margin_ranking_loss,
                 "max(0, margin - target * (input1 - input2)).");
  bind_pair_loss(bind, "cosine_embedding_loss", cosine_embedding_loss,
                 "1 - cos where the target is 1, and max(0, cos - margin) where it is -1.");
  bind.functional(
      "soft_margin_loss",
      [](const Tensor& input, const Tensor& target, Legacy size_average, Legacy reduce,
         const char* reduction) {
        return soft_margin_loss(
            input, target, reduction_from("soft_margin_loss", size_average, reduce, reduction));
      },
      "input"_a, "target"_a, "size_average"_a = nb::none(), "reduce"_a = nb::none(),
      "reduction"_a = "mean", "log(1 + exp(-target * input)).");
  bind.functional(
      "hinge_embedding_loss",
      [](const Tensor& input, const Tensor& target, double margin, Legacy size_average,
         Legacy reduce, const char* reduction) {
        return hinge_embedding_loss(
            input, target, margin,
            reduction_from("hinge_embedding_loss", size_average, reduce, reduction));
      },
      "input"_a, "target"_a, "margin"_a = 1.0, "size_average"_a = nb::none(),
      "reduce"_a = nb::none(), "reduction"_a = "mean",
      "The input where the target is 1, and max(0, margin - input) where it is -1.");
  bind.functional(
      "triplet_margin_loss",
      [](const Tensor& anchor, const Tensor& positive, const Tensor& negative, double margin,
         double p, double eps, bool swap, Legacy size_average, Legacy reduce,
         const char* reduction) {
        return triplet_margin_loss(
            anchor, positive, negative, margin, p, eps, swap,
            reduction_from("triplet_margin_loss", size_average, reduce, reduction));
      },
      "anchor"_a, "positive"_a, "negative"_a, "margin"_a = 1.0, "p"_a = 2.0, "eps"_a = 1e-6,
      "swap"_a = false, "size_average"_a = nb::none(), "reduce"_a = nb::none(),
      "reduction"_a = "mean",
      "By how much the anchor fails to be `margin` nearer to the positive than to the negative.");
}

void bind_multilabel_losses(Binder& bind) {
  bind.functional(
      "multi_margin_loss",
      [](const Tensor& input, const Tensor& target, std::int64_t p, double margin,
         const Tensor& weight, Legacy size_average, Legacy reduce, const char* reduction) {
        return multi_margin_loss(
            input, target, p, margin, weight,
            reduction_from("multi_margin_loss", size_average, reduce, reduction));
      },
      "input"_a, "target"_a, "p"_a = 1, "margin"_a = 1.0, "weight"_a = nb::none(),
      "size_average"_a = nb::none(), "reduce"_a = nb::none(), "reduction"_a = "mean",
      "By how much the label's score fails to be `margin` above each other, to the power `p`.");
  bind.functional(
      "multilabel_margin_loss",
      [](const Tensor& input, const Tensor& target, Legacy size_average, Legacy reduce,
         const char* reduction) {
        return multilabel_margin_loss(
            input, target,
            reduction_from("multilabel_margin_loss", size_average, reduce, reduction));
      },
      "input"_a, "target"_a, "size_average"_a = nb::none(), "reduce"_a = nb::none(),
      "reduction"_a = "mean",
      "The hinge loss of each label against each other class. A row of labels ends at a -1.");
  bind.functional(
      "multilabel_soft_margin_loss",
      [](const Tensor& input, const Tensor& target, const Tensor& weight, Legacy size_average,
         Legacy reduce, const char* reduction) {
        return multilabel_soft_margin_loss(
            input, target, weight,
            reduction_from("multilabel_soft_margin_loss", size_average, reduce, reduction));
      },
      "input"_a, "target"_a, "weight"_a = nb::none(), "size_average"_a = nb::none(),
      "reduce"_a = nb::none(), "reduction"_a = "mean",
      "The binary cross-entropy of logits, averaged over the classes.");
}

void bind_ctc_and_linear_losses(Binder& bind) {
  const auto bind_ctc = [&](auto loss, const char* doc) {
    bind.functional("ctc_loss", loss, "log_probs"_a, "targets"_a, "input_lengths"_a,
                    "target_lengths"_a, "blank"_a = 0, "reduction"_a = "mean",
                    "zero_infinity"_a = false, doc);
  };
  const auto ctc = [](const Tensor& log_probs, const Tensor& targets, const Tensor& input_lengths,
                      const Tensor& target_lengths, std::int64_t blank, const char* reduction,
                      bool zero_infinity) {
    return ctc_loss(log_probs, targets, input_lengths, target_lengths, blank,
                    reduction_from("ctc_loss", reduction), zero_infinity);
  };
  bind_ctc(ctc,
           "Connectionist temporal classification, of a log_softmax of shape (T, N, C).\n\n"
           "`targets` is (N, S), or a vector that joins them all. `zero_infinity` gives a target\n"
           "that cannot be aligned a loss and a gradient of zero.");
  bind_ctc(
      [ctc](const Tensor& log_probs, const Tensor& targets, IntList input_lengths,
            IntList target_lengths, std::int64_t blank, const char* reduction, bool zero_infinity) {
        return ctc(log_probs, targets, tensor(input_lengths, {std::ssize(input_lengths)}),
                   tensor(target_lengths, {std::ssize(target_lengths)}), blank, reduction,
                   zero_infinity);
      },
      "The lengths may be sequences of integers.");
  bind.root().def(
      "_linear_cross_entropy",
      [](const Tensor& input, const Tensor& linear_weight, const Tensor& target, const Tensor& bias,
         const Tensor& weight, const char* reduction, std::int64_t ignore_index,
         double label_smoothing, std::int64_t chunk_size) {
        return linear_cross_entropy(
            input, linear_weight, target, bias,
            {weight, ignore_index, reduction_from("linear_cross_entropy", reduction)},
            label_smoothing, chunk_size);
      },
      "input"_a, "linear_weight"_a, "target"_a, "bias"_a.none(), "weight"_a.none(), "reduction"_a,
      "ignore_index"_a, "label_smoothing"_a, "chunk_size"_a);
}

}  // namespace

STEPPE_BINDINGS(bind) {
  bind.kind = OpKind::Computes;
  bind.functional("nll_loss", &bound_nll_loss, "input"_a, "target"_a, "weight"_a = nb::none(),
                  "size_average"_a = nb::none(), "ignore_index"_a = -100, "reduce"_a = nb::none(),
                  "reduction"_a = "mean",
                  "The negative log-likelihood of class labels, given log-probabilities of shape "
                  "(C) or (N, C, ...).");
  bind.functional("cross_entropy", &bound_cross_entropy, "input"_a, "target"_a,
                  "weight"_a = nb::none(), "size_average"_a = nb::none(), "ignore_index"_a = -100,
                  "reduce"_a = nb::none(), "reduction"_a = "mean", "label_smoothing"_a = 0.0,
                  "The cross-entropy of logits of shape (C) or (N, C, ...), against class labels "
                  "or probabilities.");
  bind_regression_losses(bind);
  bind.kind = OpKind::Other;
  bind_likelihood_losses(bind);
  bind_margin_losses(bind);
  bind_multilabel_losses(bind);
  bind_ctc_and_linear_losses(bind);
}

}  // namespace steppe::python

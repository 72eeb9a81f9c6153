#pragma once

#include <cstdint>

#include "steppe/core/tensor.h"

namespace steppe {

// What a loss makes of its terms.
enum class Reduce : std::uint8_t { None, Mean, Sum };

struct ClassLossOptions {
  Tensor weight = {};                // one for each class
  std::int64_t ignore_index = -100;  // labels with this value count for nothing
  Reduce reduction = Reduce::Mean;
};

// The input holds log-probabilities, as (C) or (N, C, ...). The target holds int64 labels, and has
// the input's shape without C. The mean divides by the summed weight of the labels.
Tensor nll_loss(const Tensor& input, const Tensor& target, const ClassLossOptions& options = {});

// The input holds logits. The target holds labels, or probabilities in the shape of the input.
// `label_smoothing` is the share of the target that is spread evenly over the classes.
Tensor cross_entropy(const Tensor& input, const Tensor& target,
                     const ClassLossOptions& options = {}, double label_smoothing = 0);

// The operands broadcast. With a weight for each term, the mean divides by the weights' sum.
Tensor mse_loss(const Tensor& input, const Tensor& target, Reduce reduction = Reduce::Mean,
                const Tensor& weight = {});

// The absolute error, with the operands of mse_loss.
Tensor l1_loss(const Tensor& input, const Tensor& target, Reduce reduction = Reduce::Mean,
               const Tensor& weight = {});
// Both are quadratic for errors within `beta` or `delta`, and linear beyond: with a slope of 1, and
// of `delta`. The mean of huber_loss divides by the number of terms, whatever their weights.
Tensor smooth_l1_loss(const Tensor& input, const Tensor& target, Reduce reduction = Reduce::Mean,
                      double beta = 1);
Tensor huber_loss(const Tensor& input, const Tensor& target, Reduce reduction = Reduce::Mean,
                  double delta = 1, const Tensor& weight = {});

// The input and the target have one shape, to which the weights broadcast. Probabilities outside
// [0, 1] throw on the CPU, and give NaN on a GPU. `pos_weight` scales the positive class's term.
Tensor binary_cross_entropy(const Tensor& input, const Tensor& target, const Tensor& weight = {},
                            Reduce reduction = Reduce::Mean);
Tensor binary_cross_entropy_with_logits(const Tensor& input, const Tensor& target,
                                        const Tensor& weight = {}, Reduce reduction = Reduce::Mean,
                                        const Tensor& pos_weight = {});

// target * (log(target) - input). With `log_target`, the target is a logarithm as the input is.
Tensor kl_div(const Tensor& input, const Tensor& target, Reduce reduction = Reduce::Mean,
              bool log_target = false);

// Negative log-likelihoods of the target. `full` adds the terms that do not depend on the input.
// `var` has the input's shape, but for one dimension of size 1 or without the last.
Tensor gaussian_nll_loss(const Tensor& input, const Tensor& target, const Tensor& var,
                         bool full = false, double eps = 1e-6, Reduce reduction = Reduce::Mean);
Tensor poisson_nll_loss(const Tensor& input, const Tensor& target, bool log_input = true,
                        bool full = false, double eps = 1e-8, Reduce reduction = Reduce::Mean);

// The targets of these are 1 or -1.
Tensor soft_margin_loss(const Tensor& input, const Tensor& target, Reduce reduction = Reduce::Mean);
Tensor hinge_embedding_loss(const Tensor& input, const Tensor& target, double margin = 1,
                            Reduce reduction = Reduce::Mean);
Tensor margin_ranking_loss(const Tensor& input1, const Tensor& input2, const Tensor& target,
                           double margin = 0, Reduce reduction = Reduce::Mean);
Tensor cosine_embedding_loss(const Tensor& input1, const Tensor& input2, const Tensor& target,
                             double margin = 0, Reduce reduction = Reduce::Mean);

// By how much the anchor fails to be `margin` nearer to the positive than to the negative. With
// `swap`, the positive takes the anchor's place where it is the nearer to the negative.
Tensor triplet_margin_loss(const Tensor& anchor, const Tensor& positive, const Tensor& negative,
                           double margin = 1, double p = 2, double eps = 1e-6, bool swap = false,
                           Reduce reduction = Reduce::Mean);

// Hinge losses of scores (N, C) or (C), averaged over the classes. The first has one label for each
// sample, and `p` is 1 or 2. The second has a row of labels that ends at its first -1.
Tensor multi_margin_loss(const Tensor& input, const Tensor& target, std::int64_t p = 1,
                         double margin = 1, const Tensor& weight = {},
                         Reduce reduction = Reduce::Mean);
Tensor multilabel_margin_loss(const Tensor& input, const Tensor& target,
                              Reduce reduction = Reduce::Mean);
// The binary cross-entropy of logits, averaged over the last dimension.
Tensor multilabel_soft_margin_loss(const Tensor& input, const Tensor& target,
                                   const Tensor& weight = {}, Reduce reduction = Reduce::Mean);

// Connectionist temporal classification, of log-probabilities (T, N, C) or (T, C). The targets are
// (N, S), or a vector that joins them all. The mean divides each loss by its target's length first.
// As in PyTorch, the gradient is right only for an input that comes from a log_softmax.
Tensor ctc_loss(const Tensor& log_probs, const Tensor& targets, const Tensor& input_lengths,
                const Tensor& target_lengths, std::int64_t blank = 0,
                Reduce reduction = Reduce::Mean, bool zero_infinity = false);

// The cross_entropy of linear(input, weight, bias), for an input (N, F) or (F) and a weight
// (C, ..., F). With a positive `chunk_size`, it holds the logits of only so many samples at a time,
// and computes them again for the gradient. That needs a 2-d weight and a constant target.
Tensor linear_cross_entropy(const Tensor& input, const Tensor& weight, const Tensor& target,
                            const Tensor& bias = {}, const ClassLossOptions& options = {},
                            double label_smoothing = 0, std::int64_t chunk_size = 0);

}  // namespace steppe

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

}  // namespace steppe

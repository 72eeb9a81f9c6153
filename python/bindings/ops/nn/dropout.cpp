#include "steppe/ops/nn/dropout.h"

#include "bindings/runtime/binder.h"
#include "bindings/runtime/user_warnings.h"
#include "steppe/ops/shape/view.h"

namespace steppe::python {
namespace {

template <bool kChannels, bool kAlpha>
Tensor drop(const Tensor& input, double p, bool training, bool inplace) {
  return dropout(input, p, {training, inplace, kChannels, kAlpha});
}

// An input of any other rank than `kBatchedRank` is one item of a batch.
template <int kBatchedRank>
Tensor drop_channels(const Tensor& input, double p, bool training, bool inplace) {
  if (kBatchedRank == 3 && input.dim() != 2 && input.dim() != 3) {
    detail::fail("dropout1d: expected a 2-d or 3-d input, but got shape ", input.sizes());
  }
  if (input.dim() == kBatchedRank) return drop<true, false>(input, p, training, inplace);
  const Tensor result = drop<true, false>(unsqueeze(input, 0), p, training, inplace);
  return inplace ? input : squeeze(result, {0});
}

}  // namespace

STEPPE_BINDINGS(bind) {
  const auto functional = [&](const char* name, auto* op, bool training, const char* doc) {
    bind.functional(name, op, "input"_a, "p"_a = 0.5, "training"_a = training, "inplace"_a = false,
                    doc);
  };
  const char* doc = "Zeroes each element with probability `p`, and scales the rest by 1 / (1 - p).";
  functional("dropout", &drop<false, false>, true, doc);
  functional("dropout1d", &drop_channels<3>, true,
             "Dropout of whole channels of (N, C, L) or (C, L).");
  functional("dropout2d", &drop<true, false>, true, "Dropout of whole channels of (N, C, ...).");
  functional("dropout3d", &drop_channels<5>, true,
             "Dropout of whole channels of (N, C, D, H, W) or (C, D, H, W).");
  functional("alpha_dropout", &drop<false, true>, false,
             "Dropout that keeps a mean of 0 and a variance of 1, for use with SELU.");
  functional("feature_alpha_dropout", &drop<true, true>, false, "Alpha dropout of whole channels.");
  bind.function(
      "dropout",
      [](const Tensor& input, double p, bool train) {
        // PyTorch raises ValueError only in the functional form.
        if (!(p >= 0 && p <= 1))
          detail::fail("dropout: expected a probability from 0 to 1, but got ", p);
        return dropout(input, p, {train});
      },
      "input"_a, "p"_a, "train"_a, doc);
  doc = "Scales negative elements by draws from [lower, upper), or outside training by their mean.";
  for (const auto& [name, op] : {std::pair("rrelu", &rrelu), std::pair("rrelu_", &rrelu_)}) {
    bind.function(name, op, "input"_a, "lower"_a = 1.0 / 8, "upper"_a = 1.0 / 3,
                  "training"_a = false, doc);
  }
  bind.reexport(Space::Functional, "rrelu_");
  bind.functional(
      "rrelu",
      [](const Tensor& input, double lower, double upper, bool training, bool inplace) {
        return (inplace ? rrelu_ : rrelu)(input, lower, upper, training);
      },
      "input"_a, "lower"_a = 1.0 / 8, "upper"_a = 1.0 / 3, "training"_a = false,
      "inplace"_a = false, doc);
  bind.functional(
      "gumbel_softmax",
      [](const Tensor& logits, double tau, bool hard, double eps, std::int64_t dim) {
        if (eps != 1e-10) warn("gumbel_softmax: eps is deprecated, and has no effect");
        return gumbel_softmax(logits, tau, hard, dim);
      },
      "logits"_a, "tau"_a = 1.0, "hard"_a = false, "eps"_a = 1e-10, "dim"_a = -1,
      "A relaxed draw of a class. A `hard` one is one-hot, with the relaxed one's gradient.");
}

}  // namespace steppe::python

#include "steppe/ops/nn/embedding.h"

#include <nanobind/stl/optional.h>

#include "bindings/runtime/binder.h"

namespace steppe::python {

STEPPE_BINDINGS(bind) {
  bind.kind = OpKind::Computes;
  bind.functional(
      "embedding",
      [](const Tensor& input, const Tensor& weight, std::optional<std::int64_t> padding_idx,
         std::optional<double> max_norm, double norm_type, bool scale_grad_by_freq, bool sparse) {
        if (sparse) {
          detail::fail<ErrorKind::NotImplemented>(
              "embedding: steppe has no sparse gradients, so pass sparse=False");
        }
        return embedding(input, weight, {padding_idx, max_norm, norm_type, scale_grad_by_freq});
      },
      "input"_a, "weight"_a, "padding_idx"_a = nb::none(), "max_norm"_a = nb::none(),
      "norm_type"_a = 2.0, "scale_grad_by_freq"_a = false, "sparse"_a = false,
      "The rows of `weight` that `input` names.\n\n"
      "Row `padding_idx` gets no gradient. With `max_norm`, longer rows that are read are first\n"
      "shrunk in place.");
}

}  // namespace steppe::python

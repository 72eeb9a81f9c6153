#include "steppe/ops/nn/embedding.h"

#include <nanobind/stl/optional.h>

#include <string_view>

#include "bindings/runtime/binder.h"

namespace steppe::python {
namespace {

BagMode bag_mode_named(std::string_view name) {
  if (name == "sum") return BagMode::Sum;
  if (name == "mean") return BagMode::Mean;
  if (name == "max") return BagMode::Max;
  detail::fail<ErrorKind::Value>(
      "embedding_bag: expected the mode 'sum', 'mean' or 'max', but got '", name, "'");
}

}  // namespace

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
  bind.as(OpKind::Other)
      .functional(
          "embedding_bag",
          [](const Tensor& input, const Tensor& weight, const Tensor& offsets,
             std::optional<double> max_norm, double norm_type, bool scale_grad_by_freq,
             const char* mode, bool sparse, const Tensor& per_sample_weights,
             bool include_last_offset, std::optional<std::int64_t> padding_idx) {
            if (sparse) {
              detail::fail<ErrorKind::NotImplemented>(
                  "embedding_bag: steppe has no sparse gradients, so pass sparse=False");
            }
            return embedding_bag(input, weight, offsets,
                                 {bag_mode_named(mode),
                                  per_sample_weights,
                                  include_last_offset,
                                  {padding_idx, max_norm, norm_type, scale_grad_by_freq}});
          },
          "input"_a, "weight"_a, "offsets"_a = nb::none(), "max_norm"_a = nb::none(),
          "norm_type"_a = 2.0, "scale_grad_by_freq"_a = false, "mode"_a = "mean",
          "sparse"_a = false, "per_sample_weights"_a = nb::none(), "include_last_offset"_a = false,
          "padding_idx"_a = nb::none(),
          "The sum, mean or maximum of each bag of rows of `weight`.\n\n"
          "The bags are the rows of a 2-d `input`, or the parts of a 1-d one that begin at "
          "`offsets`.");
}

}  // namespace steppe::python

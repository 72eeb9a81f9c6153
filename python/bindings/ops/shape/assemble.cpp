#include "steppe/ops/shape/assemble.h"

#include "bindings/runtime/arguments.h"
#include "bindings/runtime/binder.h"
#include "steppe/ops/shape/copy.h"
#include "steppe/ops/shape/factory.h"
#include "steppe/ops/shape/pad.h"

namespace steppe::python {

STEPPE_BINDINGS(bind) {
  bind.function_and_method("select_scatter", select_scatter, "input"_a, "src"_a, "dim"_a, "index"_a,
                           "A copy, with `src` in the place that `select` views.");
  bind.function_and_method("slice_scatter", slice_scatter, "input"_a, "src"_a, "dim"_a = 0,
                           "start"_a = nb::none(), "end"_a = nb::none(), "step"_a = 1,
                           "A copy, with `src` in a slice along `dim`.");
  bind.function_and_method("diagonal_scatter", diagonal_scatter, "input"_a, "src"_a, "offset"_a = 0,
                           "dim1"_a = 0, "dim2"_a = 1,
                           "A copy, with `src` in the place that `diagonal` views.");
  bind.function(
      "block_diag",
      [](const nb::args& args) { return block_diag(tensors_from("block_diag", args)); },
      "A matrix with the given ones along its diagonal.");
  bind.function(
      "cartesian_prod",
      [](const nb::args& args) { return cartesian_prod(tensors_from("cartesian_prod", args)); },
      "One row for each way to take an element of every vector.");
  bind.function("combinations", combinations, "input"_a, "r"_a = 2, "with_replacement"_a = false,
                "One row for each way to choose `r` of a vector's elements.");
  bind.function(
      "fill",
      [](const Tensor& input, const TensorOrScalar& value) {
        return fill_(input.requires_grad() ? clone(input) : empty_like(input), value);
      },
      "input"_a, "value"_a, "`fill_` on a copy.");
  bind.function(
      "constant_pad_nd",
      [](const Tensor& input, IntList amounts, Scalar value) {
        return pad(input, amounts, PadMode::Constant, value);
      },
      "input"_a, "pad"_a, "value"_a = 0, "`nn.functional.pad` with a constant.");
}

}  // namespace steppe::python

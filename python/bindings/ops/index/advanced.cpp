#include "steppe/ops/index/advanced.h"

#include "bindings/runtime/binder.h"
#include "steppe/ops/index/mask.h"
#include "steppe/ops/reduce/count.h"

namespace steppe::python {

STEPPE_BINDINGS(bind) {
  bind.function_and_method(
      "nonzero",
      [](const Tensor& input, bool as_tuple) {
        return as_tuple ? nb::cast(nonzero_per_dim(input)) : nb::cast(nonzero(input));
      },
      "input"_a, nb::kw_only(), "as_tuple"_a = false,
      "The coordinates of the elements that are not zero: a row each, or a vector a dimension.");
  bind.function_and_method("argwhere", nonzero, "input"_a,
                           "A row of coordinates for each element that is not zero.");
  bind.function("where", nonzero_per_dim, "condition"_a, "`nonzero(condition, as_tuple=True)`.");
  bind.function_and_method("masked_select", masked_select, "input"_a, "mask"_a,
                           "A vector of the elements where the mask is true.");
  bind.function_and_method("masked_scatter", masked_scatter, "input"_a, "mask"_a, "source"_a,
                           "A copy, with the source's first elements where the mask is true.");
  bind.method("masked_scatter_", masked_scatter_, "self"_a, "mask"_a, "source"_a,
              "`masked_scatter`, in place.");

  bind.function_and_method("take", take, "input"_a, "index"_a,
                           "The elements of the flattened input that the index names.");
  bind.function_and_method("take_along_dim", take_along_dim, "input"_a, "indices"_a,
                           "dim"_a = nb::none(), "`gather`, with the other dimensions broadcast.");
  bind.function_and_method("index_fill", index_fill, "input"_a, "dim"_a, "index"_a, "value"_a,
                           "A copy, with `value` in the slices along `dim` that the index names.");
  bind.method("index_fill_", index_fill_, "self"_a, "dim"_a, "index"_a, "value"_a,
              "`index_fill`, in place.");
  bind.function_and_method("index_put", index_put, "input"_a, "indices"_a, "values"_a,
                           "accumulate"_a = false, "`index_put_` on a copy.");
  bind.function_and_method(
      "index_put_", index_put_, "input"_a, "indices"_a, "values"_a, "accumulate"_a = false,
      "`input[indices] = values`, or with `accumulate`, adds each value to its place.");

  bind.function_and_method("count_nonzero", count_nonzero, "input"_a, "dim"_a = nb::none(),
                           "How many elements are not zero, over `dim` or over all.");
  bind.function_and_method("bincount", bincount, "input"_a, "weights"_a = nb::none(),
                           "minlength"_a = 0,
                           "How often each number from 0 up occurs, or the sum of its weights.");
  bind.functional("one_hot", one_hot, "tensor"_a, "num_classes"_a = -1,
                  "int64 zeros with a new last dimension, and a one at each class.");
}

}  // namespace steppe::python

#include "steppe/ops/index/advanced.h"

#include "bindings/runtime/binder.h"

namespace steppe::python {

STEPPE_BINDINGS(bind) {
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
  bind.function_and_method("put", put, "input"_a, "index"_a, "source"_a, "accumulate"_a = false,
                           "`put_` on a copy.");
  bind.method("put_", put_, "self"_a, "index"_a, "source"_a, "accumulate"_a = false,
              "Writes or adds the source to the elements that `take` would read.");
  bind.function("unravel_index", unravel_index, "indices"_a, "shape"_a,
                "The coordinates of positions in a flattened tensor of this shape.");
}

}  // namespace steppe::python

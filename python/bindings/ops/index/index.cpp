#include "steppe/ops/index/index.h"

#include "bindings/runtime/binder.h"

namespace steppe::python {

STEPPE_BINDINGS(bind) {
  bind.as(OpKind::Computes)
      .function_and_method("index_select", &index_select, "input"_a, "dim"_a, "index"_a,
                           "Picks the slices along `dim` that a 1-d index names.");
  bind.function_and_method("index_add", &index_add, "input"_a, "dim"_a, "index"_a, "source"_a,
                           nb::kw_only(), "alpha"_a = 1,
                           "Adds alpha times slice i of `source` to slice index[i] of a copy.");
  bind.method("index_add_", &index_add_, "input"_a, "dim"_a, "index"_a, "source"_a, nb::kw_only(),
              "alpha"_a = 1, "Adds alpha times slice i of `source` to slice index[i], in place.");
  bind.function_and_method("index_copy", &index_copy, "input"_a, "dim"_a, "index"_a, "source"_a,
                           "Writes slice i of `source` to slice index[i] of a copy.");
  bind.method("index_copy_", &index_copy_, "input"_a, "dim"_a, "index"_a, "source"_a,
              "Writes slice i of `source` to slice index[i], in place.");

  bind.as(OpKind::Computes)
      .function_and_method("gather", &gather, "input"_a, "dim"_a, "index"_a,
                           "Reads the element that each index names along `dim`.");
  for (const char* source : {"src", "value"}) {
    bind.function_and_method("scatter", &scatter, "input"_a, "dim"_a, "index"_a, nb::arg(source),
                             "Writes to the element of a copy that each index names along `dim`.");
    bind.method("scatter_", &scatter_, "input"_a, "dim"_a, "index"_a, nb::arg(source),
                "Writes to the element that each index names along `dim`, in place.");
  }
  bind.function_and_method("scatter_add", &scatter_add, "input"_a, "dim"_a, "index"_a, "src"_a,
                           "Adds to the element of a copy that each index names along `dim`.");
  bind.method("scatter_add_", &scatter_add_, "input"_a, "dim"_a, "index"_a, "src"_a,
              "Adds to the element that each index names along `dim`, in place.");
}

}  // namespace steppe::python

#include "steppe/ops/index/mask.h"

#include "bindings/runtime/binder.h"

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
  bind.function_and_method("nonzero_static", nonzero_static, "input"_a, nb::kw_only(), "size"_a,
                           "fill_value"_a = -1, "`nonzero`, cut or padded to `size` rows.");
}

}  // namespace steppe::python

#include "steppe/ops/reduce/count.h"

#include "bindings/runtime/arguments.h"
#include "bindings/runtime/binder.h"

namespace steppe::python {
namespace {

nb::object wanted_parts(const Unique& found) {
  std::vector<Tensor> parts;
  for (const Tensor& part : {found.values, found.inverse, found.counts}) {
    if (part.defined()) parts.push_back(part);
  }
  return parts.size() == 1 ? nb::cast(found.values) : nb::cast(parts);
}

}  // namespace

STEPPE_BINDINGS(bind) {
  bind.function_and_method("count_nonzero", count_nonzero, "input"_a, "dim"_a = nb::none(),
                           "How many elements are not zero, over `dim` or over all.");
  bind.function_and_method("bincount", bincount, "input"_a, "weights"_a = nb::none(),
                           "minlength"_a = 0,
                           "How often each number from 0 up occurs, or the sum of its weights.");
  bind.functional("one_hot", one_hot, "tensor"_a, "num_classes"_a = -1,
                  "int64 zeros with a new last dimension, and a one at each class.");

  // The values are always sorted, which either value of `sorted` allows.
  bind.function_and_method(
      "unique",
      [](const Tensor& input, bool /*sorted*/, bool inverse, bool counts, OptionalInt dim) {
        return wanted_parts(unique(input, {dim, inverse, counts}));
      },
      "input"_a, "sorted"_a = true, "return_inverse"_a = false, "return_counts"_a = false,
      "dim"_a = nb::none(), "The distinct elements, or slices along `dim`, in ascending order.");
  bind.function_and_method(
      "unique_consecutive",
      [](const Tensor& input, bool inverse, bool counts, OptionalInt dim) {
        return wanted_parts(unique_consecutive(input, {dim, inverse, counts}));
      },
      "input"_a, "return_inverse"_a = false, "return_counts"_a = false, "dim"_a = nb::none(),
      "The first of each run of equal elements, or of slices along `dim`.");
}

}  // namespace steppe::python

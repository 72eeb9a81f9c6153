#include "steppe/ops/reduce/sort.h"

#include <nanobind/stl/string_view.h>

#include "bindings/runtime/arguments.h"
#include "bindings/runtime/binder.h"
#include "steppe/ops/index/index.h"

namespace steppe::python {
namespace {

nb::object named(const ValuesAndIndices& pair) { return named_pair(pair.values, pair.indices); }

template <auto kFind>
Tensor quantile_by_name(const Tensor& input, const TensorOrScalar& q, OptionalInt dim, bool keepdim,
                        std::string_view interpolation) {
  std::uint8_t method = 0;
  for (const char* name : {"linear", "lower", "higher", "midpoint", "nearest"}) {
    if (interpolation == name) return kFind(input, q, dim, keepdim, QuantileMethod{method});
    ++method;
  }
  detail::fail(
      "quantile: expected interpolation to be linear, lower, higher, midpoint or nearest, ",
      "but got '", interpolation, "'");
}

Tensor search_by_side(const Tensor& sequence, const TensorOrScalar& values, bool out_int32,
                      bool right, std::optional<std::string_view> side, const Tensor& sorter) {
  if (side && side != "right" && (side != "left" || right)) {
    detail::fail("searchsorted: expected side 'right', or 'left' without right=True, but got '",
                 *side, "'");
  }
  if (sorter.defined() && sorter.sizes() != sequence.sizes()) {
    detail::fail("searchsorted: expected a sorter of shape ", sequence.sizes(), ", but got ",
                 sorter.sizes());
  }
  return searchsorted(sorter.defined() ? gather(sequence, -1, sorter) : sequence, values,
                      right || side == "right", out_int32);
}

}  // namespace

// Results are always stable and sorted, which every value of `stable` and `sorted` allows.
STEPPE_BINDINGS(bind) {
  bind.function_and_method(
      "sort",
      [](const Tensor& input, std::int64_t dim, bool descending, std::optional<bool> /*stable*/) {
        return named(sort(input, dim, descending));
      },
      "input"_a, "dim"_a = -1, "descending"_a = false, "stable"_a = nb::none(),
      "A stable sort along `dim`, as (values, indices). NaN is above every number.");
  bind.function_and_method(
      "argsort",
      [](const Tensor& input, std::int64_t dim, bool descending, std::optional<bool> /*stable*/) {
        return argsort(input, dim, descending);
      },
      "input"_a, "dim"_a = -1, "descending"_a = false, "stable"_a = nb::none(),
      "The indices that `sort` gives.");
  bind.function_and_method(
      "topk",
      [](const Tensor& input, std::int64_t k, std::int64_t dim, bool largest, bool /*sorted*/) {
        return named(topk(input, k, dim, largest));
      },
      "input"_a, "k"_a, "dim"_a = -1, "largest"_a = true, "sorted"_a = true,
      "The k largest or smallest along `dim`, in order, as (values, indices).");
  bind.function_and_method(
      "kthvalue",
      [](const Tensor& input, std::int64_t k, std::int64_t dim, bool keepdim) {
        return named(kthvalue(input, k, dim, keepdim));
      },
      "input"_a, "k"_a, "dim"_a = -1, "keepdim"_a = false,
      "The k-th smallest along `dim`, counting from 1, as (values, indices).");
  bind.function_and_method("median", nb::overload_cast<const Tensor&>(median), "input"_a,
                           "The middle value, or the lower of two. NaN if there is any.");
  bind.function_and_method(
      "median",
      [](const Tensor& input, std::int64_t dim, bool keepdim) {
        return named(median(input, dim, keepdim));
      },
      "input"_a, "dim"_a, "keepdim"_a = false, "The medians along `dim`, as (values, indices).");
  bind.function_and_method("quantile", quantile_by_name<quantile>, "input"_a, "q"_a,
                           "dim"_a = nb::none(), "keepdim"_a = false, nb::kw_only(),
                           "interpolation"_a = "linear",
                           "The quantiles `q` along `dim`, or of all elements.");
  bind.function_and_method("nanquantile", quantile_by_name<nanquantile>, "input"_a, "q"_a,
                           "dim"_a = nb::none(), "keepdim"_a = false, nb::kw_only(),
                           "interpolation"_a = "linear",
                           "`quantile` of the values that are not NaN.");
  bind.function_and_method("nanmedian", nb::overload_cast<const Tensor&>(nanmedian), "input"_a,
                           "`median` of the values that are not NaN.");
  bind.function_and_method(
      "nanmedian",
      [](const Tensor& input, std::int64_t dim, bool keepdim) {
        return named(nanmedian(input, dim, keepdim));
      },
      "input"_a, "dim"_a, "keepdim"_a = false);
  bind.function_and_method(
      "mode",
      [](const Tensor& input, std::int64_t dim, bool keepdim) {
        return named(mode(input, dim, keepdim));
      },
      "input"_a, "dim"_a = -1, "keepdim"_a = false,
      "The smallest of the most frequent values along `dim`, as (values, indices).");
  bind.function_and_method(
      "msort", [](const Tensor& input) { return sort(input, 0).values; }, "input"_a,
      "The values, sorted along dimension 0.");
  // Repeats do no harm, so `assume_unique` changes nothing.
  bind.function(
      "isin",
      [](const TensorOrScalar& elements, const TensorOrScalar& tests, bool /*assume_unique*/,
         bool invert) { return isin(elements, tests, invert); },
      "elements"_a, "test_elements"_a, nb::kw_only(), "assume_unique"_a = false, "invert"_a = false,
      "Whether each element is among the test elements.");

  bind.function("searchsorted", search_by_side, "sorted_sequence"_a, "input"_a, nb::kw_only(),
                "out_int32"_a = false, "right"_a = false, "side"_a = nb::none(),
                "sorter"_a = nb::none(), "Where each value would go in an ascending sequence.");
  bind.function(
      "bucketize",
      [](const TensorOrScalar& input, const Tensor& boundaries, bool out_int32, bool right) {
        return bucketize(input, boundaries, right, out_int32);
      },
      "input"_a, "boundaries"_a, nb::kw_only(), "out_int32"_a = false, "right"_a = false,
      "The bucket of each value, between ascending boundaries.");
}

}  // namespace steppe::python

#include "steppe/ops/reduce/reduce.h"

#include "bindings/runtime/arguments.h"
#include "bindings/runtime/binder.h"
#include "steppe/ops/elementwise/elementwise.h"
#include "steppe/ops/shape/view.h"

namespace steppe::python {
namespace {

void bind_accumulation(Binder& bind, const char* name, decltype(&sum) reduce, const char* doc) {
  bind.function_and_method(name, reduce, "input"_a, "dim"_a = nb::none(), "keepdim"_a = false,
                           nb::kw_only(), "dtype"_a = nb::none(), doc);
}

void bind_extreme(Binder& bind, const char* name, Tensor (*overall)(const Tensor&),
                  ValuesAndIndices (*along)(const Tensor&, std::int64_t, bool),
                  Tensor (*pairwise)(const TensorOrScalar&, const TensorOrScalar&)) {
  bind.function_and_method(name, overall, "input"_a, "The extreme of all elements, or NaN.");
  bind.function_and_method(
      name, [pairwise](const Tensor& input, const Tensor& other) { return pairwise(input, other); },
      "input"_a, "other"_a, "The extreme of each pair of elements.");
  bind.function_and_method(
      name,
      [along](const Tensor& input, std::int64_t dim, bool keepdim) {
        const ValuesAndIndices result = along(input, dim, keepdim);
        return named_pair(result.values, result.indices);
      },
      "input"_a, "dim"_a, "keepdim"_a = false,
      "The extremes along `dim` and the index of the first of each, as (values, indices).");
}

// Unlike the other reductions, any and all take an empty list to mean no dimension at all.
template <Tensor (*reduce)(const Tensor&, IntList, bool)>
Tensor reduce_truth(const Tensor& input, IntList dims, bool keepdim) {
  const bool given = dims.data() != nullptr;
  if (given && dims.empty()) return reduce(unsqueeze(input, 0), {0}, false);
  return reduce(input, dims, keepdim);
}

nb::object named_extremes(const Tensor& input, IntList dims, bool keepdim) {
  static const nb::handle type =
      nb::object(nb::module_::import_("steppe._tuples").attr("MinAndMax")).release();
  const auto [least, most] = aminmax(input, dims, keepdim);
  return type(least, most);
}

}  // namespace

STEPPE_BINDINGS(bind) {
  bind.kind = OpKind::Computes;
  bind_accumulation(bind, "sum", sum, "Sums over `dim`, or over all. Integers give int64.");
  bind_accumulation(bind, "mean", mean, "Averages over `dim`, or over all.");
  bind_accumulation(bind, "prod", prod, "Multiplies over `dim`, or over all. Integers give int64.");
  bind_accumulation(bind, "nansum", nansum, "`sum`, leaving NaNs out.");
  bind_accumulation(bind, "nanmean", nanmean, "`mean`, leaving NaNs out.");
  bind.as(OpKind::Other)
      .method(
          "sum_to_size",
          [](const Tensor& input, const nb::args& sizes) {
            return sum_to_size(input, sizes_from(sizes));
          },
          "Sums over the dimensions that broadcasting from the given size would have made.");

  bind.function_and_method("any", &reduce_truth<any>, "input"_a, "dim"_a = nb::none(),
                           "keepdim"_a = false, "Whether any element is not zero.");
  bind.function_and_method("all", &reduce_truth<all>, "input"_a, "dim"_a = nb::none(),
                           "keepdim"_a = false, "Whether no element is zero.");

  bind.function_and_method("amax", &amax, "input"_a, "dim"_a = nb::none(), "keepdim"_a = false,
                           "The largest over `dim`, or over all. Ties share the gradient.");
  bind.function_and_method("amin", &amin, "input"_a, "dim"_a = nb::none(), "keepdim"_a = false,
                           "The smallest over `dim`, or over all. Ties share the gradient.");
  bind.function_and_method("aminmax", named_extremes, "input"_a, nb::kw_only(),
                           "dim"_a = nb::none(), "keepdim"_a = false,
                           "`amin` and `amax`, as (min, max).");
  bind_extreme(bind, "max", max, max, maximum);
  bind_extreme(bind, "min", min, min, minimum);
  bind.function_and_method("argmax", &argmax, "input"_a, "dim"_a = nb::none(), "keepdim"_a = false,
                           "The index of the first NaN, or else of the first largest element.");
  bind.function_and_method("argmin", &argmin, "input"_a, "dim"_a = nb::none(), "keepdim"_a = false,
                           "The index of the first NaN, or else of the first smallest element.");

  bind.kind = OpKind::Other;
  bind.function_and_method("equal", &equal, "input"_a, "other"_a,
                           "Whether the shapes and all values are the same.");
  bind.function_and_method("allclose", &allclose, "input"_a, "other"_a, "rtol"_a = 1e-5,
                           "atol"_a = 1e-8, "equal_nan"_a = false,
                           "Whether |input - other| <= atol + rtol * |other| everywhere.");
}

}  // namespace steppe::python

#include "steppe/ops/reduce/reduce.h"

#include <nanobind/stl/string_view.h>

#include <optional>
#include <string_view>

#include "bindings/runtime/arguments.h"
#include "bindings/runtime/binder.h"
#include "bindings/runtime/user_warnings.h"
#include "steppe/ops/elementwise/elementwise.h"
#include "steppe/ops/shape/view.h"

namespace steppe::python {
namespace {

using OptionalDType = std::optional<DType>;

template <auto reduce>
void bind_accumulation(Binder& bind, const char* name, const char* doc) {
  bind.function_and_method(name, reduce, "input"_a, "dim"_a = nb::none(), "keepdim"_a = false,
                           nb::kw_only(), "dtype"_a = nb::none(), doc);
}

template <ValuesAndIndices (*along)(const Tensor&, std::int64_t, bool)>
void bind_extreme(Binder& bind, const char* name, Tensor (*overall)(const Tensor&),
                  Tensor (*pairwise)(const TensorOrScalar&, const TensorOrScalar&)) {
  bind.function_and_method(name, overall, "input"_a, "The extreme of all elements, or NaN.");
  bind.function_and_method(
      name, [pairwise](const Tensor& input, const Tensor& other) { return pairwise(input, other); },
      "input"_a, "other"_a, "The extreme of each pair of elements.");
  bind.function_and_method(
      name,
      [](const Tensor& input, std::int64_t dim, bool keepdim) {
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

template <Tensor (*dispersion)(const Tensor&, IntList, double, bool)>
void bind_dispersion(Binder& bind, const char* name, const char* doc) {
  const auto op = [name](const Tensor& input, IntList dims, double correction, bool keepdim) {
    return warn_of_few_terms(name, input, correction, dispersion(input, dims, correction, keepdim));
  };
  // First, or `x.var(False)` would read the flag as a dimension.
  bind.function_and_method(
      name, [op](const Tensor& input, bool unbiased) { return op(input, {}, unbiased, false); },
      "input"_a, "unbiased"_a.noconvert(), doc);
  bind.function_and_method(
      name,
      [op](const Tensor& input, IntList dims, std::optional<double> correction, bool keepdim) {
        return op(input, dims, correction.value_or(1), keepdim);
      },
      "input"_a, "dim"_a = nb::none(), nb::kw_only(), "correction"_a = nb::none(),
      "keepdim"_a = false, doc);
  bind.function_and_method(
      name,
      [op](const Tensor& input, IntList dims, bool unbiased, bool keepdim) {
        return op(input, dims, unbiased, keepdim);
      },
      "input"_a, "dim"_a.none(), "unbiased"_a, "keepdim"_a = false, doc);
}

Tensor norm_by_name(const Tensor& input, std::string_view p, IntList dims, bool keepdim,
                    OptionalDType dtype) {
  if (p != "fro") detail::fail("norm: expected p to be a number or 'fro', but got '", p, "'");
  return norm(input, 2, dims, keepdim, dtype);
}

}  // namespace

STEPPE_BINDINGS(bind) {
  bind_accumulation<&sum>(bind, "sum", "Sums over `dim`, or over all. Integers give int64.");
  bind_accumulation<&mean>(bind, "mean", "Averages over `dim`, or over all.");
  bind_accumulation<&prod>(bind, "prod",
                           "Multiplies over `dim`, or over all. Integers give int64.");
  bind.method(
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
  bind_extreme<max>(bind, "max", max, maximum);
  bind_extreme<min>(bind, "min", min, minimum);
  bind.function_and_method("argmax", &argmax, "input"_a, "dim"_a = nb::none(), "keepdim"_a = false,
                           "The index of the first NaN, or else of the first largest element.");
  bind.function_and_method("argmin", &argmin, "input"_a, "dim"_a = nb::none(), "keepdim"_a = false,
                           "The index of the first NaN, or else of the first smallest element.");

  bind_dispersion<var>(bind, "var",
                       "The variance, with Bessel's correction unless told otherwise.");
  bind_dispersion<std_dev>(bind, "std", "The square root of `var`.");
  bind.function_and_method(
      "norm",
      [](const Tensor& input, std::optional<double> p, IntList dims, bool keepdim,
         OptionalDType dtype) { return norm(input, p.value_or(2), dims, keepdim, dtype); },
      "input"_a, "p"_a = nb::none(), "dim"_a = nb::none(), "keepdim"_a = false,
      "dtype"_a = nb::none(), "The vector p-norm over `dim`, or over all. `p` defaults to 2.");
  bind.function_and_method("norm", &norm_by_name, "input"_a, "p"_a, "dim"_a = nb::none(),
                           "keepdim"_a = false, "dtype"_a = nb::none(),
                           "With p='fro', the Frobenius norm.");
  bind.function_and_method("logsumexp", &logsumexp, "input"_a, "dim"_a, "keepdim"_a = false,
                           "log(sum(exp(input))) over `dim`, with no overflow on the way.");

  bind.function_and_method("equal", &equal, "input"_a, "other"_a,
                           "Whether the shapes and all values are the same.");
  bind.function_and_method("allclose", &allclose, "input"_a, "other"_a, "rtol"_a = 1e-5,
                           "atol"_a = 1e-8, "equal_nan"_a = false,
                           "Whether |input - other| <= atol + rtol * |other| everywhere.");
}

}  // namespace steppe::python

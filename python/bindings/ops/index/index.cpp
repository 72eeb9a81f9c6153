#include "steppe/ops/index/index.h"

#include <nanobind/stl/string_view.h>

#include "bindings/runtime/binder.h"
#include "steppe/ops/index/scatter_reduce.h"
#include "steppe/ops/shape/copy.h"
#include "steppe/ops/shape/factory.h"
#include "steppe/ops/shape/view.h"

namespace steppe::python {
namespace {

ScatterReduction scatter_reduction(const char* op, std::string_view reduce, bool has_sum) {
  if (reduce == "sum" && has_sum) return ScatterReduction::Sum;
  if (reduce == "prod") return ScatterReduction::Prod;
  if (reduce == "mean") return ScatterReduction::Mean;
  if (reduce == "amax" || reduce == "max") return ScatterReduction::Amax;
  if (reduce == "amin" || reduce == "min") return ScatterReduction::Amin;
  detail::fail(op, ": expected reduce to be ", has_sum ? "sum, " : "",
               "prod, mean, amax or amin, but got '", reduce, "'");
}

auto with_named_reduction(const char* name, decltype(&scatter_reduce) op, bool has_sum) {
  return [=](const Tensor& input, std::int64_t dim, const Tensor& index, const Tensor& src,
             std::string_view reduce, bool include_self) {
    return op(input, dim, index, src, scatter_reduction(name, reduce, has_sum), include_self);
  };
}

// The older spelling, `scatter(..., reduce="add")`.
auto as_scatter(decltype(&scatter_reduce) op) {
  return [op](const Tensor& input, std::int64_t dim, const Tensor& index, const TensorOrScalar& src,
              std::string_view reduce) {
    if (reduce != "add" && reduce != "multiply") {
      detail::fail("scatter: expected reduce to be add or multiply, but got '", reduce, "'");
    }
    Tensor terms = src.tensor();
    if (terms.impl().is_number) {
      terms = expand(full({}, item(terms), {input.dtype(), input.device()}), index.sizes());
    }
    return op(input, dim, index, terms,
              reduce == "add" ? ScatterReduction::Sum : ScatterReduction::Prod, true);
  };
}

}  // namespace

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
  bind.function_and_method(
      "scatter_reduce", with_named_reduction("scatter_reduce", scatter_reduce, true), "input"_a,
      "dim"_a, "index"_a, "src"_a, "reduce"_a, nb::kw_only(), "include_self"_a = true,
      "As `scatter`, but values that meet give their sum, prod, mean, amax or amin.");
  bind.method("scatter_reduce_", with_named_reduction("scatter_reduce_", scatter_reduce_, true),
              "input"_a, "dim"_a, "index"_a, "src"_a, "reduce"_a, nb::kw_only(),
              "include_self"_a = true, "`scatter_reduce`, in place.");
  bind.function_and_method(
      "index_reduce", with_named_reduction("index_reduce", index_reduce, false), "input"_a, "dim"_a,
      "index"_a, "source"_a, "reduce"_a, nb::kw_only(), "include_self"_a = true,
      "As `index_add`, but slices that meet give their prod, mean, amax or amin.");
  bind.method("index_reduce_", with_named_reduction("index_reduce_", index_reduce_, false),
              "input"_a, "dim"_a, "index"_a, "source"_a, "reduce"_a, nb::kw_only(),
              "include_self"_a = true, "`index_reduce`, in place.");

  for (const char* source : {"src", "value"}) {
    bind.function_and_method("scatter", as_scatter(scatter_reduce), "input"_a, "dim"_a, "index"_a,
                             nb::arg(source), nb::kw_only(), "reduce"_a);
    bind.method("scatter_", as_scatter(scatter_reduce_), "input"_a, "dim"_a, "index"_a,
                nb::arg(source), nb::kw_only(), "reduce"_a);
  }
}

}  // namespace steppe::python

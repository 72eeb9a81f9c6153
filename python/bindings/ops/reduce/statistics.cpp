#include "steppe/ops/reduce/summary.h"

#include "bindings/runtime/binder.h"
#include "bindings/runtime/user_warnings.h"

namespace steppe::python {
namespace {

void bind_moments(Binder& bind, const char* name, decltype(&var_mean) moments, const char* doc) {
  const auto op = [=](const Tensor& input, IntList dims, double correction, bool keepdim) {
    auto result = moments(input, dims, correction, keepdim);
    warn_of_few_terms(name, input, correction, result.first);
    return result;
  };
  // First, or `var_mean(x, False)` would read the flag as a dimension.
  bind.function(
      name, [op](const Tensor& input, bool unbiased) { return op(input, {}, unbiased, false); },
      "input"_a, "unbiased"_a.noconvert(), doc);
  bind.function(
      name,
      [op](const Tensor& input, IntList dims, std::optional<double> correction, bool keepdim) {
        return op(input, dims, correction.value_or(1), keepdim);
      },
      "input"_a, "dim"_a = nb::none(), nb::kw_only(), "correction"_a = nb::none(),
      "keepdim"_a = false);
  bind.function(
      name,
      [op](const Tensor& input, IntList dims, bool unbiased, bool keepdim) {
        return op(input, dims, unbiased, keepdim);
      },
      "input"_a, "dim"_a.none(), "unbiased"_a, "keepdim"_a = false);
}

nb::object named_extremes(const Tensor& input, IntList dims, bool keepdim) {
  static const nb::handle type =
      nb::object(nb::module_::import_("steppe._tuples").attr("MinAndMax")).release();
  const auto [least, most] = aminmax(input, dims, keepdim);
  return type(least, most);
}

}  // namespace

STEPPE_BINDINGS(bind) {
  bind_moments(bind, "var_mean", var_mean, "`var` and `mean`.");
  bind_moments(bind, "std_mean", std_mean, "`std` and `mean`.");
  bind.function_and_method("aminmax", named_extremes, "input"_a, nb::kw_only(),
                           "dim"_a = nb::none(), "keepdim"_a = false,
                           "`amin` and `amax`, as (min, max).");
  bind.function_and_method("nansum", nansum, "input"_a, "dim"_a = nb::none(), "keepdim"_a = false,
                           nb::kw_only(), "dtype"_a = nb::none(), "`sum`, leaving NaNs out.");
  bind.function_and_method("nanmean", nanmean, "input"_a, "dim"_a = nb::none(), "keepdim"_a = false,
                           nb::kw_only(), "dtype"_a = nb::none(), "`mean`, leaving NaNs out.");
}

}  // namespace steppe::python

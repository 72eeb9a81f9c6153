#include <nanobind/stl/string_view.h>

#include "bindings/runtime/arguments.h"
#include "bindings/runtime/binder.h"
#include "bindings/runtime/user_warnings.h"
#include "steppe/ops/linalg/linalg.h"
#include "steppe/ops/reduce/covariance.h"
#include "steppe/ops/reduce/reduce.h"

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

void bind_dispersion(Binder& bind, const char* name, decltype(&var) dispersion, const char* doc) {
  const auto op = [=](const Tensor& input, IntList dims, double correction, bool keepdim) {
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
  if (p == "nuc") {
    if (!dims.empty()) return linalg::nuclear_norm(input, dims, keepdim, dtype);
    if (input.dim() == 2) return linalg::nuclear_norm(input, {0, 1}, keepdim, dtype);
    detail::fail("norm: p='nuc' expects a matrix or two dims, but got shape ", input.sizes());
  }
  if (p != "fro")
    detail::fail("norm: expected p to be a number, 'fro' or 'nuc', but got '", p, "'");
  return norm(input, 2, dims, keepdim, dtype);
}

}  // namespace

STEPPE_BINDINGS(bind) {
  bind.kind = OpKind::Computes;
  bind_moments(bind, "var_mean", var_mean, "`var` and `mean`.");
  bind_moments(bind, "std_mean", std_mean, "`std` and `mean`.");
  bind_dispersion(bind, "var", var,
                  "The variance, with Bessel's correction unless told otherwise.");
  bind_dispersion(bind, "std", std_dev, "The square root of `var`.");
  bind.function_and_method(
      "norm",
      [](const Tensor& input, std::optional<double> p, IntList dims, bool keepdim,
         OptionalDType dtype) { return norm(input, p.value_or(2), dims, keepdim, dtype); },
      "input"_a, "p"_a = nb::none(), "dim"_a = nb::none(), "keepdim"_a = false,
      "dtype"_a = nb::none(), "The vector p-norm over `dim`, or over all. `p` defaults to 2.");
  bind.function_and_method(
      "norm", &norm_by_name, "input"_a, "p"_a, "dim"_a = nb::none(), "keepdim"_a = false,
      "dtype"_a = nb::none(),
      "With p='fro', the Frobenius norm, and with 'nuc', the sum of singular values.");
  bind.function_and_method("logsumexp", &logsumexp, "input"_a, "dim"_a, "keepdim"_a = false,
                           "log(sum(exp(input))) over `dim`, with no overflow on the way.");
  bind.kind = OpKind::Other;
  bind.function_and_method("dist", dist, "input"_a, "other"_a, "p"_a = 2,
                           "The p-norm of input - other.");
  bind.function_and_method("renorm", renorm, "input"_a, "p"_a, "dim"_a, "maxnorm"_a,
                           "Scales down each slice along `dim` whose p-norm exceeds `maxnorm`.");
  bind.method("renorm_", renorm_, "self"_a, "p"_a, "dim"_a, "maxnorm"_a, "`renorm`, in place.");
  bind.function_and_method("cov", cov, "input"_a, nb::kw_only(), "correction"_a = 1,
                           "fweights"_a = nb::none(), "aweights"_a = nb::none(),
                           "The covariances of the rows.");
  bind.function_and_method("corrcoef", corrcoef, "input"_a, "The correlations of the rows.");
}

}  // namespace steppe::python

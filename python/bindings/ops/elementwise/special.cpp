#include "steppe/ops/elementwise/special.h"

#include "bindings/runtime/binder.h"

namespace steppe::python {

STEPPE_BINDINGS(bind) {
  bind.kind = OpKind::Computes;
  using Unary = Tensor (*)(const Tensor&);
  const auto unary = [&](const char* name, Unary op, Unary op_, const char* doc) {
    bind.function_and_method(name, op, "input"_a, doc);
    bind.method(detail::join({name, "_"}).c_str(), op_, "self"_a,
                detail::join({"`", name, "`, in place."}).c_str());
  };
  unary("lgamma", lgamma, lgamma_, "log |gamma(x)| for each element.");
  unary("digamma", digamma, digamma_, "The derivative of `lgamma` at each element.");
  unary("erfc", erfc, erfc_, "1 - erf(x), accurate for a large x.");
  unary("erfinv", erfinv, erfinv_, "The inverse of the error function at each element.");

  constexpr const char* kPolygamma = "The `n`th derivative of `digamma` at each element.";
  bind.function("polygamma", &polygamma, "n"_a, "input"_a, kPolygamma);
  bind.method(
      "polygamma", [](const Tensor& self, std::int64_t n) { return polygamma(n, self); }, "self"_a,
      "n"_a, kPolygamma);
  bind.method("polygamma_", &polygamma_, "self"_a, "n"_a, "`polygamma`, in place.");

  bind.function_and_method("igamma", &igamma, "input"_a, "other"_a,
                           "The regularised lower incomplete gamma function of shape `input`.");
  bind.function_and_method("igammac", &igammac, "input"_a, "other"_a,
                           "The regularised upper incomplete gamma function of shape `input`.");
  bind.method("igamma_", &igamma_, "self"_a, "other"_a, "`igamma`, in place.");
  bind.method("igammac_", &igammac_, "self"_a, "other"_a, "`igammac`, in place.");
  bind.function_and_method("mvlgamma", &mvlgamma, "input"_a, "p"_a,
                           "The logarithm of the multivariate gamma function of dimension `p`.");
  bind.method("mvlgamma_", &mvlgamma_, "self"_a, "p"_a, "`mvlgamma`, in place.");

  bind.function_and_method("xlogy", &xlogy, "input"_a, "other"_a,
                           "input * log(other), or 0 where `input` is 0.");
  bind.method("xlogy_", &xlogy_, "self"_a, "other"_a, "`xlogy`, in place.");

  nb::module_& special = bind.module_of(Space::Special);
  special.def("ndtri", &ndtri, "input"_a, "The quantile of the standard normal distribution.");
  special.def("erfcx", &erfcx, "input"_a, "exp(x ** 2) erfc(x).");
  special.def("log_ndtr", &log_ndtr, "input"_a, "The logarithm of `ndtr`, accurate in both tails.");
  special.def("zeta", &zeta, "input"_a, "other"_a, "The sum of (other + i) ** -input from i = 0.");
  special.def("xlog1py", &xlog1py, "input"_a, "other"_a,
              "input * log1p(other), or 0 where `input` is 0.");
  for (const char* name :
       {"digamma", "erf", "erfc", "erfinv", "expm1", "log1p", "log_softmax", "polygamma", "softmax",
        "xlogy", "exp2", "logit", "logsumexp", "round"}) {
    bind.reexport(Space::Special, name);
  }
  bind.reexport(Space::Special, "digamma", "psi");
  bind.reexport(Space::Special, "sigmoid", "expit");
  bind.reexport(Space::Special, "igamma", "gammainc");
  bind.reexport(Space::Special, "igammac", "gammaincc");
  bind.reexport(Space::Special, "lgamma", "gammaln");
  bind.reexport(Space::Special, "mvlgamma", "multigammaln");
}

}  // namespace steppe::python

#include "steppe/infer/diagnostics.h"

#include <nanobind/stl/string_view.h>
#include <nanobind/stl/tuple.h>

#include "bindings/runtime/binder.h"

namespace steppe::python {
namespace {

Tensor ess_by_name(const Tensor& draws, std::string_view method) {
  if (method == "bulk") return infer::ess(draws, infer::EssMethod::Bulk);
  if (method == "tail") return infer::ess(draws, infer::EssMethod::Tail);
  if (method == "mean") return infer::ess(draws, infer::EssMethod::Mean);
  if (method == "sd") return infer::ess(draws, infer::EssMethod::Sd);
  detail::fail<ErrorKind::Value>("ess: expected the method bulk, tail, mean or sd, but got \"",
                                 method, "\"");
}

Tensor mcse_by_name(const Tensor& draws, std::string_view method) {
  if (method == "mean") return infer::mcse(draws, infer::McseMethod::Mean);
  if (method == "sd") return infer::mcse(draws, infer::McseMethod::Sd);
  detail::fail<ErrorKind::Value>("mcse: expected the method mean or sd, but got \"", method, "\"");
}

}  // namespace

STEPPE_BINDINGS(bind) {
  bind.root().def("_rhat", infer::rhat, "draws"_a);
  bind.root().def("_ess", ess_by_name, "draws"_a, "method"_a);
  bind.root().def("_mcse", mcse_by_name, "draws"_a, "method"_a);
  bind.root().def("_mixing", [](const Tensor& draws) {
    const infer::Mixing found = infer::mixing(draws);
    return std::tuple(found.rhat, found.ess_bulk, found.ess_tail);
  });
}

}  // namespace steppe::python

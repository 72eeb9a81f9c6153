#include "steppe/ops/density/density.h"

#include <nanobind/stl/string_view.h>

#include <tuple>

#include "bindings/runtime/binder.h"
#include "steppe/backend/math/density_list.h"
#include "steppe/dispatch/allocate.h"
#include "steppe/ops/density/density_slopes.h"
#include "steppe/ops/density/divergence.h"

namespace steppe::python {
namespace {

using detail::Density;
using detail::fail;

constexpr std::string_view kFamilies[] = {
#define STEPPE_NAME(name) #name,
    STEPPE_DENSITIES(STEPPE_NAME)
#undef STEPPE_NAME
};

// Python names a family by its place in the list.
std::size_t find_family(std::string_view name) {
  for (std::size_t i = 0; i < std::size(kFamilies); ++i) {
    if (kFamilies[i] == name) return i;
  }
  fail<ErrorKind::Value>("there is no family of distributions named ", name);
}

Density family_at(std::size_t index, int parameter_count) {
  const auto density = static_cast<Density>(index);
  if (index >= std::size(kFamilies) || info_of(density).operand_count != parameter_count + 1) {
    fail<ErrorKind::Value>("there is no family ", index, " of ", parameter_count, " parameters");
  }
  return density;
}

Tensor read_operand(Density density, int k, nb::handle object, bool takes_numbers) {
  if (is_tensor(object.ptr())) return unwrap(object.ptr());
  if (std::optional<Scalar> value; takes_numbers && read_number(object.ptr(), value)) {
    return detail::number(*value);
  }
  const detail::DensityInfo& info = info_of(density);
  fail<ErrorKind::Value>(info.name, ": expected ", info.operands[k].name, " to be a tensor",
                         takes_numbers ? " or a number" : "", ", but got ",
                         Py_TYPE(object.ptr())->tp_name);
}

template <int>
using Object = nb::handle;
template <int>
using Result = Tensor;

// For the families whose parameters are the operands kPlace.
template <int... kPlace>
void bind_families(nb::module_& root) {
  constexpr int kCount = sizeof...(kPlace);
  root.def("_density_parameters", [](std::size_t family, bool validate, Object<kPlace>... given) {
    const Density density = family_at(family, kCount);
    Tensor parameters[] = {read_operand(density, kPlace, given, true)...};
    prepare_parameters(density, parameters, validate);
    return std::tuple<Result<kPlace>...>(std::move(parameters[kPlace - 1])...);
  });
  root.def("_log_prob",
           [](std::size_t family, bool validate, nb::handle value, Object<kPlace>... given) {
             const Density density = family_at(family, kCount);
             return log_prob(density,
                             {read_operand(density, 0, value, !validate),
                              read_operand(density, kPlace, given, true)...},
                             validate);
           });
}

}  // namespace

STEPPE_BINDINGS(bind) {
  bind.root().def("_density", &find_family);
  bind.root().def("_lgamma_rest", &detail::lgamma_rest);
  bind.root().def("_digamma_rest", &detail::digamma_rest);
  bind.root().def("_divergence_terms", &detail::divergence_terms);
  bind.root().def("_circular_variance", &detail::circular_variance);
  bind.root().def("_tilted_mean", &detail::tilted_mean);
  bind_families<1, 2>(bind.root());
  bind_families<1>(bind.root());
  bind_families<1, 2, 3>(bind.root());
}

}  // namespace steppe::python

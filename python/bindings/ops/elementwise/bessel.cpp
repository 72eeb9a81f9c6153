#include "steppe/ops/elementwise/bessel.h"

#include "bindings/runtime/arguments.h"
#include "bindings/runtime/binder.h"

namespace steppe::python {

STEPPE_BINDINGS(bind) {
  bind.function_and_method("i0", i0, "input"_a, "The modified Bessel function I0 of each element.");
  bind.function_and_method("i0_", i0_, "input"_a, "`i0`, in place.");
  bind.function_and_method("sinc", sinc, "input"_a, "sin(pi x) / (pi x), or 1 at zero.");
  bind.function_and_method("sinc_", sinc_, "input"_a, "`sinc`, in place.");
  bind.reexport(Space::Special, "i0");
  bind.reexport(Space::Special, "i0", "modified_bessel_i0");
  bind.reexport(Space::Special, "sinc");

  const auto special = [&](const char* name, Tensor (*op)(const Tensor&), const char* doc) {
    bind.module_of(Space::Special).def(name, op, "input"_a, doc);
  };
  special("i0e", i0e, "exp(-|x|) I0(x).");
  special("i1", i1, "The modified Bessel function I1.");
  special("modified_bessel_i1", i1, "The same as `i1`.");
  special("i1e", i1e, "exp(-|x|) I1(x).");
  special("modified_bessel_k0", modified_bessel_k0, "The modified Bessel function K0.");
  special("scaled_modified_bessel_k0", scaled_modified_bessel_k0, "exp(x) K0(x).");
  special("bessel_j0", bessel_j0, "The Bessel function J0.");
  special("bessel_y0", bessel_y0, "The Bessel function Y0.");
  special("modified_bessel_k1", modified_bessel_k1, "The modified Bessel function K1.");
  special("scaled_modified_bessel_k1", scaled_modified_bessel_k1, "exp(x) K1(x).");
  special("bessel_j1", bessel_j1, "The Bessel function J1.");
  special("bessel_y1", bessel_y1, "The Bessel function Y1.");
  special("spherical_bessel_j0", spherical_bessel_j0, "sin(x) / x, or 1 at zero.");
  special("airy_ai", airy_ai, "Airy's function Ai.");
}

}  // namespace steppe::python

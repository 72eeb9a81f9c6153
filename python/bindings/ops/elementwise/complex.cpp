#include "steppe/ops/elementwise/complex.h"

#include "bindings/runtime/binder.h"
#include "steppe/ops/shape/copy.h"

namespace steppe::python {

STEPPE_BINDINGS(bind) {
  const auto unchanged = [](const Tensor& input) { return input; };
  const auto never = [](const Tensor& /*input*/) { return false; };
  for (const char* name : {"is_conj", "is_neg"}) {
    bind.function_and_method(name, never, "input"_a, "False: `conj` is computed at once.");
  }
  for (const char* name : {"resolve_conj", "resolve_neg"}) {
    bind.function_and_method(name, unchanged, "input"_a, "The input: `conj` is computed at once.");
  }
  for (const char* name : {"conj", "conj_physical"}) {
    bind.function_and_method(name, conj, "input"_a,
                             "The conjugate, as a new tensor. A real input is its own.");
  }
  bind.method(
      "conj_physical_", [](const Tensor& self) { return copy_(self, conj(self)); },
      "Conjugates each element.");
  bind.function_and_method("adjoint", adjoint, "input"_a,
                           "The conjugate transpose of the last two dimensions.");
  bind.function("view_as_real", view_as_real, "input"_a,
                "A view with the real and imaginary parts in a new last dimension.");
  bind.function("view_as_complex", view_as_complex, "input"_a,
                "A view that takes a last dimension of size 2 as real and imaginary parts.");
  bind.function("real", real, "input"_a, "A view of the real parts.");
  bind.function("imag", imag, "input"_a, "A view of the imaginary parts.");
  bind.function("complex", complex, "real"_a, "imag"_a, "real + i * imag.");
  bind.function("polar", polar, "abs"_a, "angle"_a, "abs * exp(i * angle).");
  bind.kind = OpKind::Computes;
  bind.function_and_method("sgn", sgn, "input"_a, "Each element over its magnitude, or zero.");
  bind.function_and_method("sgn_", sgn_, "input"_a, "The in-place form of `sgn`.");
  bind.kind = OpKind::Other;
  bind.function_and_method("angle", angle, "input"_a, "The angle of each element, from -pi to pi.");
  bind.function_and_method("isreal", isreal, "input"_a,
                           "Whether each element has an imaginary part of zero.");
}

}  // namespace steppe::python

#include "steppe/ops/linalg/matmul.h"

#include "bindings/runtime/binder.h"

namespace steppe::python {

STEPPE_BINDINGS(bind) {
  bind.kind = OpKind::Computes;
  bind.function_and_method("matmul", &matmul, "input"_a, "other"_a,
                           "Matrix product. A vector counts as one row on the left and one column "
                           "on the right, and leading dimensions broadcast.");
  bind.function_and_method("mm", &mm, "input"_a, "mat2"_a, "Product of two matrices.");
  bind.function_and_method("bmm", &bmm, "input"_a, "mat2"_a,
                           "Products of two equally long batches of matrices.");
  bind.function_and_method("mv", &mv, "input"_a, "vec"_a, "Product of a matrix and a vector.");
  bind.function_and_method("dot", &dot, "input"_a, "tensor"_a, "Inner product of two vectors.");
  bind.function_and_method("vdot", vdot, "input"_a, "other"_a,
                           "The dot product of `input.conj()` and `other`.");
  bind.function_and_method("outer", &outer, "input"_a, "vec2"_a, "Outer product of two vectors.");
  bind.function_and_method(
      "addmm", &addmm, "input"_a, "mat1"_a, "mat2"_a, nb::kw_only(), "beta"_a = 1, "alpha"_a = 1,
      "Gives beta * input + alpha * (mat1 @ mat2). With beta=0 the input is not read.");
  bind.function_and_method("addmv", &addmv, "input"_a, "mat"_a, "vec"_a, nb::kw_only(),
                           "beta"_a = 1, "alpha"_a = 1, "`addmm` for a matrix and a vector.");
  bind.function_and_method("baddbmm", &baddbmm, "input"_a, "batch1"_a, "batch2"_a, nb::kw_only(),
                           "beta"_a = 1, "alpha"_a = 1, "`addmm` for two batches of matrices.");
  bind.functional("linear", &linear, "input"_a, "weight"_a, "bias"_a = nb::none(),
                  "Gives input @ weight.T + bias.");
  bind.reexport(Space::Linalg, "matmul");
}

}  // namespace steppe::python

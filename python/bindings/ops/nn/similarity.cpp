#include "steppe/ops/nn/similarity.h"

#include "bindings/runtime/binder.h"

namespace steppe::python {

STEPPE_BINDINGS(bind) {
  bind.kind = OpKind::Computes;
  bind.functional(
      "normalize",
      [](const Tensor& input, double p, IntList dim, double eps) {
        return normalize(input, p, dim, eps);
      },
      "input"_a, "p"_a = 2.0, "dim"_a = 1, "eps"_a = 1e-12,
      "The input over its p-norm along `dim`, or over `eps` where that is larger.");
  bind.function("cosine_similarity", cosine_similarity, "x1"_a, "x2"_a, "dim"_a = 1, "eps"_a = 1e-8,
                "The cosine of the angle between vectors along `dim`.");
  bind.function("pairwise_distance", pairwise_distance, "x1"_a, "x2"_a, "p"_a = 2.0, "eps"_a = 1e-6,
                "keepdim"_a = false, "The p-norm of x1 - x2 + eps along the last dimension.");
  bind.reexport(Space::Functional, "cosine_similarity");
  bind.reexport(Space::Functional, "pairwise_distance");
  bind.kind = OpKind::Other;
  bind.function("pdist", pdist, "input"_a, "p"_a = 2.0,
                "The p-norm distance between each row of a matrix and each later row.");
  bind.function("bilinear", bilinear, "input1"_a, "input2"_a, "weight"_a, "bias"_a = nb::none(),
                "`input1 @ weight[k] @ input2 + bias[k]`, for each output k.");
  bind.reexport(Space::Functional, "pdist");
  bind.reexport(Space::Functional, "bilinear");
}

}  // namespace steppe::python

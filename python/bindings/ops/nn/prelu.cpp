#include "steppe/ops/nn/activation/prelu.h"

#include "bindings/runtime/binder.h"

namespace steppe::python {

STEPPE_BINDINGS(bind) {
  bind.kind = OpKind::Computes;
  constexpr const char* kDoc =
      "`input` where it is positive, and `weight * input` elsewhere.\n\n"
      "`weight` holds one slope, or one for each index of dimension 1.";
  bind.function_and_method("prelu", &prelu, "input"_a, "weight"_a, kDoc);
  bind.functional("prelu", &prelu, "input"_a, "weight"_a, kDoc);
}

}  // namespace steppe::python

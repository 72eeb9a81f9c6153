#include "steppe/ops/nn/norm/batch_norm.h"

#include "bindings/runtime/binder.h"

namespace steppe::python {

STEPPE_BINDINGS(bind) {
  bind.kind = OpKind::Computes;
  bind.functional("batch_norm", &batch_norm, "input"_a, "running_mean"_a.none(),
                  "running_var"_a.none(), "weight"_a = nb::none(), "bias"_a = nb::none(),
                  "training"_a = false, "momentum"_a = 0.1, "eps"_a = 1e-5,
                  "Normalizes each channel of an input of shape (N, C, ...). Training uses the "
                  "batch's statistics, and updates the running ones in place.");
}

}  // namespace steppe::python

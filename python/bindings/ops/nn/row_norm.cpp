#include "steppe/ops/nn/norm/row_norm.h"

#include "bindings/runtime/binder.h"

namespace steppe::python {

STEPPE_BINDINGS(bind) {
  bind.kind = OpKind::Computes;
  bind.functional("layer_norm", &layer_norm, "input"_a, "normalized_shape"_a,
                  "weight"_a = nb::none(), "bias"_a = nb::none(), "eps"_a = 1e-5,
                  "Normalizes over the last dimensions, which have `normalized_shape`.");
  bind.functional("rms_norm", &rms_norm, "input"_a, "normalized_shape"_a, "weight"_a = nb::none(),
                  "eps"_a = nb::none(), "Divides by the root mean square of the last dimensions.");
  bind.functional("group_norm", &group_norm, "input"_a, "num_groups"_a, "weight"_a = nb::none(),
                  "bias"_a = nb::none(), "eps"_a = 1e-5,
                  "Normalizes each group of channels of each sample, for a shape (N, C, ...).");
  bind.as(OpKind::Other)
      .functional("instance_norm", &instance_norm, "input"_a, "running_mean"_a = nb::none(),
                  "running_var"_a = nb::none(), "weight"_a = nb::none(), "bias"_a = nb::none(),
                  "use_input_stats"_a = true, "momentum"_a = 0.1, "eps"_a = 1e-5,
                  "Normalizes each channel of each sample, for a shape (N, C, ...).");
}

}  // namespace steppe::python

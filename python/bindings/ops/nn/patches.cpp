#include "steppe/ops/nn/patches.h"

#include "bindings/runtime/binder.h"

namespace steppe::python {

STEPPE_BINDINGS(bind) {
  bind.functional("unfold", &im2col, "input"_a, "kernel_size"_a, "dilation"_a = 1, "padding"_a = 0,
                  "stride"_a = 1,
                  "The patches of an image (N, C, H, W), as (N, C * kernel elements, patches).");
  bind.functional("fold", &col2im, "input"_a, "output_size"_a, "kernel_size"_a, "dilation"_a = 1,
                  "padding"_a = 0, "stride"_a = 1,
                  "Adds patches, laid out as `unfold` gives them, up into an image.");
}

}  // namespace steppe::python

#include "steppe/ops/nn/detection.h"

#include "bindings/runtime/binder.h"

namespace steppe::python {

// Python reaches these through torchvision, so they have no public name.
STEPPE_BINDINGS(bind) {
  bind.function("_nms", nms, "dets"_a, "scores"_a, "iou_threshold"_a,
                "The indices of the boxes that no better box overlaps by more than the threshold.");
  bind.function("_roi_align", roi_align, "input"_a, "rois"_a, "spatial_scale"_a, "pooled_height"_a,
                "pooled_width"_a, "sampling_ratio"_a, "aligned"_a,
                "The mean of bilinear samples in each bin of each region.");
  bind.function("_roi_pool", roi_pool, "input"_a, "rois"_a, "spatial_scale"_a, "pooled_height"_a,
                "pooled_width"_a, "The largest pixel in each bin of each region.");
}

}  // namespace steppe::python

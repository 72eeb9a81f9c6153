#pragma once

#include <cstdint>

#include "steppe/core/tensor.h"

// What object detectors do with boxes. A box is (x1, y1, x2, y2), and its values are read on the
// host.
namespace steppe {

// Non-maximum suppression. Going down the scores, it keeps each box whose intersection over union
// with every kept box is at most the threshold. Returns their indices, in that order.
Tensor nms(const Tensor& boxes, const Tensor& scores, double iou_threshold);

// These cut each region of an input (N, C, H, W) into bins, and give (regions, C, rows, columns). A
// row of `rois` is the number of an image and a box, which `spatial_scale` takes to the input's
// scale. The boxes get no gradient.

// The mean of `sampling_ratio` squared bilinear samples in each bin; below 1, of about one for each
// pixel. With `aligned`, the centre of the first pixel is at 0.5.
Tensor roi_align(const Tensor& input, const Tensor& rois, double spatial_scale, std::int64_t rows,
                 std::int64_t columns, std::int64_t sampling_ratio = -1, bool aligned = false);
// The largest of the whole pixels that each bin touches.
Tensor roi_pool(const Tensor& input, const Tensor& rois, double spatial_scale, std::int64_t rows,
                std::int64_t columns);

}  // namespace steppe

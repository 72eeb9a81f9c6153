#pragma once

#include "steppe/backend/calls/grid_sample.h"
#include "steppe/core/tensor.h"

namespace steppe::detail {

// What kernel::GridSample reads from an image, as a gather and a weighted sum.
Tensor gather_on_grid(const GridSampleParams& params, const Tensor& image, const Tensor& grid,
                      IntList sizes);

}  // namespace steppe::detail

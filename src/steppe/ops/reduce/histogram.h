#pragma once

#include <cstdint>
#include <optional>
#include <utility>
#include <vector>

#include "steppe/core/tensor.h"

// Counts of floating values in bins. A bin has its left edge, and the last also its right one.
// Values outside all bins, and NaNs, are left out. There is no gradient.
namespace steppe {

// Equal bins from `min` to `max`, or if those are equal, over the input's range.
Tensor histc(const Tensor& input, std::int64_t bins = 100, double min = 0, double max = 0);

// The edges of `bins` equal bins over the range, which defaults to that of the values.
Tensor histogram_edges(const Tensor& values, std::int64_t bins,
                       std::optional<std::pair<double, double>> range = {});

// With `density`, the counts or the sums of weights are scaled so that they integrate to 1.
Tensor histogram(const Tensor& input, const Tensor& edges, const Tensor& weight = {},
                 bool density = false);
// The input's last dimension holds a point's coordinates, and each has its own edges.
Tensor histogramdd(const Tensor& input, const std::vector<Tensor>& edges, const Tensor& weight = {},
                   bool density = false);

}  // namespace steppe

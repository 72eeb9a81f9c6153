#include "steppe/ops/nn/grid_gather.h"

#include "steppe/graph/graph.h"
#include "steppe/ops/detail/prelude.h"
#include "steppe/ops/detail/window.h"
#include "steppe/ops/index/index.h"
#include "steppe/ops/reduce/reduce.h"
#include "steppe/ops/shape/copy.h"
#include "steppe/ops/shape/factory.h"
#include "steppe/ops/shape/join.h"
#include "steppe/ops/shape/view.h"

namespace steppe {
namespace {

// The places that each point reads, as (N, taps, points). One outside the image has the index 0.
struct PointTaps {
  Tensor index, is_inside, weight;
};

// A position that is clamped has no slope, and a NaN goes to 0.
Tensor brought_inside(const GridSampleParams& params, Tensor x, double size) {
  if (params.padding == GridSampleParams::Padding::Zeros) return x;
  const double low = params.align_corners ? 0 : -0.5, period = 2 * (size - 1 - 2 * low);
  if (params.padding == GridSampleParams::Padding::Reflection && period > 0) {
    const Tensor distance = abs(x - low);
    const Tensor rest = distance - floor(detach(distance) / period) * period, back = period - rest;
    x = where(rest > back, back, rest) + low;
  }
  return where(x > 0, where(x < size - 1, x, size - 1), 0);
}

// Ones, whose gradient is zero and not absent.
Tensor constant_weight(const Tensor& x) {
  Tensor weight = ones_like(x);
  if (wants_grad(x)) {
    record("NearestBackward0", {weight}, {x}, {},
           [](Backward& b) { b.give(0, zero_gradient(b.input_type(0))); });
  }
  return weight;
}

// Of the taps around `t` in [0, 1). The cubic is Keys' kernel with a slope of -0.75.
Tensor tap_weights(int taps, const Tensor& t) {
  if (taps == 1) return constant_weight(t);
  const Tensor s = 1 - t;
  if (taps == 2) return cat({s, t}, 1);
  const Tensor both = s * t;
  return cat(
      {both * s * -0.75, both * (1 - t * 1.25) + s, both * (1 - s * 1.25) + t, both * t * -0.75},
      1);
}

PointTaps taps_along(const GridSampleParams& params, const Tensor& coordinate, double size) {
  const double scale = (params.align_corners ? size - 1 : size) / 2;
  // Rounded once, as by the kernel, so that a point near a boundary falls on the same side.
  Tensor x = to(to(coordinate + 1, DType::Float64) * scale - (params.align_corners ? 0 : 0.5),
                coordinate.dtype());
  const bool is_cubic = params.taps == 4;
  if (!is_cubic) x = brought_inside(params, x, size);
  const Tensor whole = params.taps == 1 ? round(detach(x)) : floor(detach(x));
  const int first = is_cubic ? -1 : 0;
  Tensor place =
      whole + unsqueeze(arange(first, first + params.taps, 1, {.device = x.device()}), 1);
  if (is_cubic) place = brought_inside(params, place, size);
  const Tensor is_inside = (place >= 0) & (place < size);
  return {to(where(is_inside, place, 0), DType::Int64), is_inside,
          tap_weights(params.taps, x - whole)};
}

// Each tap of the outer axes with each of the next, which has `size` places.
PointTaps crossed(const PointTaps& outer, const PointTaps& inner, int64_t size) {
  return {flatten(add(unsqueeze(inner.index, 1), unsqueeze(outer.index, 2), size), 1, 2),
          flatten(unsqueeze(inner.is_inside, 1) & unsqueeze(outer.is_inside, 2), 1, 2),
          flatten(unsqueeze(inner.weight, 1) * unsqueeze(outer.weight, 2), 1, 2)};
}

}  // namespace

Tensor detail::gather_on_grid(const GridSampleParams& params, const Tensor& image,
                              const Tensor& grid, IntList sizes) {
  const Tensor points = unsqueeze(flatten(grid, 1, -2), 1);
  PointTaps taps;
  for (int d = 2; d < image.dim(); ++d) {
    const PointTaps own = taps_along(params, select(points, -1, image.dim() - 1 - d),
                                     static_cast<double>(image.size(d)));
    taps = d == 2 ? own : crossed(taps, own, image.size(d));
  }
  const Tensor index = flatten(taps.index, 1);
  const Tensor read = gather(flatten(image, 2), 2,
                             expand(unsqueeze(index, 1), {sizes[0], sizes[1], index.size(1)}));
  const Tensor values =
      where(unsqueeze(taps.is_inside, 1), unflatten(read, 2, taps.index.sizes().subspan(1)), 0);
  return contiguous(reshape(sum(values * unsqueeze(taps.weight, 1), {2}), sizes));
}

}  // namespace steppe

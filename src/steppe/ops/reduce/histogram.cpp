#include "steppe/ops/reduce/histogram.h"

#include <algorithm>
#include <cmath>

#include "steppe/dispatch/grad_mode.h"
#include "steppe/ops/detail/layer_parts.h"
#include "steppe/ops/detail/prelude.h"
#include "steppe/ops/index/index.h"
#include "steppe/ops/reduce/reduce.h"
#include "steppe/ops/reduce/scan.h"
#include "steppe/ops/reduce/sort.h"
#include "steppe/ops/shape/copy.h"
#include "steppe/ops/shape/factory.h"
#include "steppe/ops/shape/view.h"

namespace steppe {

namespace {

using Interval = std::pair<double, double>;

// An interval of no width is widened by `margin` on each side.
Interval histogram_range(const char* op, const Tensor& values, std::int64_t bins,
                         std::optional<Interval> given, double margin) {
  check_floating(op, values);
  if (bins <= 0 || bins == INT64_MAX) fail(op, ": expected some bins, but got ", bins);
  auto [low, high] = given.value_or(Interval{0, 1});
  if (!given && values.numel() > 0 && !values.device().is_meta()) {
    const auto [least, most] = aminmax(detach(values));
    low = item(least).to_double();
    high = item(most).to_double();
  }
  if (!std::isfinite(low) || !std::isfinite(high) || low > high) {
    fail(op, ": expected a finite, ascending range, but got [", low, ", ", high, "]");
  }
  return low == high ? Interval{low - margin, high + margin} : Interval{low, high};
}

// A place equal to `count` stands for a value that is in no bin.
Tensor add_up_bins(const Tensor& places, std::int64_t count, const Tensor& weight, DType dtype) {
  const TensorOptions options{.dtype = weight.defined() ? DType::Float64 : DType::Int64,
                              .device = places.device()};
  const Tensor terms = weight.defined() ? to(flatten(weight), DType::Float64)
                                        : expand(ones({}, options), places.sizes());
  return to(narrow(index_add_(zeros({count + 1}, options), 0, places, terms), 0, 0, count), dtype);
}

void check_histogram_operand(const char* op, const char* name, const Tensor& operand,
                             const Tensor& input) {
  if (operand.dtype() == input.dtype()) return;
  fail(op, ": expected ", name, " of the input's dtype ", input.dtype(), ", but got ",
       operand.dtype());
}

Tensor count_points(const char* op, const Tensor& points, const std::vector<Tensor>& edges,
                    const Tensor& weight, bool density) {
  check_floating(op, points);
  if (weight.defined()) check_histogram_operand(op, "weight", weight, points);
  Dims sizes;
  for (const Tensor& line : edges) {
    check_histogram_operand(op, "bins", line, points);
    if (line.dim() != 1 || line.numel() < 2) {
      fail(op, ": expected bins to be a vector of at least 2 edges, but got shape ", line.sizes());
    }
    sizes.push_back(line.numel() - 1);
  }
  const std::int64_t count = checked_numel(op, sizes);
  const NoGrad no_grad;
  Tensor places, inside;
  for (int d = 0; d < std::ssize(edges); ++d) {
    const Tensor x = select(points, 1, d), &line = edges[d];
    const Tensor place = searchsorted(slice(line, 0, 1, -1), x, true);
    const Tensor fits = (x >= select(line, 0, 0)) & (x <= select(line, 0, -1));
    places = d == 0 ? place : add(place, places, sizes[d]);
    inside = d == 0 ? fits : inside & fits;
  }
  Tensor result =
      view(add_up_bins(where(inside, places, count), count, weight, points.dtype()), sizes);
  if (!density) return detach(result);
  result = result / sum(result);
  for (int d = 0; d < std::ssize(edges); ++d) {
    Dims shape(sizes.size(), 1);
    shape[d] = sizes[d];
    div_(result, view(diff(edges[d]), shape));
  }
  return result;
}

}  // namespace

Tensor histc(const Tensor& input, std::int64_t bins, double min, double max) {
  std::optional<Interval> given;
  if (min != max || input.numel() == 0) given = Interval{min, max};
  auto [low, high] = histogram_range("histc", input, bins, given, 0);
  const Tensor x = widened(flatten(detach(input)));
  Tensor offsets;
  double width = high - low;
  if (width == 0) {
    // A margin that is added to a large centre would be rounded away.
    offsets = add_(x - low, 1);
    width = 2;
    low -= 1;
    high += 1;
  } else if (const double reach = std::max(-low, high) * static_cast<double>(bins);
             reach < 0x1p126 && width > 0x1p-126) {
    offsets = x - low;
  } else {
    // The width, or an offset times `bins`, would leave the range of float32, or even of float64.
    const double scale = reach > 1 ? 0x1p-66 : 1;
    offsets = to(x, DType::Float64) * scale - low * scale;
    width = high * scale - low * scale;
  }
  const Tensor place = clamp_(to(div_(mul_(offsets, bins), width), DType::Int64), 0, bins - 1);
  return add_up_bins(masked_fill_(place, ~((x >= low) & (x <= high)), bins), bins, {},
                     input.dtype());
}

Tensor histogram_edges(const Tensor& values, std::int64_t bins, std::optional<Interval> range) {
  const auto [low, high] = histogram_range("histogram", values, bins, range, 0.5);
  return linspace(low, high, bins + 1, {.dtype = values.dtype(), .device = values.device()});
}

Tensor histogram(const Tensor& input, const Tensor& edges, const Tensor& weight, bool density) {
  if (weight.defined() && weight.sizes() != input.sizes()) {
    fail("histogram: expected weight of shape ", input.sizes(), ", but got ", weight.sizes());
  }
  return count_points("histogram", reshape(input, {input.numel(), 1}), {edges}, weight, density);
}

Tensor histogramdd(const Tensor& input, const std::vector<Tensor>& edges, const Tensor& weight,
                   bool density) {
  const char* op = "histogramdd";
  if (input.dim() < 2 || edges.empty() || input.size(-1) != std::ssize(edges)) {
    fail(op, ": expected an input of 2 or more dimensions, and bins for each entry of the last, ",
         "but got shape ", input.sizes(), " and ", edges.size(), " sets of bins");
  }
  const IntList leading = input.sizes().first(input.dim() - 1);
  if (weight.defined() && weight.sizes() != leading) {
    fail(op, ": expected weight of shape ", leading, ", but got ", weight.sizes());
  }
  return count_points(op, flatten(input, 0, -2), edges, weight, density);
}

}  // namespace steppe

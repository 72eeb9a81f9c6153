#include "steppe/ops/reduce/histogram.h"

#include <nanobind/stl/vector.h>

#include "bindings/runtime/arguments.h"
#include "bindings/runtime/binder.h"
#include "steppe/ops/shape/view.h"

namespace steppe::python {
namespace {

using Bounds = std::optional<std::vector<double>>;

// The range of coordinate `d`, from a list that has a pair for each of `count`.
std::optional<std::pair<double, double>> range_of(const Bounds& range, std::int64_t d,
                                                  std::int64_t count) {
  if (!range) return {};
  if (std::ssize(*range) != 2 * count) {
    detail::fail("histogram: expected ", 2 * count, " numbers in range, but got ", range->size());
  }
  return std::pair{(*range)[2 * d], (*range)[2 * d + 1]};
}

nb::object histogram_with_edges(const Tensor& input, const Tensor& edges, const Tensor& weight,
                                bool density) {
  return named_tuple("Histogram",
                     nb::make_tuple(histogram(input, edges, weight, density), detach(edges)));
}

nb::object histogramdd_with_edges(const Tensor& input, std::vector<Tensor> edges,
                                  const Tensor& weight, bool density) {
  for (Tensor& line : edges) line = detach(line);
  return named_tuple("Histogram",
                     nb::make_tuple(histogramdd(input, edges, weight, density), edges));
}

nb::object histogramdd_with_counts(const Tensor& input, IntList bins, const Bounds& range,
                                   const Tensor& weight, bool density) {
  const std::int64_t count = input.dim() < 2 ? 0 : input.size(-1);
  if (bins.size() != 1 && std::ssize(bins) != count) {
    detail::fail("histogramdd: expected bins for each entry of the last dimension of shape ",
                 input.sizes(), ", but got ", bins);
  }
  std::vector<Tensor> edges(count);
  for (std::int64_t d = 0; d < count; ++d) {
    edges[d] = histogram_edges(select(input, -1, d), bins[bins.size() == 1 ? 0 : d],
                               range_of(range, d, count));
  }
  return histogramdd_with_edges(input, edges, weight, density);
}

}  // namespace

STEPPE_BINDINGS(bind) {
  bind.function_and_method("histc", histc, "input"_a, "bins"_a = 100, "min"_a = 0, "max"_a = 0,
                           "Counts in equal bins from `min` to `max`, or over the input's range.");
  bind.function_and_method(
      "histogram", histogram_with_edges, "input"_a, "bins"_a, nb::kw_only(),
      "weight"_a = nb::none(), "density"_a = false,
      "Counts between the given edges, or in so many equal bins, as (hist, bin_edges).");
  bind.function_and_method(
      "histogram",
      [](const Tensor& input, std::int64_t bins, const Bounds& range, const Tensor& weight,
         bool density) {
        return histogram_with_edges(input, histogram_edges(input, bins, range_of(range, 0, 1)),
                                    weight, density);
      },
      "input"_a, "bins"_a = 100, nb::kw_only(), "range"_a = nb::none(), "weight"_a = nb::none(),
      "density"_a = false);
  bind.function(
      "histogramdd",
      [](const Tensor& input, const std::vector<Tensor>& edges, const Bounds& range,
         const Tensor& weight, bool density) {
        if (range) detail::fail("histogramdd: range has no use where bins gives the edges");
        return histogramdd_with_edges(input, edges, weight, density);
      },
      "input"_a, "bins"_a, "range"_a = nb::none(), "weight"_a = nb::none(), "density"_a = false,
      "`histogram` of points, whose coordinates lie along the last dimension.");
  bind.function("histogramdd", histogramdd_with_counts, "input"_a, "bins"_a, "range"_a = nb::none(),
                "weight"_a = nb::none(), "density"_a = false);
}

}  // namespace steppe::python

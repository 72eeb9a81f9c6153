#include "steppe/ops/nn/grid_sample.h"

#include <string_view>

#include "bindings/runtime/binder.h"

namespace steppe::python {
namespace {

// The names are in the order of the enumerators.
template <class Choice>
Choice grid_choice(const char* argument, std::string_view given, const char* first,
                   const char* second, const char* third) {
  if (given != first && given != second && given != third) {
    detail::fail<ErrorKind::Value>("grid_sample: expected the ", argument, " '", first, "', '",
                                   second, "' or '", third, "', but got '", given, "'");
  }
  return static_cast<Choice>(given == first ? 0 : given == second ? 1 : 2);
}

// A `rank` of 0 takes both.
void bind_grid_sampler(Binder& bind, const char* name, int rank) {
  bind.function(
      name,
      [name, rank](const Tensor& input, const Tensor& grid, std::int64_t mode, std::int64_t padding,
                   bool align_corners) {
        if (mode < 0 || mode > 2 || padding < 0 || padding > 2) {
          detail::fail(name, ": expected modes from 0 to 2, but got ", mode, " and ", padding);
        }
        if (rank > 0 && input.dim() != rank + 2) {
          detail::fail(name, ": expected a ", rank + 2, "-d input, but got shape ", input.sizes());
        }
        return grid_sample(input, grid, static_cast<GridMode>(mode),
                           static_cast<GridPadding>(padding), align_corners);
      },
      "input"_a, "grid"_a, "interpolation_mode"_a, "padding_mode"_a, "align_corners"_a,
      "`nn.functional.grid_sample`, with the modes numbered from 0 in the order that it lists "
      "them.");
}

}  // namespace

STEPPE_BINDINGS(bind) {
  bind.functional(
      "grid_sample",
      [](const Tensor& input, const Tensor& grid, const char* mode, const char* padding,
         std::optional<bool> align_corners) {
        return grid_sample(
            input, grid, grid_choice<GridMode>("mode", mode, "bilinear", "nearest", "bicubic"),
            grid_choice<GridPadding>("padding_mode", padding, "zeros", "border", "reflection"),
            align_corners.value_or(false));
      },
      "input"_a, "grid"_a, "mode"_a = "bilinear", "padding_mode"_a = "zeros",
      "align_corners"_a = nb::none(),
      "Reads an image or a volume at the points of a grid, where -1 and 1 are its edges.\n\n"
      "The mode is 'bilinear', 'nearest' or 'bicubic', and the padding 'zeros', 'border' or\n"
      "'reflection'.");
  bind_grid_sampler(bind, "grid_sampler", 0);
  bind_grid_sampler(bind, "grid_sampler_2d", 2);
  bind_grid_sampler(bind, "grid_sampler_3d", 3);
  bind.functional(
      "affine_grid",
      [](const Tensor& theta, IntList size, std::optional<bool> align_corners) {
        return affine_grid(theta, size, align_corners.value_or(false));
      },
      "theta"_a, "size"_a, "align_corners"_a = nb::none(),
      "The grid with which `grid_sample` applies the affine maps `theta`, for a result of `size`.");
}

}  // namespace steppe::python

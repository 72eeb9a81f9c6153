#include "steppe/ops/nn/resample.h"

#include <nanobind/stl/variant.h>
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <string_view>

#include "bindings/runtime/binder.h"

namespace steppe::python {
namespace {

using detail::fail;
using Factors = std::variant<double, std::vector<double>>;

struct Mode {
  std::string_view name;
  Interpolation kind;
  int dim;  // of the input, or 0 for any
};

const Mode& interpolation_named(std::string_view name, const Tensor& input) {
  using enum Interpolation;
  static constexpr Mode kModes[] = {{"nearest", Nearest, 0},     {"nearest-exact", NearestExact, 0},
                                    {"area", Area, 0},           {"linear", Linear, 3},
                                    {"bilinear", Linear, 4},     {"trilinear", Linear, 5},
                                    {"bicubic", Cubic, 4},       {"lanczos", Lanczos, 4},
                                    {"inter-area", InterArea, 4}};
  const Mode* mode = std::ranges::find(kModes, name, &Mode::name);
  if (mode == std::end(kModes) || (mode->dim != 0 && mode->dim != input.dim())) {
    fail<ErrorKind::NotImplemented>("interpolate: there is no mode '", name,
                                    "' for an input of shape ", input.sizes());
  }
  return *mode;
}

detail::Dims scaled_size(const Tensor& input, const std::vector<double>& factors) {
  if (factors.size() + 2 != input.sizes().size()) {
    fail<ErrorKind::Value>("interpolate: expected a scale factor for each spatial dimension of ",
                           "shape ", input.sizes(), ", but got ", factors.size());
  }
  detail::Dims size;
  for (const double factor : factors) {
    size.push_back(Scalar(static_cast<double>(input.sizes()[size.size() + 2]) * factor).to_int());
  }
  return size;
}

Tensor bound_interpolate(const Tensor& input, IntList size, const std::optional<Factors>& scale,
                         const char* name, std::optional<bool> align_corners,
                         std::optional<bool> recompute, bool antialias) {
  const Interpolation mode = interpolation_named(name, input).kind;
  const bool blends = mode == Interpolation::Linear || mode == Interpolation::Cubic;
  if (align_corners && !blends && mode != Interpolation::Lanczos) {
    fail<ErrorKind::Value>("interpolate: mode '", name, "' takes no align_corners");
  }
  if (size.empty() != scale.has_value() || (!scale && recompute.value_or(false))) {
    fail<ErrorKind::Value>("interpolate: expected either size or scale_factor, and ",
                           "recompute_scale_factor only with the second");
  }
  const std::size_t rank = std::max(input.dim() - 2, 1);
  const bool align = align_corners.value_or(false);
  if (!scale) {
    return interpolate(input, size.size() == 1 ? detail::Dims(rank, size[0]) : detail::Dims(size),
                       mode, align, {}, antialias);
  }
  const double* single = std::get_if<double>(&*scale);
  std::vector<double> factors = single ? std::vector(rank, *single) : std::get<1>(*scale);
  const detail::Dims scaled = scaled_size(input, factors);
  if (recompute.value_or(false)) factors.clear();
  return interpolate(input, scaled, mode, align, factors, antialias);
}

}  // namespace

STEPPE_BINDINGS(bind) {
  bind.kind = OpKind::Computes;
  bind.functional(
      "interpolate", &bound_interpolate, "input"_a, "size"_a = nb::none(),
      "scale_factor"_a = nb::none(), "mode"_a = "nearest", "align_corners"_a = nb::none(),
      "recompute_scale_factor"_a = nb::none(), "antialias"_a = false,
      "Resizes an input of shape (N, C, ...). The modes are 'nearest', "
      "'nearest-exact', 'linear', 'bilinear', 'trilinear', 'bicubic', 'lanczos', 'area' and "
      "'inter-area'.\n\n"
      "`antialias` widens the filter of an image that shrinks, and 'lanczos' needs it.");
  bind.function("pixel_shuffle", &pixel_shuffle, "input"_a, "upscale_factor"_a,
                "Rearranges (..., C * r * r, H, W) into (..., C, H * r, W * r).");
  bind.function("pixel_unshuffle", &pixel_unshuffle, "input"_a, "downscale_factor"_a,
                "Rearranges (..., C, H * r, W * r) into (..., C * r * r, H, W).");
  bind.reexport(Space::Functional, "pixel_shuffle");
  bind.reexport(Space::Functional, "pixel_unshuffle");
  for (const char* name : {"channel_shuffle", "native_channel_shuffle"}) {
    bind.function(name, &channel_shuffle, "input"_a, "groups"_a,
                  "Deals the channels of (N, C, ...) out, taking one from each group in turn.");
    bind.reexport(Space::Functional, name);
  }
}

}  // namespace steppe::python

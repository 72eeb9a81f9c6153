// The CPU interpolates in one pass, and other devices one dimension at a time.
#include "steppe/ops/nn/resample.h"

#include <algorithm>
#include <vector>

#include "steppe/backend/calls/remap.h"
#include "steppe/backend/taps.h"
#include "steppe/dispatch/allocate.h"
#include "steppe/dispatch/launch.h"
#include "steppe/dispatch/op.h"
#include "steppe/graph/graph.h"
#include "steppe/ops/detail/cpu_only.h"
#include "steppe/ops/detail/layer_parts.h"
#include "steppe/ops/detail/prelude.h"
#include "steppe/ops/index/index.h"
#include "steppe/ops/nn/pool/pool.h"
#include "steppe/ops/shape/factory.h"
#include "steppe/ops/shape/view.h"

namespace steppe {

namespace {

constexpr Op kInterpolate{"interpolate", "UpsampleBackward0"};

// clang-format off
constexpr Pointwise kBlend{"interpolate", Formula::blend, Promotion::Common, "BlendBackward0",
  {kThird, kThird},
  [](Backward& b) {
    b.give(0, b.grad() * (1 - b.saved(2)));
    b.give(1, b.grad() * b.saved(2));
  }};
// clang-format on

Tensor resize_at_once(const Tensor& input, const RemapParams& params, IntList sizes) {
  if (params.adds_up() && is_half(input.dtype())) {
    return to(resize_at_once(to(input, DType::Float32), params, sizes), input.dtype());
  }
  Tensor result = allocate(sizes, input.dtype(), input.device());
  if (params.is_filter() || (input.dtype() == DType::UInt8 && params.adds_up())) {
    launch<kernel::ResampleAxis>(params, {result}, {input});
  } else {
    launch<kernel::Resample>(params, {result}, {input});
  }
  if (wants_grad(input)) {
    RemapParams back = params;
    back.transposed = !params.transposed;
    record(kInterpolate.node_name, {result}, {input}, {},
           [back](Backward& b) { b.give(0, resize_at_once(b.grad(), back, b.input_sizes(0))); });
  }
  return result;
}

template <class T>
Tensor resize_along(const Tensor& input, const RemapParams& params, int axis, int64_t size) {
  const int dim = params.axes[axis].dim;
  const Taps<T> taps(params, axis, input.size(dim), size);
  // One tap of each result.
  const auto column = [&]<class Value>(const std::vector<Value>& table, int64_t tap,
                                       IntList sizes) {
    std::vector<Value> values(size);
    for (int64_t i = 0; i < size; ++i) {
      // A result with fewer taps gives its last element again, with no weight.
      const int64_t wanted = taps.start(i) + tap, place = std::min(wanted, taps.start(i + 1) - 1);
      values[i] = place == wanted || std::is_integral_v<Value> ? table[place] : 0;
    }
    return to(tensor(values, sizes), input.device());
  };
  Dims along(input.dim() - dim, 1);
  along[0] = size;
  const auto take = [&](int64_t tap) {
    return index_select(input, dim, column(taps.indices, tap, {size}));
  };
  const auto weights = [&](int64_t tap) { return column(taps.weights, tap, along); };
  if (taps.width == 1) return take(0);
  if (taps.width == 2) return kBlend({take(0), take(1), weights(1)});
  Tensor total = take(0) * weights(0);
  for (int64_t tap = 1; tap < taps.span; ++tap) add_(total, take(tap) * weights(tap));
  return total;
}

Tensor resize_in_steps(const Tensor& input, const RemapParams& params, IntList sizes) {
  Tensor result = params.adds_up() ? to(input, compute_type(input.dtype())) : input;
  const auto step = [&](int axis, bool growing) {
    const int dim = params.axes[axis].dim;
    const int64_t from = input.size(dim), to = sizes[dim];
    if ((to > from) != growing || only_copies(params, axis, from, to)) return;
    result = input.dtype() == DType::Float64 ? resize_along<double>(result, params, axis, to)
                                             : resize_along<float>(result, params, axis, to);
  };
  // An outer dimension moves whole rows, and the innermost single elements. So the innermost goes
  // when the tensor is smallest: after the others have shrunk, and before they grow.
  for (int axis = 0; axis < params.count; ++axis) step(axis, false);
  for (int axis = params.count; axis-- > 0;) step(axis, true);
  return to(result, input.dtype());
}

// Filters and bytes go through an image one dimension at a time.
Tensor resize_by_axes(const Tensor& input, const RemapParams& params, IntList sizes) {
  const bool is_bytes = input.dtype() == DType::UInt8;
  if (is_bytes) check_on_cpu("interpolate", input, "blending uint8 images");
  const bool composes = !has_kernel<kernel::ResampleAxis>(input);
  // Bytes are rounded after each step, so they keep PyTorch's order: the width first.
  const int height = params.axes[0].dim;
  const int first = is_bytes || sizes[height] > input.size(height) ? 1 : 0;
  Tensor result = widened(input);
  for (const int axis : {first, 1 - first}) {
    const int dim = params.axes[axis].dim;
    if (result.size(dim) == sizes[dim]) continue;
    RemapParams along{params.rule, false, params.align_corners};
    along.add(params.axes[axis]);
    Dims next(result.sizes());
    next[dim] = sizes[dim];
    result = (composes ? resize_in_steps : resize_at_once)(result, along, next);
  }
  return result.is_same(input) ? clone(input, MemoryFormat::Contiguous)
                               : contiguous(to(result, input.dtype()));
}

// As in OpenCV, once either dimension grows, areas are taken from two elements along both.
Rule area_rule(const Tensor& input, IntList size, std::span<const double> scale_factors) {
  const auto grows = [&](int d) {
    return scale_factors.empty() ? size[d] > input.size(d + 2) : scale_factors[d] > 1;
  };
  return grows(0) || grows(1) ? Rule::BoxOfTwo : Rule::Box;
}

Rule rule_of(Interpolation mode, bool antialias) {
  switch (mode) {
    case Interpolation::Linear: return antialias ? Rule::Triangle : Rule::Linear;
    case Interpolation::Cubic: return antialias ? Rule::WideCubic : Rule::Cubic;
    case Interpolation::Lanczos: return Rule::Lanczos;
    case Interpolation::NearestExact: return Rule::NearestExact;
    default: return Rule::Nearest;
  }
}

bool is_channels_last_image(const Tensor& input) {
  return (input.dim() == 4 || input.dim() == 5) &&
         suggests_channels_last(input.sizes(), input.strides());
}

void check_sizes(const Tensor& input, IntList size, std::size_t scale_factors) {
  if (input.dim() < 3 || input.dim() > 5) {
    fail<ErrorKind::NotImplemented>("interpolate: expected an input of 3 to 5 dimensions, but got ",
                                    "shape ", input.sizes());
  }
  if (size.size() + 2 != input.sizes().size() || (scale_factors && scale_factors != size.size())) {
    fail<ErrorKind::Value>("interpolate: expected a size or a scale factor for each spatial ",
                           "dimension of an input of shape ", input.sizes(), ", but got ", size);
  }
  const auto is_empty = [](int64_t length) { return length <= 0; };
  if (std::ranges::any_of(size, is_empty) ||
      std::ranges::any_of(input.sizes().subspan(1), is_empty)) {
    fail("interpolate: expected positive sizes, but got shape ", input.sizes(), " and size ", size);
  }
}

void check_mode(const Tensor& input, Interpolation mode, bool align_corners, bool antialias) {
  const bool blends = mode == Interpolation::Linear || mode == Interpolation::Cubic;
  if (align_corners && !blends) {
    fail<ErrorKind::Value>("interpolate: align_corners applies only to linear and cubic modes");
  }
  if (!blends && antialias != (mode == Interpolation::Lanczos)) {
    fail<ErrorKind::Value>("interpolate: antialias is needed by the Lanczos mode, and applies ",
                           "otherwise only to linear and cubic modes");
  }
  if ((antialias || mode == Interpolation::InterArea) && input.dim() != 4) {
    fail<ErrorKind::Value>("interpolate: antialias and inter-area need an input of shape ",
                           "(N, C, H, W), but got ", input.sizes());
  }
}

// Copies an input, seen as (batch, split...) and permuted, into (..., channels, height, width).
Tensor rearrange(const Tensor& input, IntList split, IntList order, IntList image) {
  Dims sizes(input.sizes().first(input.dim() - 3)), parts{checked_numel("pixel_shuffle", sizes)};
  sizes.append(image);
  parts.append(split);
  const Tensor source = permute(reshape(input, parts), order);
  Tensor result = view(clone(source, MemoryFormat::Contiguous), sizes);
  const bool channels_last = input.dim() == 4 && is_channels_last_image(input);
  return channels_last ? contiguous(result, MemoryFormat::ChannelsLast) : result;
}

void check_shuffle(const char* op, const Tensor& input, int64_t factor) {
  if (input.dim() < 3) fail(op, ": expected a shape (..., C, H, W), but got ", input.sizes());
  if (factor <= 0 || factor > INT32_MAX) {
    fail(op, ": expected a factor from 1 to 2^31 - 1, but got ", factor);
  }
}

}  // namespace

Tensor interpolate(const Tensor& input, IntList size, Interpolation mode, bool align_corners,
                   std::span<const double> scale_factors, bool antialias) {
  if (has_op_mode()) {
    return call_in_mode(kInterpolate, interpolate, input, size, mode, align_corners, scale_factors,
                        antialias);
  }
  check_sizes(input, size, scale_factors.size());
  check_mode(input, mode, align_corners, antialias);
  const int rank = input.dim() - 2;
  if (mode == Interpolation::Area) {
    return (rank == 1   ? adaptive_avg_pool1d
            : rank == 2 ? adaptive_avg_pool2d
                        : adaptive_avg_pool3d)(input, size);
  }
  const bool channels_last = is_channels_last_image(input);
  Tensor result = channels_last ? movedim(input, {1}, {-1}) : input;
  const Rule rule = mode == Interpolation::InterArea ? area_rule(input, size, scale_factors)
                                                     : rule_of(mode, antialias);
  RemapParams params{rule, false, align_corners};
  const bool blends_bytes = params.adds_up() && input.dtype() == DType::UInt8 && rank == 2;
  if (params.adds_up() && !blends_bytes) check_floating("interpolate", input);
  Dims sizes(result.sizes());
  bool copies = true;
  for (int d = 0; d < rank; ++d) {
    const int dim = d + (channels_last ? 1 : 2);
    params.add({dim, 0, scale_factors.empty() ? 0 : scale_factors[d]});
    copies = copies && only_copies(params, d, sizes[dim], size[d]);
    sizes[dim] = size[d];
  }
  if (copies) {
    result = clone(result, MemoryFormat::Contiguous);
  } else if (params.is_filter() || blends_bytes) {
    result = resize_by_axes(result, params, sizes);
  } else {
    const auto resize = has_kernel<kernel::Resample>(input) ? resize_at_once : resize_in_steps;
    result = resize(result, params, sizes);
  }
  return channels_last ? movedim(result, {-1}, {1}) : result;
}

Tensor pixel_shuffle(const Tensor& input, int64_t upscale_factor) {
  const int64_t r = upscale_factor;
  check_shuffle("pixel_shuffle", input, r);
  const int64_t channels = input.size(-3) / (r * r), height = input.size(-2),
                width = input.size(-1);
  if (channels * r * r != input.size(-3)) {
    fail("pixel_shuffle: expected a multiple of ", r * r, " channels, but got shape ",
         input.sizes());
  }
  return rearrange(input, {channels, r, r, height, width}, {0, 1, 4, 2, 5, 3},
                   {channels, height * r, width * r});
}

Tensor pixel_unshuffle(const Tensor& input, int64_t downscale_factor) {
  const int64_t r = downscale_factor;
  check_shuffle("pixel_unshuffle", input, r);
  const int64_t channels = input.size(-3), height = input.size(-2) / r, width = input.size(-1) / r;
  if (height * r != input.size(-2) || width * r != input.size(-1)) {
    fail("pixel_unshuffle: expected a height and a width that are multiples of ", r,
         ", but got shape ", input.sizes());
  }
  return rearrange(input, {channels, height, r, width, r}, {0, 1, 3, 5, 2, 4},
                   {channels * r * r, height, width});
}

Tensor channel_shuffle(const Tensor& input, int64_t groups) {
  if (input.dim() < 3 || groups <= 0 || input.size(1) % groups != 0) {
    fail("channel_shuffle: expected an input (N, C, ...) of 3 or more dimensions, whose channels ",
         "make ", groups, " equal groups, but got shape ", input.sizes());
  }
  const Tensor source = transpose(unflatten(input, 1, {groups, input.size(1) / groups}), 1, 2);
  if (!is_channels_last_image(input)) return flatten(clone(source, MemoryFormat::Contiguous), 1, 2);
  const Tensor pixels = clone(movedim(source, {1, 2}, {-2, -1}), MemoryFormat::Contiguous);
  return movedim(flatten(pixels, -2), {-1}, {1});
}

}  // namespace steppe

#include "steppe/ops/nn/grid_sample.h"

#include <algorithm>
#include <vector>

#include "steppe/backend/calls/grid_sample.h"
#include "steppe/dispatch/allocate.h"
#include "steppe/dispatch/launch.h"
#include "steppe/dispatch/op.h"
#include "steppe/graph/graph.h"
#include "steppe/ops/detail/layer_parts.h"
#include "steppe/ops/detail/prelude.h"
#include "steppe/ops/nn/grid_gather.h"
#include "steppe/ops/shape/factory.h"
#include "steppe/ops/shape/join.h"
#include "steppe/ops/shape/view.h"

namespace steppe {
namespace {

constexpr Op kGridSample{"grid_sample", "GridSamplerBackward0"};

static_assert(static_cast<int>(GridPadding::Border) ==
                  static_cast<int>(GridSampleParams::Padding::Border) &&
              static_cast<int>(GridPadding::Reflection) ==
                  static_cast<int>(GridSampleParams::Padding::Reflection));

// The kernel's float32 lanes hold 32-bit offsets, and positions that are exact to 2^24.
bool outgrows_float32(IntList sizes, IntList strides) {
  return extent(sizes.subspan(2), strides.subspan(2)) > INT32_MAX ||
         std::ranges::max(sizes.subspan(2)) > 1 << 24;
}

Tensor on_grid(const GridSampleParams& params, const Tensor& source, const Tensor& grid,
               IntList sizes);

// The gradient of a coordinate comes from sampling with weights that are differentiated by it.
Tensor grid_gradient(GridSampleParams params, const Tensor& image, const Tensor& samples,
                     const Tensor& grid) {
  if (params.taps == 1) return zeros_like(grid);
  params.transposed = false;
  std::vector<Tensor> parts;
  for (int axis = 0; axis < grid.size(-1); ++axis) {
    ++params.orders[axis];
    const Tensor slopes = on_grid(params, image, grid, samples.sizes());
    parts.push_back(
        sum(wants_grad(slopes, samples) ? slopes * samples : mul_(slopes, samples), {1}));
    --params.orders[axis];
  }
  return stack(parts, -1);
}

// Sampling and its transpose are each other's gradients.
Tensor on_grid(const GridSampleParams& params, const Tensor& source, const Tensor& grid,
               IntList sizes) {
  if (source.dtype() == DType::Float32 &&
      (params.transposed ? outgrows_float32(sizes, contiguous_strides(sizes))
                         : outgrows_float32(source.sizes(), source.strides()))) {
    return to(on_grid(params, to(source, DType::Float64), to(grid, DType::Float64), sizes),
              DType::Float32);
  }
  if (!has_kernel<kernel::GridSample>(source)) return gather_on_grid(params, source, grid, sizes);
  Tensor result = allocate(sizes, source.dtype(), source.device());
  launch<kernel::GridSample>(params, {result}, {.source = source, .grid = grid});
  if (!wants_grad(source, grid)) return result;
  record(kGridSample.node_name, {result}, {source, grid},
         {saved_if(requires_grad(grid), source), grid}, [params](Backward& b) {
           GridSampleParams back = params;
           back.transposed = !params.transposed;
           if (b.wants(0)) b.give(0, on_grid(back, b.grad(), b.saved(1), b.input_sizes(0)));
           if (!b.wants(1)) return;
           b.give(1, params.transposed ? grid_gradient(params, b.grad(), b.saved(0), b.saved(1))
                                       : grid_gradient(params, b.saved(0), b.grad(), b.saved(1)));
         });
  return result;
}

}  // namespace

Tensor grid_sample(const Tensor& input, const Tensor& grid, GridMode mode, GridPadding padding,
                   bool align_corners) {
  if (has_op_mode()) {
    return call_in_mode(kGridSample, grid_sample, input, grid, mode, padding, align_corners);
  }
  const int rank = input.dim() - 2;
  if ((rank != 2 && rank != 3) || grid.dim() != input.dim() || grid.size(0) != input.size(0) ||
      grid.size(-1) != rank) {
    fail("grid_sample: expected an input (N, C, H, W) with a grid (N, H', W', 2), or an input ",
         "(N, C, D, H, W) with a grid (N, D', H', W', 3), but got ", input.sizes(), " and ",
         grid.sizes());
  }
  if (std::ranges::min(input.sizes().subspan(2)) == 0) {
    fail("grid_sample: expected spatial dimensions that are not empty, but got an input of shape ",
         input.sizes());
  }
  check_floating("grid_sample", input);
  if (input.dtype() != grid.dtype()) {
    fail("grid_sample: expected an input and a grid of one dtype, but got ", input.dtype(), " and ",
         grid.dtype());
  }
  if (input.device() != grid.device()) {
    fail("grid_sample: expected an input and a grid on one device, but got ", input.device(),
         " and ", grid.device());
  }
  Dims sizes(input.sizes().first(2));
  sizes.append(grid.sizes().subspan(1, rank));
  const int taps = mode == GridMode::Nearest ? 1 : mode == GridMode::Linear ? 2 : 4;
  const GridSampleParams params{taps, static_cast<GridSampleParams::Padding>(padding),
                                align_corners};
  return to(on_grid(params, widened(input), widened(grid), sizes), input.dtype());
}

Tensor affine_grid(const Tensor& theta, IntList size, bool align_corners) {
  if (has_op_mode()) return call_in_mode({"affine_grid"}, affine_grid, theta, size, align_corners);
  const int64_t rank = std::ssize(size) - 2;
  if (!is_floating(theta.dtype())) {
    fail<ErrorKind::Value>("affine_grid: expected a floating theta, but got ", theta.dtype());
  }
  if (rank != 2 && rank != 3) {
    fail<ErrorKind::NotImplemented>("affine_grid: expected a size of 4 or 5 entries, but got ",
                                    size);
  }
  if (theta.dim() != 3 || theta.size(1) != rank || theta.size(2) != rank + 1 ||
      std::ranges::min(size) <= 0) {
    fail<ErrorKind::Value>("affine_grid: expected positive sizes and a theta of shape (N, ", rank,
                           ", ", rank + 1, "), but got ", size, " and ", theta.sizes());
  }
  if (theta.size(0) != size[0]) {
    fail("affine_grid: expected a map for each of ", size[0], " samples, but got ", theta.size(0));
  }
  // Each axis adds its column of theta, times its coordinate, to the grid of the axes inside it.
  const Tensor maps = widened(theta);
  Tensor grid = unsqueeze(select(maps, 2, rank), 1);
  for (int64_t axis = 0; axis < rank; ++axis) {
    const int64_t count = size[rank + 1 - axis];
    const double edge = count == 1 ? 0 : align_corners ? 1 : 1 - 1 / static_cast<double>(count);
    const Tensor places = linspace(-edge, edge, count, {maps.dtype(), maps.device()});
    // Whole lines are added, since vectors of 2 or 3 coordinates would be mostly empty.
    const Tensor steps = flatten(expand(unsqueeze(select(maps, 2, axis), 1), grid.sizes()), 1);
    grid = addcmul(unsqueeze(flatten(grid, 1), 1), unsqueeze(places, 1), unsqueeze(steps, 1));
    grid = reshape(grid, {size[0], -1, rank});
  }
  Dims sizes(size);
  sizes.erase(1);
  sizes.push_back(rank);
  return to(contiguous(reshape(grid, sizes)), theta.dtype());
}

}  // namespace steppe

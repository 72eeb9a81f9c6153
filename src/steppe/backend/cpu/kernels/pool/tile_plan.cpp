#include "steppe/backend/cpu/kernels/pool/tile_plan.h"

#include <numeric>

#include "steppe/backend/cpu/kernels/pool/phases.h"

namespace steppe::detail::cpu::STEPPE_SIMD::pooling {
namespace {

constexpr int64_t kStagedTileBytes = 32768;
constexpr int64_t kDirectTileBytes = 131072;      // nothing is copied, so the tile need not fit L1
constexpr int64_t kFarBytes = int64_t{16} << 20;  // likely to come from memory
constexpr int64_t kMaxChannelsPerTile = 512;

bool prefers_columns(const Problem& problem, int64_t lanes) {
  const Axis& width = problem.axis(kWidth);
  const int64_t channels = problem.input.size[kChannel];
  if (width.adaptive || width.outputs <= std::min(channels, lanes / 2)) return false;
  if (width.span() > 2 * width.inputs + lanes) return false;  // a staged row would be all padding
  if (problem.input.has_channels_last()) return 8 * channels < 3 * lanes;
  if (2 * channels <= lanes) return true;
  return width.stride <= kShortStride && 4 * width.outputs >= 3 * lanes;
}

// The length of equal pieces of `size` that are no longer than `most`, if `unit` allows.
int64_t even_extent(int64_t size, int64_t most, int64_t unit) {
  return std::min(size, round_up(ceil_div(size, ceil_div(size, std::max<int64_t>(most, 1))), unit));
}

}  // namespace

TilePlan::TilePlan(const Problem& problem_to_run, bool is_backward, DType compute_dtype)
    : problem(problem_to_run),
      backward(is_backward),
      source(backward ? problem.output : problem.input),
      target(backward ? problem.input : problem.output) {
  const int64_t lanes = compute_dtype == DType::Float64 ? kLanes<double> : kLanes<float>;
  lanes_are_columns = prefers_columns(problem, lanes);
  const Grid& input = problem.input;
  const bool direct = !lanes_are_columns && input.has_channels_last();
  const bool stages_input = !direct || input.dtype != compute_dtype;
  prefetches = stages_input || volume(input.size) * element_size(input.dtype) >= kFarBytes;
  const int64_t bytes = stages_input ? kStagedTileBytes : kDirectTileBytes;
  const int64_t budget = bytes / element_size(compute_dtype);

  Extents extent = target.size;
  const auto tile_elements = [&] {
    return std::max(volume(extent), volume(source_extent(extent)));
  };
  extent[kBatch] = extent[kChannel] = 1;
  const int64_t planes_in_budget = budget / tile_elements();
  const int64_t channels = target.size[kChannel];
  // The sweep is fastest on four vectors at once, from one group or from several.
  const auto groups_at_once = [&](int64_t run) { return 4 / std::gcd(ceil_div(run, lanes), 4); };
  const auto whole_units = [](int64_t most, int64_t unit) {
    return std::max(most / unit, int64_t{1}) * unit;
  };
  if (lanes_are_columns) {
    const int64_t run = problem.axis(kWidth).outputs;
    const int64_t unit = run > 8 * lanes ? 1 : groups_at_once(run);
    extent[kChannel] = input.has_channels_last()
                           ? channels
                           : std::min(channels, whole_units(planes_in_budget, unit));
  } else {
    const int64_t most =
        std::min(direct ? channels + 4 * lanes : planes_in_budget, kMaxChannelsPerTile);
    extent[kChannel] = std::min(channels, whole_units(most, 4 * lanes));
    if (extent[kChannel] == channels) {
      extent[kBatch] = std::min(target.size[kBatch],
                                whole_units(planes_in_budget / channels, groups_at_once(channels)));
    }
  }

  for (int a = kDepth; a <= kWidth; ++a) {
    const Axis& axis = problem.axis(a);
    // Tiles overlap in the source, so thin ones would stage much of it twice. Rows are cut last.
    const int64_t overlap = direct ? 0 : std::max<int64_t>(axis.span() - axis.stride, 0);
    const int64_t least = backward ? 4 * overlap : ceil_div(4 * overlap, axis.stride);
    const int64_t unit =
        a == kWidth && lanes_are_columns ? 4 * lanes * (backward ? axis.stride : 1) : 1;
    const int64_t elements = tile_elements();
    if (elements <= (a == kWidth ? 4 * budget : budget)) continue;
    const int64_t most = std::max(extent[a] / ceil_div(elements, budget), least);
    extent[a] = even_extent(extent[a], most, unit);
  }
  tiling = Tiling(target.size, extent);
}

Region TilePlan::source_of(const Region& tile) const {
  Region region = tile;
  for (int a = kDepth; a <= kWidth; ++a) {
    const Axis& axis = problem.axis(a);
    const Range range = backward ? axis.outputs_of(tile.along(a)) : axis.inputs_of(tile.along(a));
    region.first[a] = range.first;
    region.size[a] = range.count;
  }
  return region;
}

Extents TilePlan::source_extent(const Extents& extent) const {
  Extents bound = extent;
  for (int a = kDepth; a <= kWidth; ++a) {
    const Axis& axis = problem.axis(a);
    bound[a] = backward ? axis.most_outputs(extent[a]) : axis.most_inputs(extent[a]);
  }
  return bound;
}

}  // namespace steppe::detail::cpu::STEPPE_SIMD::pooling

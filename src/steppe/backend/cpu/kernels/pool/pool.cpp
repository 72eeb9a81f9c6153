#include <utility>

#include "steppe/backend/calls/pool.h"
#include "steppe/backend/cpu/kernels/pool/paths.h"
#include "steppe/backend/cpu/runtime/allocator.h"

namespace steppe::detail::cpu::STEPPE_SIMD {
namespace pooling {
namespace {

Axis make_axis(const PoolParams& params, int dim, int64_t inputs, int64_t outputs) {
  Axis axis{inputs, outputs};
  if (params.adaptive) {
    axis.adaptive = inputs % outputs != 0;
    axis.kernel = axis.adaptive ? axis.most_inputs(1) : inputs / outputs;
    axis.stride = ceil_div(inputs, outputs);
    return axis;
  }
  axis.kernel = params.kernel[dim];
  // A step that is never taken may be huge, and must not size a buffer.
  axis.stride = outputs > 1 ? params.stride[dim] : 1;
  axis.dilation = axis.kernel > 1 ? params.dilation[dim] : 1;
  axis.pad_before = params.pad_before[dim];
  axis.pad_after = params.pad_after[dim];
  axis.counts_padding = params.count_include_pad;
  return axis;
}

// Sees all planes as the channels of one image, so that small images can share a vector or a tile.
void fold_batch_into_channels(Problem& problem) {
  Grid* const grids[] = {&problem.input, &problem.output, &problem.winners, &problem.saved_input,
                         &problem.saved_output};
  const int64_t channels = problem.input.size[kChannel];
  for (const Grid* grid : grids) {
    if (channels > 1 && grid->stride[kBatch] != channels * grid->stride[kChannel]) return;
  }
  for (Grid* grid : grids) {
    if (channels == 1) grid->stride[kChannel] = grid->stride[kBatch];
    grid->size[kChannel] *= grid->size[kBatch];
    grid->size[kBatch] = 1;
  }
}

// `extra` is the winners of a maximum, or the saved input of Lp.
Problem make_problem(const PoolParams& params, const Operand& input, const Operand& output,
                     const Operand& extra, const Operand& saved_output = {}) {
  const bool is_max = params.method == PoolMethod::Max;
  Problem problem{is_max ? PoolMethod::Max : PoolMethod::Average, {}, {}, {}, {}, {}, {}, {}};
  const std::pair<Grid*, const Operand*> operands[] = {
      {&problem.input, &input},
      {&problem.output, &output},
      {is_max ? &problem.winners : &problem.saved_input, &extra},
      {&problem.saved_output, &saved_output}};
  const auto take_dimension = [&](int axis, int dim) {
    for (auto [grid, operand] : operands) {
      if (!operand->present()) continue;
      grid->size[axis] = operand->sizes[dim];
      grid->stride[axis] = operand->strides[dim];
    }
  };
  for (auto [grid, operand] : operands) {
    *grid = {operand->present() ? operand->data : nullptr, operand->dtype, {1, 1, 1, 1, 1}, {}};
  }
  take_dimension(kBatch, 0);
  take_dimension(kChannel, 1);
  int next = kWidth;
  for (int dim = params.spatial_dims - 1; dim >= 0; --dim) {
    const Axis axis = make_axis(params, dim, input.sizes[dim + 2], output.sizes[dim + 2]);
    if (axis.inputs == 1 && axis.outputs == 1 && axis.kernel == 1) continue;
    problem.axes[next - kDepth] = axis;
    take_dimension(next--, dim + 2);
  }
  if (!params.adaptive && params.divisor_override != 0) {
    for (Axis& axis : problem.axes) axis.fixed_divisor = 1;
    problem.axes[0].fixed_divisor = params.divisor_override;
  }
  fold_batch_into_channels(problem);
  return problem;
}

bool is_global(const Problem& problem) {
  return std::ranges::all_of(problem.axes, [&](const Axis& axis) {
    // A compact winner must also be the position in the input.
    return axis.outputs == 1 && axis.window(0).count == axis.inputs &&
           (axis.kernel == axis.inputs || !problem.has_compact_winners());
  });
}

// Whether shuffling each tap of a row costs less than staging the row for doubling.
bool has_narrow_windows(const Problem& problem) {
  const int64_t most = problem.method == PoolMethod::Max ? 9 : 20;
  return !problem.input.has_channels_last() &&
         std::ranges::all_of(problem.axes, [&](const Axis& axis) { return axis.kernel <= most; });
}

Grid with_batch_as_channels(Grid grid) {
  std::swap(grid.size[kBatch], grid.size[kChannel]);
  std::swap(grid.stride[kBatch], grid.stride[kChannel]);
  return grid;
}

// An input whose batch is innermost is read in place, with the images as lanes. That leaves only
// the results to be transposed.
void run_across_batch(const Problem& problem) {
  const Grid output = with_batch_as_channels(problem.output);
  const Grid winners = with_batch_as_channels(problem.winners);
  const int64_t count = volume(output.size);
  const Scratch<std::byte, 64> values(count * element_size(output.dtype));
  const Scratch<std::byte, 64> names(winners.data ? count * element_size(winners.dtype) : 0);
  const auto in_order_of_input = [&](void* memory, DType dtype) {
    Grid grid = Grid::dense(memory, dtype, problem.output.size, true);
    for (int64_t& stride : grid.stride) stride *= grid.size[kBatch];
    grid.stride[kBatch] = 1;
    return with_batch_as_channels(grid);
  };
  const Grid staged_output = in_order_of_input(values.data(), output.dtype);
  const Grid staged_winners = in_order_of_input(names.data(), winners.dtype);
  Problem turned = problem;
  turned.input = with_batch_as_channels(problem.input);
  turned.output = staged_output;
  if (winners.data) turned.winners = staged_winners;
  fold_batch_into_channels(turned);
  run_forward(turned);
  copy_grid(output, staged_output);
  if (winners.data) copy_grid(winners, staged_winners);
}

}  // namespace

void run_forward(const Problem& problem) {
  if (is_global(problem)) return global_forward(problem);
  if (problem.input.has_batch_last()) return run_across_batch(problem);
  if (suits_doubling(problem, false)) {
    if (has_narrow_windows(problem) && try_separable_forward(problem)) return;
    return pool_by_doubling(problem, false);
  }
  if (suits_wide_path(problem)) return wide_forward(problem);
  if (!try_separable_forward(problem)) tiled_forward(problem);
}

void run_average_backward(const Problem& problem) {
  if (is_global(problem)) return global_average_backward(problem);
  if (suits_doubling(problem, true)) {
    if (has_narrow_windows(problem) && try_separable_average_backward(problem)) return;
    return pool_by_doubling(problem, true);
  }
  if (suits_wide_path(problem)) return wide_average_backward(problem);
  if (!try_separable_average_backward(problem)) tiled_average_backward(problem);
}

}  // namespace pooling

void pool_forward(const CallOf<kernel::PoolForward>& call) {
  using namespace pooling;
  if (call.out.output.numel == 0) return;
  const auto& params = call.params;
  const Problem problem = make_problem(params, call.in.input, call.out.output, call.out.winners);
  if (params.method == PoolMethod::Lp) return lp_forward(problem, params);
  run_forward(problem);
}

void pool_backward(const CallOf<kernel::PoolBackward>& call) {
  using namespace pooling;
  if (call.out.input_grad.numel == 0) return;
  const auto& params = call.params;
  if (params.method == PoolMethod::Lp) {
    return lp_backward(
        make_problem(params, call.out.input_grad, call.in.grad, call.in.input, call.in.output),
        params);
  }
  const Problem problem = make_problem(params, call.out.input_grad, call.in.grad, call.in.winners);
  if (params.method == PoolMethod::Max) return scatter_to_winners(problem);
  run_average_backward(problem);
}

}  // namespace steppe::detail::cpu::STEPPE_SIMD

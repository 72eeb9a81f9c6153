#include "steppe/backend/calls/fractional_pool.h"
#include "steppe/dispatch/allocate.h"
#include "steppe/dispatch/launch.h"
#include "steppe/graph/graph.h"
#include "steppe/ops/detail/layer_parts.h"
#include "steppe/ops/detail/prelude.h"
#include "steppe/ops/index/index.h"
#include "steppe/ops/nn/pool/arguments.h"
#include "steppe/ops/random/random.h"
#include "steppe/ops/shape/pad.h"
#include "steppe/ops/shape/view.h"

namespace steppe {
namespace {

constexpr PoolOp kFractionalPool2d{"fractional_max_pool2d", "FractionalMaxPool2DBackward0", 2};
constexpr PoolOp kFractionalPool3d{"fractional_max_pool3d", "FractionalMaxPool3DBackward0", 3};

std::pair<Tensor, Tensor> fractional_pool(const PoolOp& op, const Tensor& input,
                                          IntList kernel_size, IntList output_size,
                                          const Tensor& shifts) {
  if (has_op_mode()) {
    return call_in_mode(op, fractional_pool, op, input, kernel_size, output_size, shifts);
  }
  check_input(op, input, false);
  check_floating(op.name, input);
  if (input.dim() == op.rank + 1) {
    const auto [values, winners] =
        fractional_pool(op, unsqueeze(input, 0), kernel_size, output_size, shifts);
    return {select(values, 0, 0), select(winners, 0, 0)};
  }
  FractionalPoolParams params{};
  Dims sizes(input.sizes());
  read_list(op, "kernel_size", kernel_size, 1, params.kernel);
  read_list(op, "output_size", output_size, 0, &sizes[2]);
  for (int dim = 0; dim < op.rank; ++dim) {
    if (sizes[dim + 2] + params.kernel[dim] - 1 <= input.size(dim + 2)) continue;
    op.refuse("output_size ", output_size, " with kernel_size ", kernel_size,
              " does not fit an input of shape ", input.sizes());
  }
  if (shifts.defined() &&
      (shifts.dim() != 3 || shifts.size(0) < sizes[0] || shifts.size(1) != sizes[1] ||
       shifts.size(2) != op.rank || shifts.dtype() != input.dtype())) {
    op.refuse("expected random samples of shape ", IntList{sizes[0], sizes[1], op.rank}, " in ",
              input.dtype(), ", but got ", shifts.sizes(), " in ", shifts.dtype());
  }

  const bool is_huge = checked_numel(op.name, input.sizes().subspan(2)) > INT32_MAX;
  const Tensor x = is_huge ? to(input, DType::Float64) : widened(input);
  Tensor draws = shifts.defined() ? to(narrow(detach(shifts), 0, 0, sizes[0]), x.dtype())
                                  : rand({sizes[0], sizes[1], op.rank}, {x.dtype(), x.device()});
  if (shifts.defined() && op.rank == 2) draws = flip(draws, {2});
  const Tensor values = allocate(sizes, x.dtype(), x.device());
  const Tensor winners = allocate_like(values, DType::Int64);
  launch<kernel::FractionalMaxPool>(params, {values, winners}, {.input = x, .shifts = draws});
  if (wants_grad(x)) {
    record(op.node_name, {values}, {x}, {winners}, [](Backward& b) {
      const Tensor total = zeros(b.input_sizes(0), {b.grad().dtype(), b.grad().device()});
      scatter_add_(flatten(total, 2), 2, flatten(b.saved(0), 2), flatten(b.grad(), 2));
      b.give(0, total);
    });
  }
  return {to(values, input.dtype()), winners};
}

}  // namespace

std::pair<Tensor, Tensor> fractional_max_pool2d(const Tensor& input, IntList kernel_size,
                                                IntList output_size, const Tensor& shifts) {
  return fractional_pool(kFractionalPool2d, input, kernel_size, output_size, shifts);
}

std::pair<Tensor, Tensor> fractional_max_pool3d(const Tensor& input, IntList kernel_size,
                                                IntList output_size, const Tensor& shifts) {
  return fractional_pool(kFractionalPool3d, input, kernel_size, output_size, shifts);
}

}  // namespace steppe

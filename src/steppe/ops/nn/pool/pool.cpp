#include "steppe/ops/nn/pool/pool.h"

#include <algorithm>

#include "steppe/backend/calls/pool.h"
#include "steppe/dispatch/allocate.h"
#include "steppe/dispatch/launch.h"
#include "steppe/graph/graph.h"
#include "steppe/ops/detail/prelude.h"
#include "steppe/ops/elementwise/elementwise.h"
#include "steppe/ops/index/index.h"
#include "steppe/ops/nn/pool/arguments.h"
#include "steppe/ops/shape/copy.h"
#include "steppe/ops/shape/factory.h"
#include "steppe/ops/shape/view.h"

namespace steppe {
namespace detail {
namespace {

constexpr PoolOp kMaxPool1d{"max_pool1d", "MaxPool1DWithIndicesBackward0", 1};
constexpr PoolOp kMaxPool2d{"max_pool2d", "MaxPool2DWithIndicesBackward0", 2};
constexpr PoolOp kMaxPool3d{"max_pool3d", "MaxPool3DWithIndicesBackward0", 3};
constexpr PoolOp kAvgPool1d{"avg_pool1d", "AvgPool1DBackward0", 1};
constexpr PoolOp kAvgPool2d{"avg_pool2d", "AvgPool2DBackward0", 2};
constexpr PoolOp kAvgPool3d{"avg_pool3d", "AvgPool3DBackward0", 3};
constexpr PoolOp kAdaptiveMaxPool1d{"adaptive_max_pool1d", "AdaptiveMaxPool1DBackward0", 1};
constexpr PoolOp kAdaptiveMaxPool2d{"adaptive_max_pool2d", "AdaptiveMaxPool2DBackward0", 2};
constexpr PoolOp kAdaptiveMaxPool3d{"adaptive_max_pool3d", "AdaptiveMaxPool3DBackward0", 3};
constexpr PoolOp kAdaptiveAvgPool1d{"adaptive_avg_pool1d", "AdaptiveAvgPool1DBackward0", 1,
                                    ErrorKind::Value};
constexpr PoolOp kAdaptiveAvgPool2d{"adaptive_avg_pool2d", "AdaptiveAvgPool2DBackward0", 2,
                                    ErrorKind::Value};
constexpr PoolOp kAdaptiveAvgPool3d{"adaptive_avg_pool3d", "AdaptiveAvgPool3DBackward0", 3,
                                    ErrorKind::Value};
constexpr Op kGlobalAvgPool{"global_avg_pool", "GlobalAvgPoolBackward0"};
constexpr Op kGlobalMaxPool{"global_max_pool", "GlobalMaxPoolBackward0"};

bool winners_fit_bytes(const Pooling& pooling) {
  const PoolParams& params = pooling.params;
  int64_t taps = 1;
  int64_t windows = 1;
  for (int dim = 0; dim < params.spatial_dims; ++dim) {
    taps *= std::min<int64_t>(params.kernel[dim], 257);
    windows *= pooling.output_sizes[dim + 2];
  }
  return !params.adaptive && taps <= 256 && windows > 1;
}

// Turns positions in the kernel into positions in the input.
Tensor input_positions(const Pooling& pooling, const Tensor& winners) {
  if (winners.dtype() == DType::Int64) return winners;
  const PoolParams& params = pooling.params;
  Tensor taps = to(winners, DType::Int64);
  Tensor positions = zeros_like(taps);
  Dims axis_shape{-1};
  int64_t input_stride = 1;
  for (int dim = params.spatial_dims - 1; dim >= 0; --dim) {
    const Tensor windows = arange(0, pooling.output_sizes[dim + 2], 1, {.device = taps.device()});
    const Tensor origins = view(windows * params.stride[dim] - params.pad_before[dim], axis_shape);
    const Tensor offsets = remainder(taps, params.kernel[dim]) * params.dilation[dim];
    positions = positions + (origins + offsets) * input_stride;
    taps = floor_divide(taps, params.kernel[dim]);
    input_stride *= pooling.input_sizes[dim + 2];
    axis_shape.push_back(1);
  }
  return positions;
}

// The number of inputs in a plane if they all go into one plain mean, and otherwise 0.
int64_t size_of_global_mean(const Pooling& pooling) {
  const PoolParams& params = pooling.params;
  if (params.method != PoolMethod::Average || params.divisor_override != 0 ||
      pooling.is_dilated_average())
    return 0;
  int64_t count = 1;
  for (int dim = 0; dim < params.spatial_dims; ++dim) {
    const int64_t size = pooling.input_sizes[dim + 2];
    const bool is_whole =
        params.adaptive || (params.kernel[dim] == size && params.pad_before[dim] == 0);
    if (pooling.output_sizes[dim + 2] != 1 || !is_whole) return 0;
    count *= size;
  }
  return count;
}

}  // namespace

Tensor pool_backward(const Pooling& pooling, const Tensor& grad, const Tensor& winners) {
  // As for sum(), a broadcast view saves writing this gradient and reading it again.
  if (const int64_t count = size_of_global_mean(pooling); count > 0) {
    return expand(grad / count, pooling.input_sizes);
  }
  Tensor input_grad;
  if (pooling.is_dilated_average()) {
    input_grad = dilated_average_backward(pooling, grad);
  } else {
    input_grad =
        allocate(pooling.input_sizes, pooling.input_channels_last, grad.dtype(), grad.device());
    if (grad.numel() == 0) return zero_(input_grad);
    launch<kernel::PoolBackward>(
        pooling.params, {input_grad},
        {.grad = grad, .winners = winners, .input = Tensor(), .output = Tensor()});
  }
  if (wants_grad(grad)) {
    record("PoolBackwardBackward0", {input_grad}, {grad}, {winners}, [pooling](Backward& b) {
      if (pooling.params.method == PoolMethod::Average) {
        return b.give(0, pool(pooling, b.grad(), false).first);
      }
      const Tensor positions = flatten(input_positions(pooling, b.saved(0)), 2);
      b.give(0, reshape(gather(flatten(b.grad(), 2), 2, positions), pooling.output_sizes));
    });
  }
  return input_grad;
}

std::pair<Tensor, Tensor> pool(const Pooling& pooling, const Tensor& input, bool with_indices) {
  const auto allocate_output = [&](DType dtype) {
    return allocate(pooling.output_sizes, pooling.output_channels_last, dtype, input.device());
  };
  const bool records = wants_grad(input);
  const bool is_composed = pooling.is_dilated_average();
  Tensor output = is_composed ? dilated_average(pooling, input) : allocate_output(input.dtype());
  Tensor winners;
  if (pooling.params.method == PoolMethod::Max && (with_indices || records)) {
    winners =
        allocate_output(!with_indices && winners_fit_bytes(pooling) ? DType::UInt8 : DType::Int64);
  }
  if (!is_composed) launch<kernel::PoolForward>(pooling.params, {output, winners}, {input});
  if (records) {
    record(pooling.node_name, {output}, {input}, {winners},
           [pooling](Backward& b) { b.give(0, pool_backward(pooling, b.grad(), b.saved(0))); });
  }
  return {std::move(output), std::move(winners)};
}

std::pair<Tensor, Tensor> run_pooling(const PoolOp& op, const Pooling& pooling, const Tensor& input,
                                      bool with_indices) {
  const DType dtype = input.dtype();
  if (!is_floating(dtype)) {
    if (pooling.params.method != PoolMethod::Max || !is_integer(dtype) || dtype == DType::Int64) {
      fail<ErrorKind::NotImplemented>(op.name, ": expected a floating input, but got ", dtype);
    }
    const DType exact = dtype == DType::Int32 ? DType::Float64 : DType::Float32;
    auto [values, indices] = run_pooling(op, pooling, to(input, exact), with_indices);
    return {to(values, dtype), std::move(indices)};
  }
  if (input.dim() == op.rank + 2) return pool(pooling, input, with_indices);
  const auto [values, indices] = pool(pooling, unsqueeze(input, 0), with_indices);
  return {select(values, 0, 0), with_indices ? select(indices, 0, 0) : Tensor()};
}

namespace {

std::pair<Tensor, Tensor> max_pool(const PoolOp& op, const Tensor& input, IntList kernel_size,
                                   IntList stride, PoolPadding padding, IntList dilation,
                                   bool ceil_mode, bool with_indices) {
  if (has_op_mode()) {
    const Op seen{with_indices ? "max_pool_with_indices" : op.name, op.node_name};
    return call_in_mode(seen, max_pool, op, input, kernel_size, stride, padding, dilation,
                        ceil_mode, with_indices);
  }
  Pooling pooling =
      windowed(op, PoolMethod::Max, input, kernel_size, stride, padding, dilation, ceil_mode);
  // Here and below, results are contiguous where PyTorch's are: programs go on to call view().
  if (op.rank == 1 && !with_indices && !wants_grad(input)) pooling.output_channels_last = false;
  return run_pooling(op, pooling, input, with_indices);
}

Tensor avg_pool(const PoolOp& op, const Tensor& input, IntList kernel_size, IntList stride,
                PoolPadding padding, bool ceil_mode, bool count_include_pad,
                std::optional<int64_t> divisor_override, IntList dilation) {
  if (has_op_mode()) {
    return call_in_mode(op, avg_pool, op, input, kernel_size, stride, padding, ceil_mode,
                        count_include_pad, divisor_override, dilation);
  }
  if (op.rank == 2 && input.dim() < 3)
    check_input({op.name, "", 2, ErrorKind::Index}, input, false);
  Pooling pooling =
      windowed(op, PoolMethod::Average, input, kernel_size, stride, padding, dilation, ceil_mode);
  if (divisor_override == 0) op.refuse("expected a divisor_override other than 0");
  pooling.params.count_include_pad = count_include_pad;
  pooling.params.divisor_override = divisor_override.value_or(0);
  if (op.rank == 3) pooling.output_channels_last = false;
  return run_pooling(op, pooling, input, false).first;
}

std::pair<Tensor, Tensor> adaptive_pool(const PoolOp& op, PoolMethod method, const Tensor& input,
                                        IntList output_size, bool with_indices) {
  if (has_op_mode()) {
    return call_in_mode(op, adaptive_pool, op, method, input, output_size, with_indices);
  }
  Pooling pooling = adaptive(op, method, input, output_size);
  const bool is_mean = method == PoolMethod::Average &&
                       std::ranges::all_of(output_size, [](int64_t size) { return size == 1; });
  if (op.rank == 3 && !is_mean) pooling.output_channels_last = false;
  return run_pooling(op, pooling, input, with_indices);
}

}  // namespace

Dims global_dims(const char* name, const Tensor& input) {
  if (input.dim() < 2) {
    fail(name, ": expected an input of shape (N, C, ...), but got ", input.sizes());
  }
  Dims dims;
  for (int dim = 2; dim < input.dim(); ++dim) {
    if (input.size(dim) == 0) {
      fail(name, ": expected spatial dimensions that are not empty, but got an input of shape ",
           input.sizes());
    }
    dims.push_back(dim);
  }
  return dims;
}

Tensor global_pool(const Op& op, PoolMethod method, const Tensor& input) {
  if (has_op_mode()) return call_in_mode(op, global_pool, op, method, input);
  const int rank = static_cast<int>(global_dims(op.name, input).size());
  if (rank >= 1 && rank <= 3) {
    return adaptive_pool({op.name, op.node_name, rank}, method, input, {1}, false).first;
  }
  Dims sizes(input.dim(), 1);
  std::ranges::copy(input.sizes().first(2), sizes.begin());
  const Tensor rows = rank == 0 ? unsqueeze(input, 2) : flatten(input, 2);
  return reshape(global_pool(op, method, rows), sizes);
}

}  // namespace detail

Tensor global_avg_pool(const Tensor& input) {
  return global_pool(kGlobalAvgPool, PoolMethod::Average, input);
}

Tensor global_max_pool(const Tensor& input) {
  return global_pool(kGlobalMaxPool, PoolMethod::Max, input);
}

Tensor max_pool1d(const Tensor& input, IntList kernel_size, IntList stride, PoolPadding padding,
                  IntList dilation, bool ceil_mode) {
  return max_pool(kMaxPool1d, input, kernel_size, stride, padding, dilation, ceil_mode, false)
      .first;
}
std::pair<Tensor, Tensor> max_pool1d_with_indices(const Tensor& input, IntList kernel_size,
                                                  IntList stride, PoolPadding padding,
                                                  IntList dilation, bool ceil_mode) {
  return max_pool(kMaxPool1d, input, kernel_size, stride, padding, dilation, ceil_mode, true);
}
Tensor avg_pool1d(const Tensor& input, IntList kernel_size, IntList stride, PoolPadding padding,
                  bool ceil_mode, bool count_include_pad,
                  std::optional<std::int64_t> divisor_override, IntList dilation) {
  return avg_pool(kAvgPool1d, input, kernel_size, stride, padding, ceil_mode, count_include_pad,
                  divisor_override, dilation);
}
Tensor adaptive_avg_pool1d(const Tensor& input, IntList output_size) {
  return adaptive_pool(kAdaptiveAvgPool1d, PoolMethod::Average, input, output_size, false).first;
}
Tensor adaptive_max_pool1d(const Tensor& input, IntList output_size) {
  return adaptive_pool(kAdaptiveMaxPool1d, PoolMethod::Max, input, output_size, false).first;
}
std::pair<Tensor, Tensor> adaptive_max_pool1d_with_indices(const Tensor& input,
                                                           IntList output_size) {
  return adaptive_pool(kAdaptiveMaxPool1d, PoolMethod::Max, input, output_size, true);
}

Tensor max_pool2d(const Tensor& input, IntList kernel_size, IntList stride, PoolPadding padding,
                  IntList dilation, bool ceil_mode) {
  return max_pool(kMaxPool2d, input, kernel_size, stride, padding, dilation, ceil_mode, false)
      .first;
}
std::pair<Tensor, Tensor> max_pool2d_with_indices(const Tensor& input, IntList kernel_size,
                                                  IntList stride, PoolPadding padding,
                                                  IntList dilation, bool ceil_mode) {
  return max_pool(kMaxPool2d, input, kernel_size, stride, padding, dilation, ceil_mode, true);
}
Tensor avg_pool2d(const Tensor& input, IntList kernel_size, IntList stride, PoolPadding padding,
                  bool ceil_mode, bool count_include_pad,
                  std::optional<std::int64_t> divisor_override, IntList dilation) {
  return avg_pool(kAvgPool2d, input, kernel_size, stride, padding, ceil_mode, count_include_pad,
                  divisor_override, dilation);
}
Tensor adaptive_avg_pool2d(const Tensor& input, IntList output_size) {
  return adaptive_pool(kAdaptiveAvgPool2d, PoolMethod::Average, input, output_size, false).first;
}
Tensor adaptive_max_pool2d(const Tensor& input, IntList output_size) {
  return adaptive_pool(kAdaptiveMaxPool2d, PoolMethod::Max, input, output_size, false).first;
}
std::pair<Tensor, Tensor> adaptive_max_pool2d_with_indices(const Tensor& input,
                                                           IntList output_size) {
  return adaptive_pool(kAdaptiveMaxPool2d, PoolMethod::Max, input, output_size, true);
}

Tensor max_pool3d(const Tensor& input, IntList kernel_size, IntList stride, PoolPadding padding,
                  IntList dilation, bool ceil_mode) {
  return max_pool(kMaxPool3d, input, kernel_size, stride, padding, dilation, ceil_mode, false)
      .first;
}
std::pair<Tensor, Tensor> max_pool3d_with_indices(const Tensor& input, IntList kernel_size,
                                                  IntList stride, PoolPadding padding,
                                                  IntList dilation, bool ceil_mode) {
  return max_pool(kMaxPool3d, input, kernel_size, stride, padding, dilation, ceil_mode, true);
}
Tensor avg_pool3d(const Tensor& input, IntList kernel_size, IntList stride, PoolPadding padding,
                  bool ceil_mode, bool count_include_pad,
                  std::optional<std::int64_t> divisor_override, IntList dilation) {
  return avg_pool(kAvgPool3d, input, kernel_size, stride, padding, ceil_mode, count_include_pad,
                  divisor_override, dilation);
}
Tensor adaptive_avg_pool3d(const Tensor& input, IntList output_size) {
  return adaptive_pool(kAdaptiveAvgPool3d, PoolMethod::Average, input, output_size, false).first;
}
Tensor adaptive_max_pool3d(const Tensor& input, IntList output_size) {
  return adaptive_pool(kAdaptiveMaxPool3d, PoolMethod::Max, input, output_size, false).first;
}
std::pair<Tensor, Tensor> adaptive_max_pool3d_with_indices(const Tensor& input,
                                                           IntList output_size) {
  return adaptive_pool(kAdaptiveMaxPool3d, PoolMethod::Max, input, output_size, true);
}

}  // namespace steppe

#include "steppe/ops/nn/pool/arguments.h"

#include <algorithm>
#include <limits>

#include "steppe/ops/detail/prelude.h"

namespace steppe::detail {
namespace {

Pooling begin_pooling(const PoolOp& op, PoolMethod method, bool adaptive, const Tensor& input) {
  check_input(op, input, adaptive && method == PoolMethod::Average);
  const bool channels_last = has_channels_last(input, op.rank);
  Pooling pooling{op.node_name, {}, input.impl().sizes, {}, channels_last, channels_last};
  pooling.params.method = method;
  pooling.params.adaptive = adaptive;
  pooling.params.spatial_dims = op.rank;
  if (input.dim() == op.rank + 1) pooling.input_sizes.insert(0, 1);
  pooling.output_sizes = pooling.input_sizes;
  return pooling;
}

// The number of windows along a dimension, or 0 if one of them would hold no element.
int64_t count_windows(const PoolParams& params, int dim, int64_t size, bool ceil_mode) {
  const int64_t stride = params.stride[dim];
  const int64_t dilation = params.dilation[dim];
  const int64_t before = params.pad_before[dim];
  const int64_t span = (params.kernel[dim] - 1) * dilation + 1;
  const int64_t room = before + size + params.pad_after[dim] - span + (ceil_mode ? stride - 1 : 0);
  if (room < 0) return 0;
  int64_t count = room / stride + 1;
  if ((count - 1) * stride >= before + size) --count;
  if (dilation > size) {  // only then can a window that starts in the padding step over the input
    for (int64_t i = 0; i < count && i * stride < before; ++i) {
      if ((dilation - (before - i * stride) % dilation) % dilation >= size) return 0;
    }
  }
  return count;
}

void check_padding(const PoolOp& op, const PoolParams& params, int dim, IntList kernel_size,
                   PoolPadding padding) {
  const int64_t widest = std::max(params.pad_before[dim], params.pad_after[dim]);
  const int64_t dilation = params.method == PoolMethod::Average ? params.dilation[dim] : 1;
  const int64_t span = (params.kernel[dim] - 1) * dilation + 1;
  if (padding.is_per_side() && widest >= span) {
    op.refuse("expected padding of less than kernel_size ", kernel_size, " on each side, but got ",
              padding.before(), " before and ", padding.after(), " after");
  }
  if (!padding.is_per_side() && widest > span / 2) {
    op.refuse("expected padding of at most half of kernel_size ", kernel_size, ", but got ",
              padding.before());
  }
}

}  // namespace

void check_input(const PoolOp& op, const Tensor& input, bool may_lack_channels) {
  if (input.dim() != op.rank + 1 && input.dim() != op.rank + 2) {
    op.refuse("expected a ", op.rank + 1, "-d or ", op.rank + 2, "-d input, but got one of shape ",
              input.sizes());
  }
  for (const int64_t size : input.sizes().last(op.rank + (may_lack_channels ? 0 : 1))) {
    if (size == 0) {
      op.refuse("expected only the batch to be empty, but got an input of shape ", input.sizes());
    }
  }
}

void read_list(const PoolOp& op, const char* name, IntList list, int64_t least, int64_t* values) {
  constexpr int64_t kMost = std::numeric_limits<std::int32_t>::max();
  if (list.size() != 1 && std::ssize(list) != op.rank) {
    op.refuse("expected ", name, " to have one entry, or one for each of ", op.rank,
              " spatial dimensions, but got ", list);
  }
  for (int dim = 0; dim < op.rank; ++dim) {
    values[dim] = list[list.size() == 1 ? 0 : dim];
    if (values[dim] < least || values[dim] > kMost) {
      op.refuse("expected ", name, " from ", least, " to ", kMost, ", but got ", list);
    }
  }
}

bool has_channels_last(const Tensor& input, int rank) {
  if (input.dim() != rank + 2) return false;
  if (rank > 1) return suggests_channels_last(input.sizes(), input.strides());
  const IntList size = input.sizes();
  const IntList stride = input.strides();
  return suggests_channels_last({size[0], size[1], 1, size[2]},
                                {stride[0], stride[1], size[2] * stride[2], stride[2]});
}

Pooling windowed(const PoolOp& op, PoolMethod method, const Tensor& input, IntList kernel_size,
                 IntList stride, PoolPadding padding, IntList dilation, bool ceil_mode) {
  Pooling pooling = begin_pooling(op, method, false, input);
  PoolParams& params = pooling.params;
  read_list(op, "kernel_size", kernel_size, 1, params.kernel);
  read_list(op, "stride", stride.empty() ? kernel_size : stride, 1, params.stride);
  read_list(op, "padding", padding.before(), 0, params.pad_before);
  read_list(op, "padding", padding.after(), 0, params.pad_after);
  read_list(op, "dilation", dilation, 1, params.dilation);
  for (int dim = 0; dim < op.rank; ++dim) {
    check_padding(op, params, dim, kernel_size, padding);
    const int64_t count = count_windows(params, dim, pooling.input_sizes[dim + 2], ceil_mode);
    if (count == 0) {
      op.refuse("windows of kernel_size ", kernel_size, " and dilation ", dilation,
                " do not fit an input of shape ", input.sizes(), " with padding ", padding.before(),
                " before and ", padding.after(), " after");
    }
    pooling.output_sizes[dim + 2] = count;
  }
  return pooling;
}

Pooling adaptive(const PoolOp& op, PoolMethod method, const Tensor& input, IntList output_size) {
  Pooling pooling = begin_pooling(op, method, true, input);
  read_list(op, "output_size", output_size, 0, &pooling.output_sizes[2]);
  return pooling;
}

}  // namespace steppe::detail

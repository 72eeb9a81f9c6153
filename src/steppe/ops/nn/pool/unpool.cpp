#include <algorithm>

#include "steppe/dispatch/allocate.h"
#include "steppe/graph/graph.h"
#include "steppe/ops/detail/prelude.h"
#include "steppe/ops/index/index.h"
#include "steppe/ops/nn/pool/arguments.h"
#include "steppe/ops/nn/pool/pool.h"
#include "steppe/ops/shape/copy.h"
#include "steppe/ops/shape/view.h"

namespace steppe {
namespace detail {
namespace {

constexpr PoolOp kMaxUnpool1d{"max_unpool1d", "MaxUnpool1DBackward0", 1};
constexpr PoolOp kMaxUnpool2d{"max_unpool2d", "MaxUnpool2DBackward0", 2};
constexpr PoolOp kMaxUnpool3d{"max_unpool3d", "MaxUnpool3DBackward0", 3};

// The shape that pooling could have made the input from.
Dims unpooled_sizes(const PoolOp& op, const Tensor& input, IntList kernel_size, IntList stride,
                    PoolPadding padding, IntList output_size) {
  PoolParams params{};
  read_list(op, "kernel_size", kernel_size, 1, params.kernel);
  read_list(op, "stride", stride.empty() ? kernel_size : stride, 1, params.stride);
  read_list(op, "padding", padding.before(), 0, params.pad_before);
  read_list(op, "padding", padding.after(), 0, params.pad_after);
  const int64_t given = std::ssize(output_size);
  if (given != 0 && given != op.rank && given != op.rank + 2 && given != input.dim()) {
    fail<ErrorKind::Value>(op.name, ": expected output_size to have ", op.rank, " or ", op.rank + 2,
                           " entries, but got ", output_size);
  }
  Dims sizes(input.sizes());
  for (int dim = 0; dim < op.rank; ++dim) {
    int64_t& size = sizes[input.dim() - op.rank + dim];
    const int64_t step = params.stride[dim];
    const int64_t exact =
        (size - 1) * step + params.kernel[dim] - params.pad_before[dim] - params.pad_after[dim];
    size = given == 0 ? exact : output_size.last(op.rank)[dim];
    if (size <= exact - step || size >= exact + step) {
      fail<ErrorKind::Value>(op.name, ": expected entry ", dim, " of output_size to be from ",
                             exact - step + 1, " to ", exact + step - 1, ", but got ", output_size);
    }
    if (size <= 0) {
      fail<ErrorKind::Value>(op.name, ": an input of shape ", input.sizes(), " with kernel_size ",
                             kernel_size, " and this padding gives an output size of ", size);
    }
  }
  return sizes;
}

// Sees a tensor as (N, C, positions) or as (N, positions, C), whichever its memory follows.
struct Planes {
  int rank;
  bool channels_last;

  Tensor of(const Tensor& tensor) const {
    const Tensor flat = flatten(tensor, -rank);
    return channels_last ? transpose(flat, 1, 2) : flat;
  }
  int64_t position_dim() const { return channels_last ? 1 : -1; }
  Tensor restore(const Tensor& planes, IntList sizes) const {
    return reshape(channels_last ? transpose(planes, 1, 2) : planes, sizes);
  }
};

Tensor max_unpool(const PoolOp& op, const Tensor& input, const Tensor& indices, IntList kernel_size,
                  IntList stride, PoolPadding padding, IntList output_size) {
  if (has_op_mode()) {
    return call_in_mode(op, max_unpool, op, input, indices, kernel_size, stride, padding,
                        output_size);
  }
  check_input(op, input, input.dim() == op.rank + 1);
  const Dims sizes = unpooled_sizes(op, input, kernel_size, stride, padding, output_size);
  if (indices.dtype() != DType::Int64)
    op.refuse("expected int64 indices, but got ", indices.dtype());
  if (!std::ranges::equal(indices.sizes(), input.sizes())) {
    op.refuse("expected indices of the input's shape ", input.sizes(), ", but got ",
              indices.sizes());
  }
  if (!is_floating(input.dtype())) {
    fail<ErrorKind::NotImplemented>(op.name, ": expected a floating input, but got ",
                                    input.dtype());
  }
  const Planes planes{op.rank, op.rank == 2 && has_channels_last(input, op.rank)};
  Tensor output = zero_(allocate(sizes, planes.channels_last, input.dtype(), input.device()));
  try {
    const NoGrad no_grad;
    scatter_(planes.of(output), planes.position_dim(), planes.of(indices), planes.of(input));
  } catch (const Error& error) {
    throw_error(error.kind(),
                {op.name, ": cannot fill an output of shape ", output.sizes(), ": ", error.what()});
  }
  if (wants_grad(input)) {
    record(op.node_name, {output}, {input}, {indices}, [planes](Backward& b) {
      const Tensor taken =
          gather(planes.of(b.grad()), planes.position_dim(), planes.of(b.saved(0)));
      b.give(0, planes.restore(taken, b.input_sizes(0)));
    });
  }
  return output;
}

}  // namespace
}  // namespace detail

Tensor max_unpool1d(const Tensor& input, const Tensor& indices, IntList kernel_size, IntList stride,
                    PoolPadding padding, IntList output_size) {
  return max_unpool(kMaxUnpool1d, input, indices, kernel_size, stride, padding, output_size);
}
Tensor max_unpool2d(const Tensor& input, const Tensor& indices, IntList kernel_size, IntList stride,
                    PoolPadding padding, IntList output_size) {
  return max_unpool(kMaxUnpool2d, input, indices, kernel_size, stride, padding, output_size);
}
Tensor max_unpool3d(const Tensor& input, const Tensor& indices, IntList kernel_size, IntList stride,
                    PoolPadding padding, IntList output_size) {
  return max_unpool(kMaxUnpool3d, input, indices, kernel_size, stride, padding, output_size);
}

}  // namespace steppe

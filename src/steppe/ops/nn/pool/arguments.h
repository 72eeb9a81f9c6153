#pragma once

#include <algorithm>
#include <cstdint>
#include <span>

#include "steppe/backend/calls/pool.h"
#include "steppe/core/error.h"
#include "steppe/dispatch/op.h"
#include "steppe/ops/nn/pool/pool.h"

// What the files of the pooling family share.
namespace steppe::detail {

struct PoolOp : Op {
  constexpr PoolOp(const char* op_name, const char* node, int spatial_dims,
                   ErrorKind kind = ErrorKind::Runtime)
      : Op{op_name, node}, rank(spatial_dims), refusal(kind) {}

  template <class... Parts>
  [[noreturn, gnu::cold]] void refuse(const Parts&... parts) const {
    throw_error(refusal, {name, ": ", Text(parts)...});
  }

  int rank;
  ErrorKind refusal;  // as in PyTorch
};

// One checked call, on a batched input.
struct Pooling {
  const char* node_name;
  PoolParams params;
  Dims input_sizes;
  Dims output_sizes;
  bool input_channels_last;
  bool output_channels_last;

  bool is_dilated_average() const {
    return params.method == PoolMethod::Average && !params.adaptive &&
           std::ranges::max(std::span(params.dilation, params.spatial_dims)) > 1;
  }
};

// ---- Arguments, in arguments.cpp

void check_input(const PoolOp& op, const Tensor& input, bool may_lack_channels);
// Gives one value, of at least `least`, for each spatial dimension.
void read_list(const PoolOp& op, const char* name, IntList list, std::int64_t least,
               std::int64_t* values);
// Whether the strides, seen as those of a 2-d or 3-d pooling, make PyTorch keep channels last.
bool has_channels_last(const Tensor& input, int rank);

Pooling windowed(const PoolOp& op, PoolMethod method, const Tensor& input, IntList kernel_size,
                 IntList stride, PoolPadding padding, IntList dilation, bool ceil_mode);
Pooling adaptive(const PoolOp& op, PoolMethod method, const Tensor& input, IntList output_size);

// ---- In dilated.cpp: what stands for the kernels, which lack this case. Neither records itself.

Tensor dilated_average(const Pooling& pooling, const Tensor& input);
Tensor dilated_average_backward(const Pooling& pooling, const Tensor& grad);

// ---- The ops, in pool.cpp

// These two take batched floating tensors.
std::pair<Tensor, Tensor> pool(const Pooling& pooling, const Tensor& input, bool with_indices);
Tensor pool_backward(const Pooling& pooling, const Tensor& grad, const Tensor& winners);

// Takes any input that `pooling` was made for.
std::pair<Tensor, Tensor> run_pooling(const PoolOp& op, const Pooling& pooling, const Tensor& input,
                                      bool with_indices);

// Checks the input of a global pooling, and gives its spatial dimensions.
Dims global_dims(const char* name, const Tensor& input);
Tensor global_pool(const Op& op, PoolMethod method, const Tensor& input);

}  // namespace steppe::detail

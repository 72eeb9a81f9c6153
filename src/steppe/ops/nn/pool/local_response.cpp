#include "steppe/dispatch/op.h"
#include "steppe/ops/detail/layer_parts.h"
#include "steppe/ops/detail/prelude.h"
#include "steppe/ops/nn/pool/pool.h"
#include "steppe/ops/shape/view.h"

namespace steppe {

Tensor local_response_norm(const Tensor& input, int64_t size, double alpha, double beta, double k) {
  const char* op = "local_response_norm";
  if (has_op_mode()) {
    // PyTorch widens a 3-d input only where it widens the power.
    return call_in_mode({input.dim() > 3 ? op : "pow"}, local_response_norm, input, size, alpha,
                        beta, k);
  }
  if (input.dim() < 3) {
    fail<ErrorKind::Value>(op, ": expected an input of 3 or more dimensions, but got shape ",
                           input.sizes());
  }
  if (input.numel() == 0) return input;
  if (size < 1) fail(op, ": expected a positive size, but got ", size);
  const Tensor x = widened(check_floating(op, input));
  const Tensor squares = reshape(square(x), {x.size(0), 1, x.size(1), -1});
  const Tensor means = avg_pool2d(squares, {size, 1}, {1},
                                  PoolPadding::per_side({size / 2, 0}, {(size - 1) / 2, 0}));
  return to(x / pow(add(k, reshape(means, x.sizes()), alpha), beta), input.dtype());
}

}  // namespace steppe

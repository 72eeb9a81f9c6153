// Lp pooling is the root of a pooled sum of powers. The CPU has a kernel for windows and p > 1.
// Other cases and devices, and gradients that are differentiated again, use elementwise ops.

#include <cmath>
#include <limits>
#include <optional>

#include "steppe/backend/calls/pool.h"
#include "steppe/dispatch/allocate.h"
#include "steppe/dispatch/launch.h"
#include "steppe/graph/graph.h"
#include "steppe/ops/detail/prelude.h"
#include "steppe/ops/elementwise/elementwise.h"
#include "steppe/ops/nn/pool/arguments.h"
#include "steppe/ops/nn/pool/pool.h"
#include "steppe/ops/reduce/reduce.h"
#include "steppe/ops/shape/copy.h"
#include "steppe/ops/shape/view.h"

namespace steppe {
namespace detail {
namespace {

constexpr PoolOp kLpPool1d{"lp_pool1d", "LpPoolBackward0", 1};
constexpr PoolOp kLpPool2d{"lp_pool2d", "LpPoolBackward0", 2};
constexpr PoolOp kLpPool3d{"lp_pool3d", "LpPoolBackward0", 3};
constexpr Op kGlobalLpPool{"global_lp_pool", "LpPoolBackward0"};

// The result is (scale * pooled powers)^(1 / p).
struct LpPooling {
  double p;
  bool absolute;
  std::optional<Pooling> windows;  // none if the one window is the whole input
  double scale = 1;

  bool drops_signs() const { return absolute && std::fmod(p, 2) != 0; }
};

// The call that does it all in one kernel, where there is one.
std::optional<Pooling> fused_pooling(const LpPooling& lp, const Tensor& x) {
  if (!lp.windows || lp.p <= 1 || x.device().type != DeviceType::Cpu ||
      lp.windows->is_dilated_average())
    return {};
  Pooling pooling = *lp.windows;
  pooling.params.method = PoolMethod::Lp;
  pooling.params.power = lp.p;
  pooling.params.scale = lp.scale;
  pooling.params.absolute = lp.absolute;
  return pooling;
}

// `fresh` has the result's shape and belongs to the caller, so it can take the result.
Tensor times(const Tensor& fresh, const TensorOrScalar& factor) {
  return wants_grad(fresh, factor.tensor()) ? mul(fresh, factor) : mul_(fresh, factor);
}

// A few products cost less than a general power. The first power is `x` itself.
Tensor power(const Tensor& x, double p) {
  constexpr double kMostByProducts = 8;
  if (p == 1) return x;
  if (p < 2 || p > kMostByProducts || p != std::floor(p)) return pow(x, p);
  if (p == 2) return square(x);
  if (std::fmod(p, 2) != 0) return times(power(x, p - 1), x);
  const Tensor root = power(x, p / 2);
  return wants_grad(root) ? square(root) : square_(root);
}

// A whole input is summed in units of the size that weighs most, so that no power that counts
// leaves the range.
Tensor global_lp_values(const LpPooling& lp, const Tensor& x) {
  Dims spatial;
  for (int dim = 2; dim < x.dim(); ++dim) spatial.push_back(dim);
  if (lp.p == 2) return norm(x, 2, spatial, true);
  const Tensor sizes = lp.p == 1 && !lp.absolute ? x : abs(x);
  if (lp.p == 1 || x.numel() == 0) return sum(sizes, spatial, true);
  const Tensor extreme = (lp.p > 0 ? amax : amin)(sizes, spatial, true);
  const Tensor unit = where(isinf(extreme) | (extreme == 0), 1, extreme);
  const Tensor ratios = lp.absolute ? div_(sizes, unit) : x / unit;
  return pow_(sum(power(ratios, lp.p), spatial, true), 1 / lp.p) * unit;
}

// Windows overlap and so cannot each have a unit. Where powers may leave the range, they widen.
Tensor for_powers(const Tensor& x, double p) { return p < 0 || p > 1 ? to(x, DType::Float64) : x; }

Tensor lp_values(const LpPooling& lp, const Tensor& x) {
  const NoGrad no_grad;
  if (!lp.windows) return global_lp_values(lp, x);
  if (const auto fused = fused_pooling(lp, x)) return pool(*fused, x, false).first;
  const Tensor terms = power(for_powers(lp.drops_signs() ? abs(x) : x, lp.p), lp.p);
  Tensor sums = pool(*lp.windows, terms, false).first;
  if (lp.scale != 1) mul_(sums, lp.scale);
  return to(lp.p == 1 ? sums : pow_(sums, 1 / lp.p), x.dtype());
}

// grad * y^(1 - p), and zero where y is. Zeros are replaced first, so that the second derivative is
// finite too.
Tensor window_shares(const Tensor& grad, const Tensor& y, double p) {
  const Tensor is_zero = y == 0;
  if (p == 1) return where(is_zero, 0, grad);
  if (p > 1) return grad / power(where(is_zero, std::numeric_limits<double>::infinity(), y), p - 1);
  return where(is_zero, 0, grad * pow(where(is_zero, 1, y), 1 - p));
}

Tensor composed_gradient(const LpPooling& lp, const Tensor& grad, const Tensor& x,
                         const Tensor& y) {
  Tensor shares = window_shares(grad, y, lp.p);
  if (lp.scale != 1) shares = times(shares, lp.scale);
  if (lp.windows) shares = pool_backward(*lp.windows, shares, {});
  const auto times_shares = [&](const Tensor& slope) {
    return lp.windows ? times(shares, slope) : slope * shares;
  };
  if (lp.p == 1) return lp.absolute ? times_shares(sign(x)) : expand(shares, x.sizes());
  // Below 1 the slope at zero is infinite, which a share or a sign of zero must not turn into NaN.
  Tensor base = x;
  if (lp.p < 1) base = where(lp.absolute ? x == 0 : (x == 0) & (shares == 0), 1, x);
  if (lp.drops_signs() || (lp.absolute && lp.p < 1)) {
    return times_shares(times(sign(x), power(abs(base), lp.p - 1)));
  }
  return times_shares(power(base, lp.p - 1));
}

Tensor lp_gradient(const LpPooling& lp, const Tensor& grad, const Tensor& x, const Tensor& y) {
  if (const auto fused = fused_pooling(lp, x); fused && !wants_grad(grad, x, y)) {
    Tensor input_grad = allocate(x.sizes(), fused->input_channels_last, x.dtype(), x.device());
    launch<kernel::PoolBackward>(fused->params, {input_grad},
                                 {.grad = grad, .winners = Tensor(), .input = x, .output = y});
    return input_grad;
  }
  if (lp.windows) return composed_gradient(lp, grad, for_powers(x, lp.p), for_powers(y, lp.p));
  // The direction comes first, since the gradient over a tiny result would overflow.
  if (lp.p == 2) return times(x / where(y == 0, std::numeric_limits<double>::infinity(), y), grad);
  if (lp.p > 0 && lp.p <= 1) return composed_gradient(lp, grad, x, y);
  // Scaling the input leaves the gradient as it is.
  const Tensor unit = where(isinf(y) | (y == 0), 1, detach(y));
  return composed_gradient(lp, grad, x / unit, y / unit);
}

// The input is batched. Narrow floats are widened, because their powers overflow early.
Tensor lp_pool(const Op& op, const LpPooling& lp, const Tensor& input) {
  if (!is_floating(input.dtype())) {
    fail<ErrorKind::NotImplemented>(op.name, ": expected a floating input, but got ",
                                    input.dtype());
  }
  const Tensor x = to(input, compute_type(input.dtype()));
  const Tensor y = lp_values(lp, x);
  if (wants_grad(x)) {
    record(op.node_name, {y}, {x}, {x, y},
           [lp](Backward& b) { b.give(0, lp_gradient(lp, b.grad(), b.saved(0), b.saved(1))); });
  }
  return to(y, input.dtype());
}

void check_order(const char* name, double p) {
  if (p == 0 || std::isnan(p)) {
    fail<ErrorKind::Value>(name, ": expected a power that is neither 0 nor NaN, but got ", p);
  }
}

// The norms of infinite order: the largest magnitude, or for a negative one the smallest.
template <class MaxPool>
Tensor extreme_magnitudes(const Tensor& input, double p, const MaxPool& max_pool) {
  return p > 0 ? max_pool(abs(input)) : -max_pool(-abs(input));
}

LpPooling describe(Pooling pooling, double p, bool absolute) {
  PoolParams& params = pooling.params;
  double taps = 1;
  bool overhangs = false;
  bool is_global = !pooling.is_dilated_average();
  for (int dim = 0; dim < params.spatial_dims; ++dim) {
    const int64_t size = pooling.input_sizes[dim + 2];
    const int64_t count = pooling.output_sizes[dim + 2];
    const int64_t span = (params.kernel[dim] - 1) * params.dilation[dim] + 1;
    const int64_t end = (count - 1) * params.stride[dim] + span - params.pad_before[dim];
    taps *= static_cast<double>(params.kernel[dim]);
    overhangs |= end > size + params.pad_after[dim];
    is_global &= count == 1 && end >= size;
  }
  // PyTorch multiplies a mean by the kernel's size, which is the sum unless a window is cut short.
  params.count_include_pad = true;
  if (overhangs && !absolute) return {p, absolute, pooling, taps};
  if (is_global) return {p, absolute, {}};
  params.divisor_override = 1;
  return {p, absolute, pooling};
}

Tensor windowed_lp_pool(const PoolOp& op, const Tensor& input, double p, IntList kernel_size,
                        IntList stride, bool ceil_mode, PoolPadding padding, bool absolute,
                        IntList dilation) {
  if (has_op_mode()) {
    return call_in_mode(op, windowed_lp_pool, op, input, p, kernel_size, stride, ceil_mode, padding,
                        absolute, dilation);
  }
  check_order(op.name, p);
  const auto windows = [&](PoolMethod method, const Tensor& operand) {
    return windowed(op, method, operand, kernel_size, stride, padding, dilation, ceil_mode);
  };
  if (std::isinf(p)) {
    return extreme_magnitudes(input, p, [&](const Tensor& x) {
      return run_pooling(op, windows(PoolMethod::Max, x), x, false).first;
    });
  }
  Pooling pooling = windows(PoolMethod::Average, input);
  if (op.rank == 3) pooling.output_channels_last = false;  // as in PyTorch
  const LpPooling lp = describe(pooling, p, absolute);
  if (input.dim() == op.rank + 2) return lp_pool(op, lp, input);
  return select(lp_pool(op, lp, unsqueeze(input, 0)), 0, 0);
}

}  // namespace
}  // namespace detail

Tensor lp_pool1d(const Tensor& input, double norm_type, IntList kernel_size, IntList stride,
                 bool ceil_mode, PoolPadding padding, bool absolute, IntList dilation) {
  return windowed_lp_pool(kLpPool1d, input, norm_type, kernel_size, stride, ceil_mode, padding,
                          absolute, dilation);
}
Tensor lp_pool2d(const Tensor& input, double norm_type, IntList kernel_size, IntList stride,
                 bool ceil_mode, PoolPadding padding, bool absolute, IntList dilation) {
  return windowed_lp_pool(kLpPool2d, input, norm_type, kernel_size, stride, ceil_mode, padding,
                          absolute, dilation);
}
Tensor lp_pool3d(const Tensor& input, double norm_type, IntList kernel_size, IntList stride,
                 bool ceil_mode, PoolPadding padding, bool absolute, IntList dilation) {
  return windowed_lp_pool(kLpPool3d, input, norm_type, kernel_size, stride, ceil_mode, padding,
                          absolute, dilation);
}

Tensor global_lp_pool(const Tensor& input, double p) {
  if (has_op_mode()) return call_in_mode(kGlobalLpPool, global_lp_pool, input, p);
  check_order(kGlobalLpPool.name, p);
  if (global_dims(kGlobalLpPool.name, input).empty())
    return squeeze(global_lp_pool(unsqueeze(input, 2), p), {2});
  if (!std::isinf(p)) return lp_pool(kGlobalLpPool, {p, true, {}}, input);
  return extreme_magnitudes(
      input, p, [&](const Tensor& x) { return global_pool(kGlobalLpPool, PoolMethod::Max, x); });
}

}  // namespace steppe

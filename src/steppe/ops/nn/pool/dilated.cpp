// Average pooling with a dilation. A window's sum is taken one dimension at a time, from slices.

#include <algorithm>
#include <utility>
#include <vector>

#include "steppe/dispatch/allocate.h"
#include "steppe/dispatch/grad_mode.h"
#include "steppe/ops/detail/layer_parts.h"
#include "steppe/ops/detail/prelude.h"
#include "steppe/ops/nn/pool/arguments.h"
#include "steppe/ops/shape/factory.h"
#include "steppe/ops/shape/view.h"

namespace steppe::detail {
namespace {

// Calls add(windows, elements) for each tap that some window has inside the input. Each argument
// slices a tensor along the dimension: to those windows, and to the elements under their tap.
template <class Add>
void for_each_dilated_tap(const Pooling& pooling, int dim, const Add& add) {
  const PoolParams& params = pooling.params;
  const int64_t size = pooling.input_sizes[dim + 2], count = pooling.output_sizes[dim + 2];
  const int64_t stride = params.stride[dim];
  for (int64_t tap = 0; tap < params.kernel[dim]; ++tap) {
    const int64_t shift = tap * params.dilation[dim] - params.pad_before[dim];
    if (shift >= size) break;
    const int64_t first = shift < 0 ? (stride - 1 - shift) / stride : 0;
    const int64_t last = std::min(count - 1, (size - 1 - shift) / stride);
    if (first > last) continue;
    add([&](const Tensor& x) { return slice(x, dim + 2, first, last + 1); },
        [&](const Tensor& x) {
          return slice(x, dim + 2, first * stride + shift, last * stride + shift + 1, stride);
        });
  }
}

// What each window's sum is divided by.
Tensor dilated_divisors(const Pooling& pooling, const Tensor& model) {
  const PoolParams& params = pooling.params;
  const TensorOptions options{model.dtype(), model.device()};
  if (params.divisor_override != 0) return full({}, params.divisor_override, options);
  Tensor divisors = ones({}, options);
  for (int dim = 0; dim < params.spatial_dims; ++dim) {
    const int64_t low = params.count_include_pad ? -params.pad_before[dim] : 0;
    const int64_t high =
        pooling.input_sizes[dim + 2] + (params.count_include_pad ? params.pad_after[dim] : 0);
    std::vector<int64_t> counts(pooling.output_sizes[dim + 2]);
    for (int64_t i = 0; i < std::ssize(counts); ++i) {
      const auto taps_below = [&](int64_t edge) {
        const int64_t room = edge - (i * params.stride[dim] - params.pad_before[dim]);
        return std::clamp<int64_t>((room + params.dilation[dim] - 1) / params.dilation[dim], 0,
                                   params.kernel[dim]);
      };
      counts[i] = taps_below(high) - taps_below(low);
    }
    divisors = unsqueeze(divisors, -1) * to(tensor(counts, {std::ssize(counts)}), model.device());
  }
  return divisors;
}

Tensor zeros_along(const Tensor& model, int dim, int64_t size, bool channels_last) {
  Dims sizes(model.sizes());
  sizes[dim + 2] = size;
  return zero_(allocate(sizes, channels_last, model.dtype(), model.device()));
}

}  // namespace

Tensor dilated_average(const Pooling& pooling, const Tensor& input) {
  const NoGrad no_grad;
  Tensor sums = widened(input);
  for (int dim = 0; dim < pooling.params.spatial_dims; ++dim) {
    const Tensor terms = std::exchange(
        sums, zeros_along(sums, dim, pooling.output_sizes[dim + 2], pooling.output_channels_last));
    for_each_dilated_tap(pooling, dim, [&](const auto& windows, const auto& elements) {
      add_(windows(sums), elements(terms));
    });
  }
  return to(div_(sums, dilated_divisors(pooling, sums)), input.dtype());
}

Tensor dilated_average_backward(const Pooling& pooling, const Tensor& grad) {
  const NoGrad no_grad;
  Tensor sums = widened(grad);
  sums = sums / dilated_divisors(pooling, sums);
  for (int dim = pooling.params.spatial_dims; dim-- > 0;) {
    const Tensor terms = std::exchange(
        sums, zeros_along(sums, dim, pooling.input_sizes[dim + 2], pooling.input_channels_last));
    for_each_dilated_tap(pooling, dim, [&](const auto& windows, const auto& elements) {
      add_(elements(sums), windows(terms));
    });
  }
  return to(sums, grad.dtype());
}

}  // namespace steppe::detail

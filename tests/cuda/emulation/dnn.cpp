// The direct kernel in place of cuDNN. It refuses what cuDNN's manual forbids.
#include <algorithm>
#include <array>

#include "rules.h"
#include "steppe/backend/cuda/libraries/libraries.h"

namespace steppe::detail::gpu {

using emulation::require;

bool dnn_convolve(const Convolution& problem, const int64_t (&pad_after)[3]) {
  const ConvParams& params = problem.params;
  require(emulation::has_context(), "the thread has no context");
  require(params.spatial_dims >= 2, "cuDNN takes 2 or 3 spatial dimensions");
  const auto all_have = [&](Dims (*strides_of)(IntList)) {
    return std::ranges::all_of(
        std::array{&problem.input, &problem.weight, &problem.output},
        [&](const View* view) { return IntList(view->strides) == strides_of(view->sizes); });
  };
  require(all_have(contiguous_strides) || all_have(channels_last_strides), "the layouts differ");
  for (int d = 0; d < params.spatial_dims; ++d) {
    const int64_t padded = problem.input.sizes[2 + d] + params.pad_before[d] + pad_after[d];
    const int64_t reach = (problem.weight.sizes[2 + d] - 1) * params.dilation[d] + 1;
    require(pad_after[d] >= 0 && pad_after[d] == params.pad_before[d], "the padding is uneven");
    require(problem.output.sizes[2 + d] == (padded - reach) / params.stride[d] + 1,
            "the output's size does not follow from the padding");
  }
  convolve_directly(problem, {});
  return true;
}

}  // namespace steppe::detail::gpu

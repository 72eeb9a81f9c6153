// Pooling. Forward, a thread reads the window of its outputs, unless that is the whole map, which
// is a reduction. Backward, it collects from the windows that cover its inputs, so it needs no
// atomics.
#include <algorithm>
#include <cmath>

#include "steppe/backend/calls/pool.h"
#include "steppe/backend/cuda/kernels/bundle.h"

namespace steppe::detail::gpu {
namespace {

struct Span {
  int first, end;
};

// The windows along one spatial dimension.
struct Windows {
  // Where window `i` begins, which may be in the padding, and where it ends, within the padding.
  STEPPE_DEVICE Span padded(int i) const {
    if (adaptive) {
      return {static_cast<int>(outputs.quotient(int64_t{i} * inputs.size)),
              static_cast<int>(outputs.quotient((i + 1) * inputs.size + outputs.size - 1))};
    }
    const int first = i * static_cast<int>(stride.size) - pad_before;
    return {first, lesser(first + reach, static_cast<int>(inputs.size) + pad_after)};
  }

  // Its taps that are in the input: from `first`, `dilation` apart.
  STEPPE_DEVICE Span inside(Span window) const {
    if (window.first < 0) {
      const int step = static_cast<int>(dilation.size);
      window.first += static_cast<int>(dilation.small_quotient(step - 1 - window.first)) * step;
    }
    return {window.first, lesser(window.end, static_cast<int>(inputs.size))};
  }

  // The windows that reach over input `i`.
  STEPPE_DEVICE Span covering(int i) const {
    if (adaptive) {
      return {static_cast<int>(inputs.quotient(int64_t{i} * outputs.size)),
              static_cast<int>(inputs.quotient((i + 1) * outputs.size + inputs.size - 1))};
    }
    const int place = i + pad_before;
    const int first = place < reach ? 0 : stride.small_quotient(place - reach) + 1;
    return {first, lesser<int>(stride.small_quotient(place) + 1, static_cast<int>(outputs.size))};
  }

  // Which of a window's taps input `i` is, or -1.
  STEPPE_DEVICE int tap(int window, int i) const {
    const int distance = i + pad_before - window * static_cast<int>(stride.size);
    const int number = static_cast<int>(dilation.small_quotient(distance));
    return number * static_cast<int>(dilation.size) == distance ? number : -1;
  }

  // How many elements window `i` averages over.
  STEPPE_DEVICE int averaged(int i) const {
    const Span window = counts_padding ? padded(i) : inside(padded(i));
    return greater(window.end - window.first, 0);
  }

  Divider inputs, outputs, stride, dilation;
  int taps, reach, pad_before, pad_after;
  bool adaptive, counts_padding;
};

struct Pooling {
  // The number that stands for an input in `winners`, or -1 if it is not one of the window's taps.
  template <class Winner>
  STEPPE_DEVICE int64_t winner_code(const int (&window)[3], const int (&at)[3]) const {
    if constexpr (sizeof(Winner) == 1) {
      int code = 0;
      STEPPE_FOR(d, 3) {
        const int tap = axes[d].tap(window[d], at[d]);
        code = tap < 0 || code < 0 ? -1 : code * axes[d].taps + tap;
      }
      return code;
    } else {
      return (int64_t{at[0]} * input.sizes[1] + at[1]) * input.sizes[2] + at[2];
    }
  }

  template <class T>
  STEPPE_DEVICE T divisor(const int (&window)[3]) const {
    if (fixed_divisor != 0) return static_cast<T>(fixed_divisor);
    return T(axes[0].averaged(window[0])) * T(axes[1].averaged(window[1])) *
           T(axes[2].averaged(window[2]));
  }

  Image input, output, winners;
  BundleGrid grid;
  int64_t input_step, output_step, winner_step;
  int64_t fixed_divisor;  // 0 if windows differ
  Windows axes[3];
};

// Calls `visit(at)` for the points of a box, in row-major order.
template <class Visit>
STEPPE_DEVICE void for_each_point(const Span (&box)[3], const int (&steps)[3], const Visit& visit) {
  int at[3];
#pragma unroll 1
  for (at[0] = box[0].first; at[0] < box[0].end; at[0] += steps[0]) {
#pragma unroll 1
    for (at[1] = box[1].first; at[1] < box[1].end; at[1] += steps[1]) {
#pragma unroll 1
      for (at[2] = box[2].first; at[2] < box[2].end; at[2] += steps[2]) visit(at);
    }
  }
}

// How many values a thread's registers hold. Winner is the type of `winners`, or void for averages.
template <class S, class Winner>
constexpr int kBundleValues = sizeof(S) == 8 || std::is_same_v<Winner, int64_t> ? 4 : 16;

template <class Winner>
using WinnerCode = std::conditional_t<sizeof(Winner) == 1, int, int64_t>;

template <class S, class Winner, int kWidth>
__global__ void __launch_bounds__(kThreads, 3)
    forward_kernel(const __grid_constant__ Pooling pool) {
  using T = ComputeType<S>;
  constexpr int kValues = kBundleValues<S, Winner>;
  if (first_item() >= pool.grid.count) return;
  const Bundle bundle = pool.grid.locate(first_item());
  const Planes<S, kWidth> inputs(pool.input, pool.input_step, bundle);
  Span box[3];
  int steps[3];
  STEPPE_FOR(d, 3) {
    box[d] = pool.axes[d].inside(pool.axes[d].padded(bundle.at[d]));
    steps[d] = static_cast<int>(pool.axes[d].dilation.size);
  }

  T results[kValues] = {}, values[kValues];
  if constexpr (std::is_void_v<Winner>) {
    for_each_point(box, steps, [&](const int(&at)[3]) {
      inputs.load(values, at);
      STEPPE_FOR(i, kValues) results[i] += values[i];
    });
    const T divisor = pool.divisor<T>(bundle.at);
    STEPPE_FOR(i, kValues) results[i] = divisor == 0 ? T{} : results[i] / divisor;
  } else {
    using Code = WinnerCode<Winner>;
    Code codes[kValues];
    const int corner[3] = {box[0].first, box[1].first, box[2].first};
    STEPPE_FOR(i, kValues) {
      results[i] = T(-INFINITY);
      codes[i] = static_cast<Code>(pool.winner_code<Winner>(bundle.at, corner));
    }
    for_each_point(box, steps, [&](const int(&at)[3]) {
      inputs.load(values, at);
      const auto code = static_cast<Code>(pool.winner_code<Winner>(bundle.at, at));
      STEPPE_FOR(i, kValues) {
        const bool wins = values[i] > results[i] || values[i] != values[i];
        results[i] = wins ? values[i] : results[i];
        codes[i] = wins ? code : codes[i];
      }
    });
    if (pool.winners.data) {
      Planes<Winner, kWidth>(pool.winners, pool.winner_step, bundle).store(codes, bundle.at);
    }
  }
  Planes<S, kWidth>(pool.output, pool.output_step, bundle).store(results, bundle.at);
}

// `input` and `output` are the gradients.
template <class S, class Winner, int kWidth>
__global__ void __launch_bounds__(kThreads, 3)
    backward_kernel(const __grid_constant__ Pooling pool) {
  using T = ComputeType<S>;
  constexpr int kValues = kBundleValues<S, Winner>;
  if (first_item() >= pool.grid.count) return;
  const Bundle bundle = pool.grid.locate(first_item());
  const Planes<S, kWidth> outputs(pool.output, pool.output_step, bundle);
  Span box[3];
  STEPPE_FOR(d, 3) box[d] = pool.axes[d].covering(bundle.at[d]);

  T sums[kValues] = {}, grads[kValues];
  if constexpr (std::is_void_v<Winner>) {
    for_each_point(box, {1, 1, 1}, [&](const int(&window)[3]) {
      outputs.load(grads, window);
      const T share = 1 / pool.divisor<T>(window);
      STEPPE_FOR(i, kValues) sums[i] = std::fma(grads[i], share, sums[i]);
    });
  } else {
    using Code = WinnerCode<Winner>;
    const Planes<Winner, kWidth> winners(pool.winners, pool.winner_step, bundle);
    for_each_point(box, {1, 1, 1}, [&](const int(&window)[3]) {
      Code codes[kValues];
      outputs.load(grads, window);
      winners.load(codes, window);
      const auto code = static_cast<Code>(pool.winner_code<Winner>(window, bundle.at));
      STEPPE_FOR(i, kValues) if (codes[i] == code) sums[i] += grads[i];
    });
  }
  Planes<S, kWidth>(pool.input, pool.input_step, bundle).store(sums, bundle.at);
}

Windows describe_windows(const PoolParams& params, int inputs, int outputs, int d) {
  const auto entry = [&](const int64_t* values, int otherwise) {
    return params.adaptive ? otherwise : spatial_entry(values, params.spatial_dims, d, otherwise);
  };
  const int taps = entry(params.kernel, 1), dilation = entry(params.dilation, 1);
  return {Divider(inputs),
          Divider(outputs),
          Divider(entry(params.stride, 1)),
          Divider(dilation),
          taps,
          spatial_number(int64_t{taps - 1} * dilation + 1),
          entry(params.pad_before, 0),
          entry(params.pad_after, 0),
          params.adaptive && d >= 3 - params.spatial_dims,
          params.count_include_pad};
}

// The size of every window, if they are all the same, or else 0.
int64_t common_divisor(const PoolParams& params, const Windows (&axes)[3]) {
  if (params.adaptive) return 0;
  if (params.divisor_override != 0) return params.divisor_override;
  int64_t size = 1;
  for (const Windows& axis : axes) {
    const int64_t end = (axis.outputs.size - 1) * axis.stride.size + axis.reach - axis.pad_before;
    const bool is_cut = axis.counts_padding ? end > axis.inputs.size + axis.pad_after
                                            : end > axis.inputs.size || axis.pad_before > 0;
    size *= is_cut ? 0 : axis.taps;
  }
  return size;
}

template <class S, class Winner>
void launch_windows(Kernel direction, const PoolParams& params, const View& input,
                    const View& output, const View& winners) {
  const bool is_forward = direction == Kernel::pool_forward;
  constexpr int kValues = kBundleValues<S, Winner>;
  auto* kernel = is_forward ? forward_kernel<S, Winner, 1> : backward_kernel<S, Winner, 1>;
  int width = 1;
  if constexpr (kValues > kPackWidth) {
    if (packs_channels(input) && packs_channels(output) && packs_channels(winners)) {
      width = kPackWidth;
      kernel = is_forward ? forward_kernel<S, Winner, kPackWidth>
                          : backward_kernel<S, Winner, kPackWidth>;
    }
  }
  const BundleGrid grid(is_forward ? output : input, kValues / width, width);
  Pooling pool{
      input, output, winners, grid, grid.step(input), grid.step(output), grid.step(winners)};
  for (int d = 0; d < 3; ++d) {
    pool.axes[d] = describe_windows(params, pool.input.sizes[d], pool.output.sizes[d], d);
  }
  pool.fixed_divisor = common_divisor(params, pool.axes);
  launch(kernel, grid.blocks(), pool);
}

template <class K>
bool is_average(const CallOf<K>& call) {
  const PoolMethod method = call.params.method;
  if (method != PoolMethod::Max && method != PoolMethod::Average) refuse(call.kernel, "method");
  return method == PoolMethod::Average;
}

template <class K>
void pool_windows(const CallOf<K>& call, const View& input, const View& output,
                  const View& winners) {
  with_floating_type(input.dtype, [&]<class S>(S) {
    const auto run = is_average(call)                ? launch_windows<S, void>
                     : winners.dtype == DType::Int64 ? launch_windows<S, int64_t>
                                                     : launch_windows<S, std::uint8_t>;
    run(call.kernel, call.params, input, output, winners);
  });
}

bool covers_whole_map(const PoolParams& params, const View& input, const View& output) {
  for (int d = 0; d < params.spatial_dims; ++d) {
    if (output.sizes[2 + d] != 1) return false;
    if (params.adaptive) continue;
    if (params.kernel[d] != input.sizes[2 + d] || params.pad_before[d] != 0) return false;
    if (params.dilation[d] != 1) return false;
  }
  return true;
}

double whole_map_divisor(const PoolParams& params, const View& input, const View& output) {
  const bool is_overridden = !params.adaptive && params.divisor_override != 0;
  return static_cast<double>(is_overridden ? params.divisor_override
                                           : input.numel() / output.numel());
}

constexpr std::uint64_t kSpatialDims = ~std::uint64_t{0b11};

}  // namespace

void entry::pool_forward(const CallOf<kernel::PoolForward>& call) {
  const auto& params = call.params;
  const View input = call.in.input, output = call.out.output, winners = call.out.winners;
  if (output.numel() == 0) return;
  if (!covers_whole_map(params, input, output)) return pool_windows(call, input, output, winners);
  if (!is_average(call)) return reduce_as_max_pool(output, winners, input, kSpatialDims);
  reduce_sum(output, input, kSpatialDims, whole_map_divisor(params, input, output));
}

void entry::pool_backward(const CallOf<kernel::PoolBackward>& call) {
  const View input_grad = call.out.input_grad, grad = call.in.grad;
  if (input_grad.numel() == 0 || grad.numel() == 0) return fill_with_zeros(input_grad);
  pool_windows(call, input_grad, grad, View(call.in.winners));
}

}  // namespace steppe::detail::gpu

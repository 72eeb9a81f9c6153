#include "steppe/backend/cpu/kernels/fft/plans.h"
#include "steppe/backend/cpu/kernels/fft/problem.h"
#include "steppe/backend/cpu/kernels/fft/tables.h"

namespace steppe::detail::cpu::STEPPE_SIMD {
namespace fourier {
namespace {

LineLayout layout_of(const Operand& operand, int dim, int64_t length, bool is_real) {
  const int64_t stride = operand.strides[dim];
  if (is_real) return {length, 2 * stride, stride};
  return {2 * length, stride, operand.strides[operand.ndim - 1]};
}

// It looks only at shapes, so that the rounding does not depend on the number of threads.
template <class T>
bool prefers_lanes(const Problem<T>& problem) {
  constexpr int64_t kWidth = kLanes<T>;
  const int64_t length = problem.complex_length(), lines = problem.lines.count;
  if (length <= 2 * kWidth) return true;
  const double filled = static_cast<double>(lines) / static_cast<double>(round_up(lines, kWidth));
  // A line that is not contiguous would be read an element at a time.
  if (!problem.in.is_contiguous() || !problem.out.is_contiguous()) {
    return length <= 1 << 15 ? filled >= 0.25 : length <= 1 << 17 && lines >= 4 * kWidth;
  }
  // The two buffers outgrow the first level of the cache, and then the second.
  const int64_t points = smooth_length(length, 1);
  if (points > 2048) return false;
  const double speed = points <= 256 ? 1.2 : 0.9;
  return filled * speed >= plan_for<LinePlan<T>>(length)->occupancy();
}

template <class T>
void transform(const FftParams& params, const Operand& result, const Operand& source) {
  const int dim = params.dim;
  const int64_t taken = std::min(source.sizes[dim], source_length(params));
  Problem<T> problem{params,
                     source.as<const T>(),
                     result.as<T>(),
                     layout_of(source, dim, taken, reads_reals(params.kind)),
                     layout_of(result, dim, result_length(params), writes_reals(params.kind)),
                     {}};
  for (int d = result.ndim - (writes_reals(params.kind) ? 1 : 2); d >= 0; --d) {
    if (d != dim) problem.lines.add(result.sizes[d], result.strides[d], source.strides[d]);
  }
  prefers_lanes(problem) ? transform_in_lanes(problem) : transform_each_line(problem);
}

}  // namespace
}  // namespace fourier

void fft(const CallOf<kernel::Fft>& call) {
  if (call.out.result.numel == 0) return;
  const bool is_wide = call.in.source.dtype == DType::Float64;
  (is_wide ? fourier::transform<double> : fourier::transform<float>)(call.params, call.out.result,
                                                                     call.in.source);
}

}  // namespace steppe::detail::cpu::STEPPE_SIMD

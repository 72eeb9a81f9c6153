#include <cfloat>
#include <cmath>
#include "steppe/backend/calls/softmax.h"

#include "steppe/backend/cuda/kernels/sweep.h"

namespace steppe::detail::gpu {
namespace {

template <class T>
struct Forward : SweepDefaults<T> {
  // `total` is the sum of exp(x - peak). Once finished, it is the reciprocal or the log of that.
  struct Sum {
    T peak, total;
  };
  using Context = Sum;
  static constexpr bool kEmits = true;

  STEPPE_DEVICE Context begin(const Offsets<kSlots>&) const { return {}; }
  // A finite start, so that a masked entry gives exp(-inf), and not exp(-inf + inf).
  STEPPE_DEVICE Sum empty() const { return {sizeof(T) == 4 ? T(-FLT_MAX) : T(-DBL_MAX), 0}; }
  STEPPE_DEVICE Sum merge(Sum a, Sum b) const {
    const bool rises = b.peak > a.peak;
    const Sum high = rises ? b : a, low = rises ? a : b;
    return {high.peak, high.total + low.total * std::exp(low.peak - high.peak)};
  }
  STEPPE_DEVICE T gather(Sum& row, const Context&, T x, T, int64_t) const {
    const T decay = std::exp(-std::fabs(x - row.peak));
    row =
        x > row.peak ? Sum{x, std::fma(row.total, decay, T{1})} : Sum{row.peak, row.total + decay};
    return x;
  }
  STEPPE_DEVICE void finish(Sum sum, Context& row, const Offsets<kSlots>&, bool) const {
    // An infinite entry, or a row that is all masked, makes the whole row NaN.
    const T total = sum.total > 0 ? sum.total + (sum.peak - sum.peak) : T(NAN);
    row = {sum.peak, is_log ? std::log(total) : 1 / total};
  }
  STEPPE_DEVICE T emit(const Context& row, T x, T) const {
    return is_log ? x - row.peak - row.total : std::exp(x - row.peak) * row.total;
  }

  bool is_log;
};

template <class T>
struct Backward : SweepDefaults<T> {
  using Context = T;
  static constexpr int kInputs = 2;
  static constexpr bool kEmits = true;

  STEPPE_DEVICE T begin(const Offsets<kSlots>&) const { return 0; }
  STEPPE_DEVICE T gather(T& total, T, T y, T grad, int64_t) const {
    return total += is_log || grad == 0 ? grad : grad * y;
  }
  STEPPE_DEVICE void finish(T total, T& row, const Offsets<kSlots>&, bool) const { row = total; }
  STEPPE_DEVICE T emit(T total, T y, T grad) const {
    // A row that is all masked has NaN for its output. If nothing used that, its gradient is zero.
    if (total == 0 && grad == 0) return 0;
    return is_log ? grad - std::exp(y) * total : y * (grad - total);
  }

  bool is_log;
};

}  // namespace

void entry::softmax_forward(const CallOf<kernel::SoftmaxForward>& call) {
  const auto& params = call.params;
  const View output = call.out.output;
  if (output.numel() == 0) return;
  const Staged input = readable_beside(output, call.in.input);
  with_real_compute_type(output.dtype, [&]<class T>(T) {
    sweep(Forward<T>{{}, params.log}, {input, {}, output, {}, std::uint64_t{1} << params.dim});
  });
}

void entry::softmax_backward(const CallOf<kernel::SoftmaxBackward>& call) {
  const auto& params = call.params;
  const View input_grad = call.out.input_grad;
  if (input_grad.numel() == 0) return;
  const Staged grad = readable_beside(input_grad, call.in.grad);
  const Staged output = readable_beside(input_grad, call.in.output);
  with_real_compute_type(output.dtype, [&]<class T>(T) {
    sweep(Backward<T>{{}, params.log},
          {output, grad, input_grad, {}, std::uint64_t{1} << params.dim});
  });
}

}  // namespace steppe::detail::gpu

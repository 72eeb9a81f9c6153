#include "steppe/backend/calls/softmax.h"

#include <cfloat>
#include <cmath>

#include "steppe/backend/cuda/kernels/sweep.h"

namespace steppe::detail::gpu {
namespace {

template <class T>
struct Forward : SweepDefaults<T> {
  // `rest` is the sum of exp(x - peak) without the peak's own 1, which would round each small term.
  struct Sum {
    T peak, rest;
  };
  // `total` is the reciprocal or the log of the whole sum.
  struct Context {
    T peak, total;
  };
  static constexpr bool kEmits = true;

  STEPPE_DEVICE Context begin(const Offsets<kSlots>&) const { return {}; }
  // A finite start, so that a masked entry gives exp(-inf), and not exp(-inf + inf). It is no
  // entry, so its own 1 is taken back.
  STEPPE_DEVICE Sum empty() const { return {sizeof(T) == 4 ? T(-FLT_MAX) : T(-DBL_MAX), -1}; }
  STEPPE_DEVICE Sum merge(Sum a, Sum b) const {
    const bool rises = b.peak > a.peak;
    const Sum high = rises ? b : a, low = rises ? a : b;
    return {high.peak, std::fma(1 + low.rest, std::exp(low.peak - high.peak), high.rest)};
  }
  STEPPE_DEVICE T gather(Sum& row, const Context&, T x, T, int64_t) const {
    const T decay = std::exp(-std::fabs(x - row.peak));
    row = x > row.peak ? Sum{x, std::fma(row.rest, decay, decay)} : Sum{row.peak, row.rest + decay};
    return x;
  }
  STEPPE_DEVICE void finish(Sum sum, Context& row, const Offsets<kSlots>&, bool) const {
    // An infinite entry, or a row that is all masked, makes the whole row NaN.
    const T total = sum.rest > -1 ? 1 + sum.rest + (sum.peak - sum.peak) : T(NAN);
    row = {sum.peak, is_log ? std::log(total) : 1 / total};
  }
  STEPPE_DEVICE T emit(const Context& row, T x, T) const {
    return is_log ? x - row.peak - row.total : std::exp(x - row.peak) * row.total;
  }

  bool is_log;
};

template <class T>
struct Backward : SweepDefaults<T> {
  // `mass` is the sum of exp(y), for the logarithm. It differs from 1 by the rounding that all of y
  // shares, so dividing by it takes that error out.
  struct Sum {
    T total, mass;
  };
  using Context = T;
  static constexpr int kInputs = 2;
  static constexpr bool kEmits = true;

  STEPPE_DEVICE T begin(const Offsets<kSlots>&) const { return 0; }
  STEPPE_DEVICE Sum empty() const { return {}; }
  STEPPE_DEVICE Sum merge(Sum a, Sum b) const { return {a.total + b.total, a.mass + b.mass}; }
  STEPPE_DEVICE T gather(Sum& row, T, T y, T grad, int64_t) const {
    if (is_log) row.mass += std::exp(y);
    return row.total += is_log || grad == 0 ? grad : grad * y;
  }
  STEPPE_DEVICE void finish(Sum sum, T& row, const Offsets<kSlots>&, bool) const {
    row = sum.mass > 0 ? sum.total / sum.mass : sum.total;
  }
  STEPPE_DEVICE T emit(T total, T y, T grad) const {
    // A row that is all masked has NaN for its output. If nothing used that, its gradient is zero.
    if (total == 0 && grad == 0) return 0;
    return is_log ? std::fma(std::exp(y), -total, grad) : y * (grad - total);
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

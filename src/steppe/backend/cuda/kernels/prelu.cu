#include "steppe/backend/calls/prelu.h"
#include "steppe/backend/cuda/kernels/sweep.h"

namespace steppe::detail::gpu {
namespace {

template <class T>
struct Forward : SweepDefaults<T> {
  using Context = T;
  static constexpr bool kGathers = false, kEmits = true;

  STEPPE_DEVICE T begin(const Offsets<kSlots>& kept) const { return slopes.get<T>(kept.of[3]); }
  STEPPE_DEVICE T emit(T slope, T x, T) const { return x > 0 ? x : slope * x; }

  PerChannel slopes;
};

// One pass writes the input's gradient and sums the slope's.
template <class T>
struct Backward : SweepDefaults<T> {
  using Context = T;
  static constexpr int kInputs = 2;
  static constexpr bool kWritesWhileGathering = true;

  STEPPE_DEVICE T begin(const Offsets<kSlots>& kept) const { return slopes.get<T>(kept.of[3]); }
  STEPPE_DEVICE T gather(T& total, T slope, T x, T grad, int64_t) const {
    total += x > 0 ? T{} : x * grad;
    return x > 0 ? grad : slope * grad;
  }
  STEPPE_DEVICE void finish(T total, T, const Offsets<kSlots>& kept, bool writes) const {
    if (writes) slope_grads.set(kept.of[3], total);
  }

  PerChannel slopes, slope_grads;
};

}  // namespace

void entry::prelu_forward(const CallOf<kernel::PreluForward>& call) {
  const View output = call.out.output, slope = call.in.slope;
  const Staged input = readable_beside(output, call.in.input);
  with_real_compute_type(input.dtype, [&]<class T>(T) {
    sweep(Forward<T>{{}, slope}, channel_sweep(input, {}, output, slope.numel() != 1));
  });
}

void entry::prelu_backward(const CallOf<kernel::PreluBackward>& call) {
  const View input = call.in.input, slope = call.in.slope;
  const Staged grad = readable_beside(input, call.in.grad);
  with_real_compute_type(input.dtype, [&]<class T>(T) {
    sweep(Backward<T>{{}, slope, View(call.out.slope_grad)},
          channel_sweep(input, grad, call.out.input_grad, slope.numel() != 1));
  });
}

}  // namespace steppe::detail::gpu

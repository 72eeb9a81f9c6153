#include "steppe/backend/calls/batch_norm.h"
#include "steppe/backend/cuda/kernels/sweep.h"

namespace steppe::detail::gpu {
namespace {

template <class T>
struct TwoSums {
  T first, second;
};

template <class T>
struct Forward : SweepDefaults<T> {
  // Of the differences from one of the channel's own values, and of their squares. That value is at
  // most sqrt(n) deviations from the mean, so float64 has digits to spare for the cancellation.
  using Sum = TwoSums<double>;
  struct Context {
    T centre, scale, shift;
  };
  static constexpr bool kEmits = true;

  STEPPE_DEVICE Context begin(const Offsets<kSlots>& kept) const {
    const T sample = params.training && count > 0 ? input.get<T, Stored::Own>(kept.of[0]) : T{};
    return {sample - sample == 0 ? sample : T{}, 0, 0};
  }
  STEPPE_DEVICE Sum empty() const { return {0, 0}; }
  STEPPE_DEVICE Sum merge(Sum a, Sum b) const { return {a.first + b.first, a.second + b.second}; }
  STEPPE_DEVICE T gather(Sum& sums, const Context& channel, T x, T, int64_t) const {
    const double difference = x - channel.centre;
    sums = {sums.first + difference, fma(difference, difference, sums.second)};
    return x;
  }

  STEPPE_DEVICE void finish(Sum sums, Context& channel, const Offsets<kSlots>& kept,
                            bool writes) const {
    const int64_t c = kept.of[3];
    T centre, variance;
    if (params.training) {
      const double excess = sums.first * per_element;
      centre = static_cast<T>(channel.centre + excess);
      variance = static_cast<T>(sums.second * per_element - excess * excess);
      if (variance < 0) variance = 0;
      if (writes && count > 0) {
        track(running_mean, c, centre);
        track(running_var, c, variance * unbiasing);
      }
    } else {
      centre = running_mean.get<T>(c);
      variance = running_var.get<T>(c);
    }
    const T spread = variance + static_cast<T>(params.eps);
    const T inverse = params.training && spread == 0 ? T{} : 1 / std::sqrt(spread);
    if (writes) {
      mean.set(c, centre);
      inverse_std.set(c, inverse);
    }
    channel = {centre, inverse * weight.get<T>(c, 1), bias.get<T>(c)};
  }

  STEPPE_DEVICE void track(const PerChannel& running, int64_t c, T value) const {
    const auto momentum = static_cast<T>(params.momentum);
    running.set(c, momentum * value + (1 - momentum) * running.get<T>(c));
  }

  STEPPE_DEVICE T emit(const Context& channel, T x, T) const {
    return std::fma(x - channel.centre, channel.scale, channel.shift);
  }

  BatchNormParams params;
  Elements input;
  PerChannel mean, inverse_std, running_mean, running_var, weight, bias;
  int64_t count;
  double per_element;
  T unbiasing;
};

template <class T>
struct Backward : SweepDefaults<T> {
  using Sum = TwoSums<T>;  // of the gradient, and of its product with the centred input
  struct Context {
    T centre, scale, mean_grad, projection;
  };
  static constexpr int kInputs = 2;
  static constexpr bool kEmits = true;

  STEPPE_DEVICE Context begin(const Offsets<kSlots>& kept) const {
    return {mean.get<T>(kept.of[3]), 0, 0, 0};
  }
  STEPPE_DEVICE Sum empty() const { return {0, 0}; }
  STEPPE_DEVICE Sum merge(Sum a, Sum b) const { return {a.first + b.first, a.second + b.second}; }
  STEPPE_DEVICE T gather(Sum& sums, const Context& channel, T x, T grad, int64_t) const {
    sums = {sums.first + grad, std::fma(grad, x - channel.centre, sums.second)};
    return x;
  }

  STEPPE_DEVICE void finish(Sum sums, Context& channel, const Offsets<kSlots>& kept,
                            bool writes) const {
    const int64_t c = kept.of[3];
    const T inverse = inverse_std.get<T>(c);
    if (writes) {
      weight_grad.set(c, sums.second * inverse);
      bias_grad.set(c, sums.first);
    }
    channel.scale = inverse * weight.get<T>(c, 1);
    channel.mean_grad = sums.first * per_element;
    channel.projection = sums.second * per_element * inverse * inverse;
  }

  STEPPE_DEVICE T emit(const Context& channel, T x, T grad) const {
    if (training) grad -= std::fma(x - channel.centre, channel.projection, channel.mean_grad);
    return grad * channel.scale;
  }

  bool training;
  PerChannel weight_grad, bias_grad, weight, mean, inverse_std;
  T per_element;
};

int64_t per_channel_count(const View& input) {
  return input.sizes[1] == 0 ? 0 : input.numel() / input.sizes[1];
}

double reciprocal_or_zero(int64_t count) { return count == 0 ? 0 : 1 / static_cast<double>(count); }

}  // namespace

void entry::batch_norm_forward(const CallOf<kernel::BatchNormForward>& call) {
  const auto& params = call.params;
  const View output = call.out.output;
  const Staged input = readable_beside(output, call.in.input);

  const int64_t count = per_channel_count(input);
  with_real_compute_type(input.dtype, [&]<class T>(T) {
    sweep(Forward<T>{{},
                     params,
                     input,
                     View(call.out.mean),
                     View(call.out.inverse_std),
                     View(params.training ? call.out.running_mean : call.in.running_mean),
                     View(params.training ? call.out.running_var : call.in.running_var),
                     View(call.in.weight),
                     View(call.in.bias),
                     count,
                     reciprocal_or_zero(count),
                     static_cast<T>(static_cast<double>(count) / static_cast<double>(count - 1))},
          channel_sweep(input, {}, output, true), params.training);
  });
}

void entry::batch_norm_backward(const CallOf<kernel::BatchNormBackward>& call) {
  const bool training = call.params.training;
  const View input_grad = call.out.input_grad;
  const View weight_grad = call.out.weight_grad, bias_grad = call.out.bias_grad;
  const Staged input = readable_beside(input_grad.data ? input_grad : call.in.input, call.in.input);
  const Staged grad = readable_beside(input, call.in.grad);
  with_real_compute_type(input.dtype, [&]<class T>(T) {
    sweep(Backward<T>{{},
                      training,
                      weight_grad,
                      bias_grad,
                      View(call.in.weight),
                      View(call.in.mean),
                      View(call.in.inverse_std),
                      static_cast<T>(reciprocal_or_zero(per_channel_count(input)))},
          channel_sweep(input, grad, input_grad, true),
          training || weight_grad.data || bias_grad.data);
  });
}

}  // namespace steppe::detail::gpu

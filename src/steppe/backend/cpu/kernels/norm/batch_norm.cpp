#include "steppe/backend/calls/batch_norm.h"

#include <cmath>

#include "steppe/backend/cpu/kernels/loops/channelwise.h"
#include "steppe/backend/cpu/kernels/norm/channel_scaling.h"
#include "steppe/backend/cpu/kernels/norm/deviation_floor.h"

namespace steppe::detail::cpu::STEPPE_SIMD {
namespace {

// One value for each channel. Arithmetic on them runs in double.
class PerChannel {
 public:
  explicit PerChannel(int64_t channels) : channels_(channels), values_(channels) {}
  PerChannel(int64_t channels, const Operand& source, double if_absent = 0) : PerChannel(channels) {
    if (source.present()) {
      convert(data(), DType::Float64, 1, source.data, source.dtype, source.strides[0], channels);
    } else {
      std::fill_n(data(), channels, if_absent);
    }
  }

  double* data() const { return values_.data(); }
  double& operator[](int64_t channel) const { return values_[channel]; }

  void store(const Operand& target) const {
    if (!target.present()) return;
    convert(target.data, target.dtype, target.strides[0], data(), DType::Float64, 1, channels_);
  }

 private:
  int64_t channels_;
  Scratch<double> values_;
};

// The mean of a few elements spread over each channel.
void estimate_mean(const Operand& input, const PerChannel& mean) {
  const int64_t channels = input.sizes[1], count = input.numel / channels;
  const int64_t samples = std::min<int64_t>(count, 8);
  const PerChannel sample(channels);
  std::fill_n(mean.data(), channels, 0.0);
  for (int64_t s = 0; s < samples; ++s) {
    int64_t offset = 0;
    for (int d = 0; d < input.ndim; ++d) {
      if (d != 1) offset += (2 * s + 1) * input.sizes[d] / (2 * samples) * input.strides[d];
    }
    convert(sample.data(), DType::Float64, 1,
            input.as<std::byte>() + offset * element_size(input.dtype), input.dtype,
            input.strides[1], channels);
    for (int64_t c = 0; c < channels; ++c) mean[c] += sample[c];
  }
  for (int64_t c = 0; c < channels; ++c) {
    mean[c] = std::isfinite(mean[c]) ? mean[c] / static_cast<double>(samples) : 0;
  }
}

// Improves `mean` and finds the biased variance, from the deviations from `mean`. Returns whether
// that was close enough for the variance to have lost few digits.
template <class T>
bool measure_around(const Operand& input, const PerChannel& mean, const PerChannel& variance,
                    T least) {
  constexpr double kLargestCancellation = 16;
  const int64_t channels = input.sizes[1];
  const auto count = static_cast<double>(input.numel / channels);
  const Scratch<T> pivot(channels);
  for (int64_t c = 0; c < channels; ++c) pivot[c] = static_cast<T>(mean[c]);
  channelwise<T>(channels, kNoOutputs, std::array{&input}, std::array{pivot.data()},
                 std::array{mean.data(), variance.data()}, [least](auto& v) {
                   v.term[0] = v.in[0] - v.coefficient[0];
                   v.term[1] = v.mul(v.term[0] + least, v.term[0] + least);
                 });
  bool accurate = true;
  for (int64_t c = 0; c < channels; ++c) {
    const double rest = mean[c] / count, shift = rest + least;
    mean[c] = pivot[c] + rest;
    variance[c] = std::max(variance[c] / count - shift * shift, 0.0);
    accurate &= !(rest * rest > kLargestCancellation * (variance[c] + least * least));
  }
  return accurate;
}

// Finds the mean and the biased variance.
template <class T>
void measure_channels(const Operand& input, const PerChannel& mean, const PerChannel& variance,
                      T least) {
  estimate_mean(input, mean);
  if (!measure_around(input, mean, variance, least)) measure_around(input, mean, variance, least);
}

void track(const Operand& running, const PerChannel& batch, double momentum, double correction) {
  if (!running.present()) return;
  const PerChannel values(running.numel, running);
  for (int64_t c = 0; c < running.numel; ++c) {
    values[c] = (1 - momentum) * values[c] + momentum * correction * batch[c];
  }
  values.store(running);
}

template <class T>
void normalize_channels(const CallOf<kernel::BatchNormForward>& call) {
  const auto& params = call.params;
  const Operand &output = call.out.output, &input = call.in.input;
  const int64_t channels = input.sizes[1];
  const PerChannel mean(channels, call.in.running_mean, 0),
      variance(channels, call.in.running_var, 1);
  if (params.training && input.numel > 0) {
    // A running variance is a result of its own, without eps.
    const T least = call.out.running_var.present() ? 0 : deviation_floor<T>(params.eps);
    measure_channels(input, mean, variance, least);
    const auto is_lost = [&](double value) {
      return needs_double(static_cast<T>(std::sqrt(value + params.eps)));
    };
    if (std::any_of(variance.data(), variance.data() + channels, is_lost)) {
      measure_channels(input, mean, variance, 0.0);
    }
    const auto count = static_cast<double>(input.numel / channels);
    track(call.out.running_mean, mean, params.momentum, 1);
    track(call.out.running_var, variance, params.momentum, count / (count - 1));
  }

  const PerChannel weight(channels, call.in.weight, 1), bias(channels, call.in.bias, 0);
  const PerChannel inverse_std(channels);
  const Scratch<T> centre(channels), scale(channels), shift(channels);
  for (int64_t c = 0; c < channels; ++c) {
    inverse_std[c] = 1 / std::sqrt(variance[c] + params.eps);
    set_scaling(centre[c], scale[c], shift[c], mean[c], weight[c] * inverse_std[c], bias[c]);
  }
  mean.store(call.out.mean);
  inverse_std.store(call.out.inverse_std);
  if (input.numel == 0) return;
  channelwise<T>(channels, std::array{&output}, std::array{&input},
                 std::array{centre.data(), scale.data(), shift.data()}, kNoSums, [](auto& v) {
                   const Vec<T> deviation = v.in[0] - v.coefficient[0];
                   v.out[0] = v.fma(deviation, v.coefficient[1], v.coefficient[2]);
                 });
}

template <class T>
void differentiate_channels(const CallOf<kernel::BatchNormBackward>& call) {
  const bool training = call.params.training;
  const Operand &grad_input = call.out.input_grad, &grad_weight = call.out.weight_grad,
                &grad_bias = call.out.bias_grad, &grad = call.in.grad, &input = call.in.input;
  const int64_t channels = input.sizes[1];
  const ChannelValues<T> mean(call.in.mean), inverse_std(call.in.inverse_std);

  // The sums of the gradient, and of its products with the normalized input.
  const PerChannel total(channels, Operand{}), projection(channels, Operand{});
  if (input.numel > 0 && (training || grad_weight.present() || grad_bias.present())) {
    channelwise<T>(channels, kNoOutputs, std::array{&input, &grad}, std::array{mean.data()},
                   std::array{total.data(), projection.data()}, [](auto& v) {
                     v.term[0] = v.in[1];
                     v.term[1] = v.mul(v.in[0] - v.coefficient[0], v.in[1]);
                   });
    for (int64_t c = 0; c < channels; ++c) projection[c] *= inverse_std[c];
  }
  projection.store(grad_weight);
  total.store(grad_bias);
  if (!grad_input.present() || input.numel == 0) return;

  const PerChannel weight(channels, call.in.weight, 1);
  const Scratch<T> scale(channels), slope(channels), shift(channels);
  const double share = static_cast<double>(channels) / static_cast<double>(input.numel);
  for (int64_t c = 0; c < channels; ++c) {
    scale[c] = static_cast<T>(weight[c] * inverse_std[c]);
    slope[c] = static_cast<T>(projection[c] * inverse_std[c] * share);
    shift[c] = static_cast<T>(total[c] * share);
  }
  if (!training) {
    return channelwise<T>(channels, std::array{&grad_input}, std::array{&grad},
                          std::array{scale.data()}, kNoSums,
                          [](auto& v) { v.out[0] = v.mul(v.in[0], v.coefficient[0]); });
  }
  channelwise<T>(channels, std::array{&grad_input}, std::array{&input, &grad},
                 std::array<const T*, 4>{mean.data(), slope.data(), shift.data(), scale.data()},
                 kNoSums, [](auto& v) {
                   const Vec<T> deviation = v.in[0] - v.coefficient[0];
                   const Vec<T> explained = v.fma(deviation, v.coefficient[1], v.coefficient[2]);
                   v.out[0] = v.mul(v.in[1] - explained, v.coefficient[3]);
                 });
}

}  // namespace

void batch_norm_forward(const CallOf<kernel::BatchNormForward>& call) {
  call.in.input.dtype == DType::Float64 ? normalize_channels<double>(call)
                                        : normalize_channels<float>(call);
}

void batch_norm_backward(const CallOf<kernel::BatchNormBackward>& call) {
  call.in.input.dtype == DType::Float64 ? differentiate_channels<double>(call)
                                        : differentiate_channels<float>(call);
}

}  // namespace steppe::detail::cpu::STEPPE_SIMD

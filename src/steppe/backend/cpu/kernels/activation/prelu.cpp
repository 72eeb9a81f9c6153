#include "steppe/backend/calls/prelu.h"
#include "steppe/backend/cpu/kernels/loops/channelwise.h"

namespace steppe::detail::cpu::STEPPE_SIMD {
namespace {

// `value` where the input is positive, and the slope times it elsewhere.
template <class T, class Math>
HWY_INLINE Vec<T> sloped(const ChannelLanes<T, Math>& v, Vec<T> value) {
  return select(v.in[0] > T{0}, value, v.mul(v.coefficient[0], value));
}

template <class T>
void forward(const Operand& output, const Operand& input, const Operand& slope) {
  const ChannelValues<T> slopes(slope);
  channelwise<T>(slope.numel, std::array{&output}, std::array{&input}, std::array{slopes.data()},
                 kNoSums, [](auto& v) { v.out[0] = sloped(v, v.in[0]); });
}

template <class T>
void backward(const Operand& input_grad, const Operand& slope_grad, const Operand& grad,
              const Operand& input, const Operand& slope) {
  const int64_t channels = slope.numel;
  const ChannelValues<T> slopes(slope);
  const std::array inputs{&input, &grad};
  const auto give_input_grad = [](auto& v) { v.out[0] = sloped(v, v.in[1]); };
  const auto give_slope_grad = [](auto& v) {
    v.term[0] = select(v.in[0] > T{0}, T{0}, v.mul(v.in[0], v.in[1]));
  };
  if (!slope_grad.present()) {
    if (!input_grad.present()) return;
    return channelwise<T>(channels, std::array{&input_grad}, inputs, std::array{slopes.data()},
                          kNoSums, give_input_grad);
  }
  const Scratch<double> sums(channels);
  if (input_grad.present()) {
    channelwise<T>(channels, std::array{&input_grad}, inputs, std::array{slopes.data()},
                   std::array{sums.data()}, [=](auto& v) {
                     give_input_grad(v);
                     give_slope_grad(v);
                   });
  } else {
    channelwise<T>(channels, kNoOutputs, inputs, kNoCoefficients<T>, std::array{sums.data()},
                   give_slope_grad);
  }
  convert(slope_grad.data, slope_grad.dtype, slope_grad.strides[0], sums.data(), DType::Float64, 1,
          channels);
}

}  // namespace

void prelu_forward(const CallOf<kernel::PreluForward>& call) {
  const auto run = call.in.input.dtype == DType::Float64 ? forward<double> : forward<float>;
  run(call.out.output, call.in.input, call.in.slope);
}

void prelu_backward(const CallOf<kernel::PreluBackward>& call) {
  const auto run = call.in.input.dtype == DType::Float64 ? backward<double> : backward<float>;
  run(call.out.input_grad, call.out.slope_grad, call.in.grad, call.in.input, call.in.slope);
}

}  // namespace steppe::detail::cpu::STEPPE_SIMD

#pragma once

#include "steppe/backend/cpu/kernels/conv/volume.h"
#include "steppe/backend/cpu/kernels/gemm/epilogue.h"
#include "steppe/backend/cpu/kernels/loops/convert.h"
#include "steppe/backend/cpu/runtime/kept_forms.h"

namespace steppe::detail::cpu::STEPPE_SIMD {

// What an algorithm is given. Along each spatial axis, output i and tap t meet input
// i * stride - pad + t * dilation, which is zero outside the input. No operand is empty.
//
// An algorithm computes the output or the weight's gradient. The input's gradient needs none of its
// own: it is a few convolutions of stride 1, with flipped weights and strided outputs.
struct Convolution {
  Volume input, weight, output;
  Volume bias;  // (1, O, 1, 1, 1) with strides of 0 off the channels, or without data
  int64_t groups = 1;
  int64_t stride[3] = {1, 1, 1};
  int64_t pad[3] = {0, 0, 0};  // may be negative
  int64_t dilation[3] = {1, 1, 1};
  bool flipped = false;  // tap t is stored at index taps - 1 - t; never so for a weight's gradient
  const Epilogue* epilogue = nullptr;
  KeptForms* kept = nullptr;  // of the weight
};

// Applies the epilogue, if there is one, to a finished part of the output.
void apply_epilogue(const Convolution& conv, Volume part);

// What a form of the weight follows from.
KeptForms::Key weight_key(const Convolution& conv, int64_t option = 0);

// Writes the bias of every group, or zeros if there is none.
template <class T>
void read_bias(T* values, const Convolution& conv) {
  const int64_t count = conv.groups * conv.weight.sizes[0];
  if (conv.bias.data == nullptr) {
    std::memset(values, 0, count * sizeof(T));
  } else {
    convert(values, dtype_of<T>, 1, conv.bias.data, conv.bias.dtype, conv.bias.strides[1], count);
  }
}

// Any convolution, as a matrix product that reads its windows in place.
void convolve_by_gemm(const Convolution& conv);
// Writes `weight`, given the output's gradient as `output`.
void weight_gradient_by_gemm(const Convolution& conv);

// One input and one output channel in each group, with vectors across the groups.
bool suits_depthwise(const Convolution& conv);
// The same on channels-last images of 16-bit floats, for the output only.
bool suits_widened_depthwise(const Convolution& conv);
// Returns false, and does nothing, if a weight is not finite.
bool convolve_depthwise(const Convolution& conv);
void weight_gradient_depthwise(const Convolution& conv);
// One of its cases. The weights are finite, and have a row of channels for each tap.
bool suits_depthwise_3x3(const Convolution& conv);
void convolve_depthwise_3x3(const Convolution& conv, const float* weights, int64_t tap_step,
                            const float* bias);

// Vectors along the rows of the image, for groups with too few channels to fill one.
bool suits_rows(const Convolution& conv);
void convolve_by_rows(const Convolution& conv);
void weight_gradient_by_rows(const Convolution& conv);

// A 3x3 window of stride 1 in H and W, where Winograd's fewer products pay for its transforms.
inline constexpr int64_t kFewestWinogradChannels = 8;
bool suits_winograd(const Convolution& conv);
void convolve_by_winograd(const Convolution& conv);
void weight_gradient_by_winograd(const Convolution& conv);

// A 1x1 convolution whose pixels are already the rows or the columns of a matrix.
bool suits_pointwise(const Convolution& conv);
void convolve_pointwise(const Convolution& conv);

// Repairs the input's gradient where a weight that is not finite met only a border of zeros.
void confine_special_weights(const Convolution& conv);

}  // namespace steppe::detail::cpu::STEPPE_SIMD

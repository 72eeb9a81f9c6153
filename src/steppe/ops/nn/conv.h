#pragma once

#include <cstdint>

#include "steppe/core/tensor.h"

// The input is (N, C, spatial...) or (C, spatial...), the weight (O, C / groups, kernel...) and the
// optional bias (O). A list has one entry, or one for each spatial dimension. The result is
// channels-last if the weight is or, beyond one dimension, the input.
namespace steppe {

enum class Padding : std::uint8_t {
  Valid,  // none
  Same,   // enough to keep the size, with any odd element at the end; needs a stride of 1
};

Tensor conv1d(const Tensor& input, const Tensor& weight, const Tensor& bias = {},
              IntList stride = {1}, IntList padding = {0}, IntList dilation = {1},
              std::int64_t groups = 1);
Tensor conv1d(const Tensor& input, const Tensor& weight, const Tensor& bias, IntList stride,
              Padding padding, IntList dilation = {1}, std::int64_t groups = 1);
Tensor conv2d(const Tensor& input, const Tensor& weight, const Tensor& bias = {},
              IntList stride = {1}, IntList padding = {0}, IntList dilation = {1},
              std::int64_t groups = 1);
Tensor conv2d(const Tensor& input, const Tensor& weight, const Tensor& bias, IntList stride,
              Padding padding, IntList dilation = {1}, std::int64_t groups = 1);
Tensor conv3d(const Tensor& input, const Tensor& weight, const Tensor& bias = {},
              IntList stride = {1}, IntList padding = {0}, IntList dilation = {1},
              std::int64_t groups = 1);
Tensor conv3d(const Tensor& input, const Tensor& weight, const Tensor& bias, IntList stride,
              Padding padding, IntList dilation = {1}, std::int64_t groups = 1);

// The gradient of a convolution by its input, so the weight is (C, O / groups, kernel...). A stride
// maps several sizes to one; `output_padding` adds to the end of the smallest.
Tensor conv_transpose1d(const Tensor& input, const Tensor& weight, const Tensor& bias = {},
                        IntList stride = {1}, IntList padding = {0}, IntList output_padding = {0},
                        std::int64_t groups = 1, IntList dilation = {1});
Tensor conv_transpose2d(const Tensor& input, const Tensor& weight, const Tensor& bias = {},
                        IntList stride = {1}, IntList padding = {0}, IntList output_padding = {0},
                        std::int64_t groups = 1, IntList dilation = {1});
Tensor conv_transpose3d(const Tensor& input, const Tensor& weight, const Tensor& bias = {},
                        IntList stride = {1}, IntList padding = {0}, IntList output_padding = {0},
                        std::int64_t groups = 1, IntList dilation = {1});

}  // namespace steppe

#pragma once

#include "steppe/core/tensor.h"

namespace steppe {

// Normalizes each channel of an input of shape (N, C, ...), then scales and shifts it. Training
// uses the batch's statistics, and moves the running ones towards them in place; otherwise the
// running ones are used. The other tensors have shape (C), and may be undefined where not needed.
Tensor batch_norm(const Tensor& input, const Tensor& running_mean, const Tensor& running_var,
                  const Tensor& weight = {}, const Tensor& bias = {}, bool training = false,
                  double momentum = 0.1, double eps = 1e-5);

}  // namespace steppe

#pragma once

#include <cstdint>
#include <optional>

#include "steppe/core/tensor.h"

// Norms whose statistics come from one sample. The weight and the bias may be undefined.
namespace steppe {

// Over the last dimensions, which have `normalized_shape`, as do the weight and the bias.
Tensor layer_norm(const Tensor& input, IntList normalized_shape, const Tensor& weight = {},
                  const Tensor& bias = {}, double eps = 1e-5);
// The same without subtracting the mean. `eps` defaults to the precision of the arithmetic.
Tensor rms_norm(const Tensor& input, IntList normalized_shape, const Tensor& weight = {},
                std::optional<double> eps = {});

// Over each group of channels of an input of shape (N, C, ...). Weight and bias have shape (C).
Tensor group_norm(const Tensor& input, std::int64_t num_groups, const Tensor& weight = {},
                  const Tensor& bias = {}, double eps = 1e-5);
// Over each channel. The running statistics, if given, move towards the batch's averages in place;
// without `use_input_stats` they are used instead.
Tensor instance_norm(const Tensor& input, const Tensor& running_mean = {},
                     const Tensor& running_var = {}, const Tensor& weight = {},
                     const Tensor& bias = {}, bool use_input_stats = true, double momentum = 0.1,
                     double eps = 1e-5);

}  // namespace steppe

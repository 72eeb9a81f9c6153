#pragma once

#include <cstdint>
#include <optional>

#include "steppe/core/tensor.h"

// Activations, beside relu, sigmoid and tanh of elementwise.h. A name that ends in an underscore
// writes to its input and returns it.
namespace steppe {

// The exact GELU, or its approximation by tanh.
enum class GeluForm : std::uint8_t { Exact, Tanh };

Tensor relu6(const Tensor& input);
Tensor relu6_(const Tensor& input);
Tensor leaky_relu(const Tensor& input, double negative_slope = 0.01);
Tensor leaky_relu_(const Tensor& input, double negative_slope = 0.01);
Tensor hardtanh(const Tensor& input, Scalar min_val = -1, Scalar max_val = 1);
Tensor hardtanh_(const Tensor& input, Scalar min_val = -1, Scalar max_val = 1);
// `value` where the input is at most `limit`.
Tensor threshold(const Tensor& input, Scalar limit, Scalar value);
Tensor threshold_(const Tensor& input, Scalar limit, Scalar value);
Tensor elu(const Tensor& input, double alpha = 1);
Tensor elu_(const Tensor& input, double alpha = 1);
Tensor celu(const Tensor& input, double alpha = 1);
Tensor celu_(const Tensor& input, double alpha = 1);
Tensor selu(const Tensor& input);
Tensor selu_(const Tensor& input);
Tensor silu(const Tensor& input);
Tensor silu_(const Tensor& input);
Tensor mish(const Tensor& input);
Tensor mish_(const Tensor& input);
Tensor hardsigmoid(const Tensor& input);
Tensor hardsigmoid_(const Tensor& input);
Tensor hardswish(const Tensor& input);
Tensor hardswish_(const Tensor& input);

Tensor gelu(const Tensor& input, GeluForm form = GeluForm::Exact);
// log(1 + exp(beta * x)) / beta, or x where beta * x exceeds `limit`.
Tensor softplus(const Tensor& input, double beta = 1, double limit = 20);
Tensor logsigmoid(const Tensor& input);
Tensor softsign(const Tensor& input);

// Zero within `lambd` of zero. Beyond it, softshrink moves the input towards zero by `lambd`.
Tensor hardshrink(const Tensor& input, double lambd = 0.5);
Tensor softshrink(const Tensor& input, double lambd = 0.5);
Tensor tanhshrink(const Tensor& input);

// The first half along `dim`, times the sigmoid of the second.
Tensor glu(const Tensor& input, std::int64_t dim = -1);
Tensor softmin(const Tensor& input, std::int64_t dim, std::optional<DType> dtype = {});

}  // namespace steppe

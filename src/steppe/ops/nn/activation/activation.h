#pragma once

#include <cstdint>
#include <optional>

#include "steppe/core/tensor.h"

// Activations, beside relu, sigmoid and tanh of elementwise.h. A name that ends in an underscore
// writes to its input and returns it.
namespace steppe {

#define STEPPE_ACTIVATION(name, ...)                           \
  Tensor name(const Tensor& input __VA_OPT__(, ) __VA_ARGS__); \
  Tensor name##_(const Tensor& input __VA_OPT__(, ) __VA_ARGS__)

// The exact GELU, or its approximation by tanh.
enum class GeluForm : std::uint8_t { Exact, Tanh };

STEPPE_ACTIVATION(relu6);
STEPPE_ACTIVATION(leaky_relu, double negative_slope = 0.01);
STEPPE_ACTIVATION(hardtanh, Scalar min_val = -1, Scalar max_val = 1);
// `value` where the input is at most `limit`.
STEPPE_ACTIVATION(threshold, Scalar limit, Scalar value);
STEPPE_ACTIVATION(elu, double alpha = 1);
STEPPE_ACTIVATION(celu, double alpha = 1);
STEPPE_ACTIVATION(selu);
STEPPE_ACTIVATION(silu);
STEPPE_ACTIVATION(mish);
STEPPE_ACTIVATION(hardsigmoid);
STEPPE_ACTIVATION(hardswish);
#undef STEPPE_ACTIVATION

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

// Elementwise ops of one tensor, each beside its gradient.
#include <numbers>

#include "steppe/ops/detail/erf_gradient.h"
#include "steppe/ops/detail/pointwise.h"
#include "steppe/ops/detail/window.h"
#include "steppe/ops/elementwise/elementwise.h"
#include "steppe/ops/elementwise/weighted.h"
#include "steppe/ops/shape/copy.h"

namespace steppe {

using namespace detail;

namespace {

// Fused gradients of activations. They take (grad, result), and are ops so that they have
// gradients.
extern const Pointwise kReluGradient;
const Pointwise kReluGradient{"relu_backward",
                              Formula::relu_backward,
                              Promotion::Common,
                              "ThresholdBackwardBackward0",
                              {kSecond, kNothing},
                              [](Backward& b) {
                                if (b.wants(0)) b.give(0, kReluGradient({b.grad(), b.saved(1)}));
                                if (b.wants(1)) b.give(1, zero_gradient(b.input_type(1)));
                              }};

extern const Pointwise kTanhGradient;
const Pointwise kTanhGradient{"tanh_backward",
                              Formula::tanh_backward,
                              Promotion::Common,
                              "TanhBackwardBackward0",
                              {kSecond, kFirst | kSecond},
                              [](Backward& b) {
                                if (b.wants(0)) b.give(0, kTanhGradient({b.grad(), b.saved(1)}));
                                if (b.wants(1)) b.give(1, b.grad() * b.saved(0) * b.saved(1) * -2);
                              }};

extern const Pointwise kSigmoidGradient;
const Pointwise kSigmoidGradient{"sigmoid_backward",
                                 Formula::sigmoid_backward,
                                 Promotion::Common,
                                 "SigmoidBackwardBackward0",
                                 {kSecond, kFirst | kSecond},
                                 [](Backward& b) {
                                   if (b.wants(0))
                                     b.give(0, kSigmoidGradient({b.grad(), b.saved(1)}));
                                   if (b.wants(1))
                                     b.give(1, b.grad() * b.saved(0) * sub(1, b.saved(1), 2));
                                 }};

void give_zero(Backward& b) { b.give(0, zero_gradient(b.input_type(0))); }

}  // namespace

#define STEPPE_FUNCTIONS(name, op)                           \
  Tensor name(const Tensor& input) { return (op)({input}); } \
  Tensor name##_(const Tensor& input) { return (op).into(input, {input}); }

// The gradient is an expression in `grad` and in `saved`, which is the input or the result.
#define STEPPE_UNARY(name, Name, promotion, reads, gradient)                                    \
  static constexpr Pointwise k##Name{                                                           \
      #name, Formula::name, Promotion::promotion, #Name "Backward0", {reads}, [](Backward& b) { \
        const Tensor& grad = b.grad();                                                          \
        [[maybe_unused]] const Tensor saved = (reads) == kNothing ? Tensor() : b.saved(0);      \
        b.give(0, gradient);                                                                    \
      }};                                                                                       \
  STEPPE_FUNCTIONS(name, k##Name)

// clang-format off
STEPPE_UNARY(neg, Neg, NoBool, kNothing, -grad)
STEPPE_UNARY(abs, Abs, NoBool, kFirst, grad * sign(saved))
STEPPE_UNARY(square, Square, NoBool, kFirst, weighted_mul(grad, saved + saved))
STEPPE_UNARY(relu, Relu, NoBool, kResult, kReluGradient({grad, saved}))
STEPPE_UNARY(reciprocal, Reciprocal, ToFloat, kResult, weighted_mul(-grad, square(saved)))
STEPPE_UNARY(sqrt, Sqrt, ToFloat, kResult, weighted_div(grad, saved + saved))
STEPPE_UNARY(rsqrt, Rsqrt, ToFloat, kResult, weighted_mul(grad * -0.5, square(saved) * saved))
STEPPE_UNARY(exp, Exp, ToFloat, kResult, weighted_mul(grad, saved))
STEPPE_UNARY(expm1, Expm1, ToFloat, kResult, weighted_mul(grad, saved + 1))
STEPPE_UNARY(log, Log, ToFloat, kFirst, weighted_div(grad, saved))
STEPPE_UNARY(log1p, Log1P, ToFloat, kFirst, weighted_div(grad, saved + 1))
STEPPE_UNARY(log2, Log2, ToFloat, kFirst, weighted_div(grad, saved * std::numbers::ln2))
STEPPE_UNARY(log10, Log10, ToFloat, kFirst, weighted_div(grad, saved * std::numbers::ln10))
STEPPE_UNARY(sin, Sin, ToFloat, kFirst, grad * cos(saved))
STEPPE_UNARY(cos, Cos, ToFloat, kFirst, grad * -sin(saved))
STEPPE_UNARY(tanh, Tanh, ToFloat, kResult, kTanhGradient({grad, saved}))
STEPPE_UNARY(sigmoid, Sigmoid, ToFloat, kResult, kSigmoidGradient({grad, saved}))
STEPPE_UNARY(erf, Erf, ToFloat, kFirst, erf_gradient(grad, saved))
// clang-format on

static constexpr Pointwise kSign{"sign", Formula::sign, Promotion::Common, "SignBackward0",
                                 {},     give_zero};
STEPPE_FUNCTIONS(sign, kSign)

// An integer is already whole.
#define STEPPE_ROUNDING(name, Name)                                                              \
  static constexpr Pointwise k##Name{#name, Formula::name, Promotion::NoBool, #Name "Backward0", \
                                     {},    give_zero};                                          \
  Tensor name(const Tensor& input) {                                                             \
    return is_integer(input.dtype()) ? clone(input) : k##Name({input});                          \
  }                                                                                              \
  Tensor name##_(const Tensor& input) {                                                          \
    return is_integer(input.dtype()) ? copy_(input, input) : k##Name.into(input, {input});       \
  }

STEPPE_ROUNDING(floor, Floor)
STEPPE_ROUNDING(ceil, Ceil)
STEPPE_ROUNDING(round, Round)
STEPPE_ROUNDING(trunc, Trunc)

}  // namespace steppe

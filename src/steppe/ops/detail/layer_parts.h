#pragma once

#include "steppe/ops/detail/pointwise.h"
#include "steppe/ops/detail/window.h"
#include "steppe/ops/nn/loss/loss.h"
#include "steppe/ops/reduce/reduce.h"
#include "steppe/ops/shape/copy.h"

// What activations, losses and norms share.
namespace steppe::detail {

inline const Tensor& check_floating(const char* op, const Tensor& input) {
  if (!is_floating(input.dtype())) {
    fail<ErrorKind::NotImplemented>(op, ": expected a floating input, but got ", input.dtype());
  }
  return input;
}

// Intermediate results are not rounded to a narrow float.
inline Tensor widened(const Tensor& x) { return is_half(x.dtype()) ? to(x, DType::Float32) : x; }

inline Tensor reduced(const Tensor& terms, Reduce reduction) {
  if (reduction == Reduce::None) return terms;
  return reduction == Reduce::Mean ? mean(terms) : sum(terms);
}

// The second derivative of a function of x and perhaps of a number. Undefined stands for zero.
using Curvature = Tensor (*)(const Tensor& x, double parameter);
inline Tensor straight(const Tensor& /*x*/, double /*parameter*/) { return {}; }

// grad * f'(x), by the formula `kBackward` of (grad, x) or (grad, x, parameter). It is an op whose
// own gradient is written in ops, so f has derivatives of every order.
template <Formula kBackward, Curvature kCurvature>
Tensor chain(const Tensor& grad, const Tensor& x, const Tensor& parameter = {}) {
  static constexpr bool kHasParameter = arity_of(kBackward) == 3;
  static constexpr Pointwise kOp{
      "backward",
      kBackward,
      Promotion::Common,
      "PointwiseBackwardBackward0",
      {kSecond | kThird, kFirst | kSecond | kThird},
      [](Backward& b) {
        const Tensor input = b.saved(1), setting = kHasParameter ? b.saved(2) : Tensor();
        if (b.wants(0)) b.give(0, chain<kBackward, kCurvature>(b.grad(), input, setting));
        if (!b.wants(1)) return;
        const Tensor bend = kCurvature(input, kHasParameter ? item(setting).to_double() : 0);
        b.give(1, bend.defined() ? b.grad() * b.saved(0) * bend : zero_gradient(b.input_type(1)));
      }};
  return kHasParameter ? kOp({grad, x, parameter}) : kOp({grad, x});
}

// The op of a formula of x and of numbers, the first of which goes on to `kBackward`.
template <Formula kBackward, Curvature kCurvature = straight>
constexpr Pointwise chained(const char* name, Formula formula, const char* node_name) {
  return {name, formula, Promotion::NoBool, node_name, {kFirst | kSecond}, [](Backward& b) {
            const Tensor parameter = arity_of(kBackward) == 3 ? b.saved(1) : Tensor();
            b.give(0, chain<kBackward, kCurvature>(b.grad(), b.saved(0), parameter));
          }};
}

}  // namespace steppe::detail

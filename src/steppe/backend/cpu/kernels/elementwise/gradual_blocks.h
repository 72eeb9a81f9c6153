#pragma once

#include "steppe/backend/cpu/kernels/elementwise/formula_blocks.h"

namespace steppe::detail::cpu::STEPPE_SIMD {

// Whether a formula has arithmetic of its own that subnormal operands or results reach. The vector
// maths and the special functions keep them out of their series.
constexpr bool may_underflow(Formula formula) {
  using enum Formula;
  for (const Formula each : {square,
                             reciprocal,
                             sqrt,
                             rsqrt,
                             sigmoid,
                             add,
                             sub,
                             mul,
                             div,
                             xlogy,
                             xlog1py,
                             hypot,
                             lerp,
                             blend,
                             add_quotient,
                             add_scaled,
                             selu,
                             gelu,
                             gelu_tanh,
                             silu,
                             mish,
                             hardswish,
                             leaky_relu,
                             elu,
                             celu,
                             softplus,
                             huber,
                             smooth_l1,
                             tanh_backward,
                             sigmoid_backward,
                             erf_backward,
                             tan_backward,
                             atan_backward,
                             selu_backward,
                             gelu_backward,
                             gelu_tanh_backward,
                             silu_backward,
                             mish_backward,
                             logsigmoid_backward,
                             softsign_backward,
                             hardsigmoid_backward,
                             hardswish_backward,
                             leaky_relu_backward,
                             elu_backward,
                             celu_backward,
                             softplus_backward,
                             huber_backward,
                             smooth_l1_backward,
                             bce_backward,
                             bce_logits_backward}) {
    if (formula == each) return true;
  }
  return false;
}

// Such a formula's float32 loop with the arithmetic of vec_gradual.h, which gives the same bits.
BlockKernel gradual_block_kernel(Formula formula);

}  // namespace steppe::detail::cpu::STEPPE_SIMD

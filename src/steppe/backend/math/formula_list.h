#pragma once

#include <cstdint>

namespace steppe::detail {

// The compute types that a formula is written for. The values of Any and Bits formulas are exact in
// any integer type that holds the operands, so a back end may run them on bytes.
enum class Domain : std::uint8_t { Floats, Integers, Numbers, Any, Bits };

// X(name, number of arguments, domain). formulas.h has the bodies.
#define STEPPE_FORMULAS(X)           \
  X(neg, 1, Numbers)                 \
  X(abs, 1, Numbers)                 \
  X(sign, 1, Numbers)                \
  X(square, 1, Numbers)              \
  X(relu, 1, Numbers)                \
  X(reciprocal, 1, Floats)           \
  X(sqrt, 1, Floats)                 \
  X(rsqrt, 1, Floats)                \
  X(exp, 1, Floats)                  \
  X(expm1, 1, Floats)                \
  X(log, 1, Floats)                  \
  X(log1p, 1, Floats)                \
  X(log2, 1, Floats)                 \
  X(log10, 1, Floats)                \
  X(sin, 1, Floats)                  \
  X(cos, 1, Floats)                  \
  X(tanh, 1, Floats)                 \
  X(sigmoid, 1, Floats)              \
  X(erf, 1, Floats)                  \
  X(erfc, 1, Floats)                 \
  X(erfinv, 1, Floats)               \
  X(lgamma, 1, Floats)               \
  X(digamma, 1, Floats)              \
  X(trigamma, 1, Floats)             \
  X(floor, 1, Floats)                \
  X(ceil, 1, Floats)                 \
  X(round, 1, Floats)                \
  X(trunc, 1, Floats)                \
  X(isinf, 1, Floats)                \
  X(isfinite, 1, Floats)             \
  X(bitwise_not, 1, Bits)            \
  X(add, 2, Numbers)                 \
  X(sub, 2, Numbers)                 \
  X(mul, 2, Numbers)                 \
  X(div, 2, Floats)                  \
  X(floor_divide, 2, Numbers)        \
  X(trunc_divide, 2, Numbers)        \
  X(remainder, 2, Numbers)           \
  X(pow, 2, Numbers)                 \
  X(polygamma, 2, Floats)            \
  X(gammainc, 2, Floats)             \
  X(gammaincc, 2, Floats)            \
  X(xlogy, 2, Floats)                \
  X(xlog1py, 2, Floats)              \
  X(maximum, 2, Any)                 \
  X(minimum, 2, Any)                 \
  X(eq, 2, Any)                      \
  X(ne, 2, Any)                      \
  X(lt, 2, Any)                      \
  X(le, 2, Any)                      \
  X(gt, 2, Any)                      \
  X(ge, 2, Any)                      \
  X(bitwise_and, 2, Bits)            \
  X(bitwise_or, 2, Bits)             \
  X(bitwise_xor, 2, Bits)            \
  X(relu_backward, 2, Floats)        \
  X(tanh_backward, 2, Floats)        \
  X(sigmoid_backward, 2, Floats)     \
  X(tan, 1, Floats)                  \
  X(asin, 1, Floats)                 \
  X(acos, 1, Floats)                 \
  X(atan, 1, Floats)                 \
  X(sinh, 1, Floats)                 \
  X(cosh, 1, Floats)                 \
  X(asinh, 1, Floats)                \
  X(acosh, 1, Floats)                \
  X(atanh, 1, Floats)                \
  X(exp2, 1, Floats)                 \
  X(logit, 1, Floats)                \
  X(atan2, 2, Floats)                \
  X(hypot, 2, Floats)                \
  X(copysign, 2, Floats)             \
  X(logaddexp, 2, Floats)            \
  X(fmod, 2, Numbers)                \
  X(left_shift, 2, Integers)         \
  X(right_shift, 2, Integers)        \
  X(lerp, 3, Floats)                 \
  X(blend, 3, Floats)                \
  X(relu6, 1, Numbers)               \
  X(selu, 1, Floats)                 \
  X(gelu, 1, Floats)                 \
  X(gelu_tanh, 1, Floats)            \
  X(silu, 1, Floats)                 \
  X(mish, 1, Floats)                 \
  X(logsigmoid, 1, Floats)           \
  X(softsign, 1, Floats)             \
  X(hardsigmoid, 1, Floats)          \
  X(hardswish, 1, Floats)            \
  X(leaky_relu, 2, Floats)           \
  X(elu, 2, Floats)                  \
  X(celu, 2, Floats)                 \
  X(huber, 2, Floats)                \
  X(smooth_l1, 2, Floats)            \
  X(bce, 2, Floats)                  \
  X(bce_logits, 2, Floats)           \
  X(softplus, 3, Floats)             \
  X(threshold, 3, Numbers)           \
  X(relu6_backward, 2, Floats)       \
  X(selu_backward, 2, Floats)        \
  X(gelu_backward, 2, Floats)        \
  X(gelu_tanh_backward, 2, Floats)   \
  X(silu_backward, 2, Floats)        \
  X(mish_backward, 2, Floats)        \
  X(logsigmoid_backward, 2, Floats)  \
  X(softsign_backward, 2, Floats)    \
  X(hardsigmoid_backward, 2, Floats) \
  X(hardswish_backward, 2, Floats)   \
  X(leaky_relu_backward, 3, Floats)  \
  X(elu_backward, 3, Floats)         \
  X(celu_backward, 3, Floats)        \
  X(softplus_backward, 3, Floats)    \
  X(threshold_backward, 3, Floats)   \
  X(huber_backward, 3, Floats)       \
  X(smooth_l1_backward, 3, Floats)   \
  X(bce_backward, 3, Floats)         \
  X(bce_logits_backward, 3, Floats)  \
  X(hardtanh, 2, Floats)             \
  X(hardtanh_backward, 3, Floats)    \
  X(nan_to_num, 3, Floats)           \
  X(nan_to_num_backward, 2, Floats)  \
  X(hardshrink, 2, Floats)           \
  X(softshrink, 2, Floats)           \
  X(shrink_backward, 3, Floats)      \
  X(erf_backward, 2, Floats)         \
  X(tan_backward, 2, Floats)         \
  X(atan_backward, 2, Floats)        \
  X(frac, 1, Floats)                 \
  X(fmax, 2, Any)                    \
  X(fmin, 2, Any)                    \
  X(add_quotient, 3, Floats)         \
  X(add_scaled, 3, Numbers)          \
  X(where, 3, Any)                   \
  X(clamp, 3, Numbers)               \
  X(weighted_mul, 2, Floats)         \
  X(weighted_div, 2, Floats)         \
  X(ndtri, 1, Floats)                \
  X(lgamma_rest, 1, Floats)          \
  X(digamma_rest, 1, Floats)         \
  X(trigamma_rest, 1, Floats)        \
  X(divergence_term, 3, Floats)

enum class Formula : std::uint8_t {
#define STEPPE_ENUMERATOR(name, arity, domain) name,
  STEPPE_FORMULAS(STEPPE_ENUMERATOR)
#undef STEPPE_ENUMERATOR
};

inline constexpr int kMaxArity = 3;

constexpr bool has_floats(Domain domain) {
  return domain != Domain::Integers && domain != Domain::Bits;
}

constexpr int arity_of(Formula formula) {
  constexpr int kArities[] = {
#define STEPPE_ARITY(name, arity, domain) arity,
      STEPPE_FORMULAS(STEPPE_ARITY)
#undef STEPPE_ARITY
  };
  return kArities[static_cast<int>(formula)];
}

}  // namespace steppe::detail

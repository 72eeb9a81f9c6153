#pragma once

#include "steppe/backend/calls/complex.h"
#include "steppe/core/function_ref.h"
#include "steppe/dispatch/lowering.h"
#include "steppe/graph/node.h"

// What an op needs to take complex tensors.
namespace steppe::detail {

// Runs a gradient function that was written for real numbers. It is right for a complex op if that
// is holomorphic in each input, since the gradient is then grad * conj(slope).
void give_holomorphic(Backward& backward, FunctionRef<void(Backward&)> gradient);

// The same for `record`. Real gradients go straight to the function.
template <class Gradient>
auto holomorphic(Gradient gradient) {
  return [gradient = std::move(gradient)](Backward& b) {
    is_complex(b.grad().dtype()) ? give_holomorphic(b, gradient) : gradient(b);
  };
}

// Runs the kernel, and records nothing. `op` is for errors.
void launch_complex(const char* op, ComplexParams params, const Tensor& result,
                    TensorRefs arguments);
// What stands in for that kernel on CUDA. It refuses a formula that it does not compose.
void compose_complex(const char* op, ComplexParams params, const Tensor& result,
                     TensorRefs arguments);
// `launch_complex` into a new tensor of `dtype`.
Tensor compute_complex(const char* op, ComplexParams params, DType dtype, TensorRefs arguments);

Tensor complex_abs(const Tensor& input);

// For an op that has no meaning for complex numbers, and would not fail by itself.
inline const Tensor& check_real(const char* op, const Tensor& input) {
  if (is_complex(input.dtype())) [[unlikely]]
    refuse_dtype(op, input.dtype());
  return input;
}

}  // namespace steppe::detail

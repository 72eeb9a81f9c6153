#pragma once

#include "steppe/core/tensor.h"

// A complex element is its real part followed by its imaginary part. The gradient of a real loss
// with respect to x + iy is dL/dx + i dL/dy, as in PyTorch.
namespace steppe {

// Views. The real tensor has a last dimension of size 2.
Tensor view_as_real(const Tensor& input);
Tensor view_as_complex(const Tensor& input);
Tensor real(const Tensor& input);  // a real input is its own
Tensor imag(const Tensor& input);

// From two float32 or two float64 tensors, which broadcast.
Tensor complex(const Tensor& real, const Tensor& imag);
Tensor polar(const Tensor& abs, const Tensor& angle);

// A new tensor, unless the input is real.
Tensor conj(const Tensor& input);
// The conjugate transpose of the last two dimensions.
Tensor adjoint(const Tensor& input);
Tensor angle(const Tensor& input);
// input / |input|, or zero.
Tensor sgn(const Tensor& input);
Tensor sgn_(const Tensor& input);
Tensor isreal(const Tensor& input);

}  // namespace steppe

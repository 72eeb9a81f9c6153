#pragma once

#include "steppe/core/tensor.h"

// Bessel functions and their kin, of each element. Integers give the default dtype.
namespace steppe {

// Modified, of the first kind. The last two are multiplied by exp(-|x|).
Tensor i0(const Tensor& input);
Tensor i0_(const Tensor& input);
Tensor i1(const Tensor& input);
Tensor i0e(const Tensor& input);
Tensor i1e(const Tensor& input);

// Modified, of the second kind. The last two are multiplied by exp(x).
Tensor modified_bessel_k0(const Tensor& input);
Tensor modified_bessel_k1(const Tensor& input);
Tensor scaled_modified_bessel_k0(const Tensor& input);
Tensor scaled_modified_bessel_k1(const Tensor& input);

// Of the first and the second kind.
Tensor bessel_j0(const Tensor& input);
Tensor bessel_j1(const Tensor& input);
Tensor bessel_y0(const Tensor& input);
Tensor bessel_y1(const Tensor& input);

// sin(x) / x, and sin(pi x) / (pi x).
Tensor spherical_bessel_j0(const Tensor& input);
Tensor sinc(const Tensor& input);
Tensor sinc_(const Tensor& input);

// Airy's function of the first kind. It has no gradient.
Tensor airy_ai(const Tensor& input);

}  // namespace steppe

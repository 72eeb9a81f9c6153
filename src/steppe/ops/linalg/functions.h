#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "steppe/core/tensor.h"

// Functions of matrices, and products of several.
namespace steppe::linalg {

Tensor matrix_exp(const Tensor& a);
// A negative power is that of the inverse.
Tensor matrix_power(const Tensor& a, std::int64_t n);

// Multiplies matrices in the cheapest order. The first and the last may be vectors.
Tensor multi_dot(const std::vector<Tensor>& tensors);
Tensor vecdot(const Tensor& x, const Tensor& y, std::int64_t dim = -1);
// The powers of each element from 0 to columns - 1, along a new last dimension.
Tensor vander(const Tensor& x, std::optional<std::int64_t> columns = {});

// The inverse under tensordot over the first `ind` dimensions.
Tensor tensorinv(const Tensor& a, std::int64_t ind = 2);
// x with tensordot(a, x, x.dim()) = b, after the dimensions `dims` of `a` have moved to its end.
Tensor tensorsolve(const Tensor& a, const Tensor& b, IntList dims = {});

}  // namespace steppe::linalg

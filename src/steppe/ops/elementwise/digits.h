#pragma once

#include <cstdint>
#include <utility>

#include "steppe/core/tensor.h"

// Elementwise ops on the digits, exponents and divisors of numbers.
namespace steppe {

// To so many decimal places, or with a negative count to a power of ten. Ties go to even.
Tensor round(const Tensor& input, std::int64_t decimals);
Tensor round_(const Tensor& input, std::int64_t decimals);

// input * 2^other.
Tensor ldexp(const Tensor& input, const Tensor& other);
Tensor ldexp_(const Tensor& input, const Tensor& other);
// A mantissa whose size is in [0.5, 1), and an int32 exponent, of which `ldexp` makes the input.
std::pair<Tensor, Tensor> frexp(const Tensor& input);

// The next number of the dtype, in the direction of `other`.
Tensor nextafter(const Tensor& input, const Tensor& other);
Tensor nextafter_(const Tensor& input, const Tensor& other);

// The greatest common divisor and the least common multiple of integers.
Tensor gcd(const Tensor& input, const Tensor& other);
Tensor gcd_(const Tensor& input, const Tensor& other);
Tensor lcm(const Tensor& input, const Tensor& other);
Tensor lcm_(const Tensor& input, const Tensor& other);

}  // namespace steppe

#pragma once

#include "steppe/backend/cpu/kernels/simd/simd.h"

// Floats read as integers, which no flush mode changes and no subnormal slows.
namespace steppe::detail::cpu::STEPPE_SIMD {

// Calls the body with a zero of the unsigned type that is as wide as a floating dtype.
template <class Body>
auto with_bits_of(DType dtype, const Body& body) {
  if (dtype == DType::Float64) return body(std::uint64_t{0});
  if (dtype == DType::Float32) return body(std::uint32_t{0});
  return body(std::uint16_t{0});
}

constexpr int fraction_bits(DType dtype) {
  if (dtype == DType::Float64) return 52;
  if (dtype == DType::Float32) return 23;
  return dtype == DType::Float16 ? 10 : 7;
}

// The bits without the sign.
template <class Bits>
constexpr Bits magnitude_of(Bits bits) {
  return bits & static_cast<Bits>(~Bits{0}) >> 1;
}

template <class Bits>
constexpr Bits infinity_bits(DType dtype) {
  return magnitude_of(static_cast<Bits>(~std::uint64_t{0} << fraction_bits(dtype)));
}

// The offset of one of a fixed series of elements, which spread over a whole array that is not
// empty and follow no period of its layout.
inline int64_t sample_offset(int sample, const int64_t* sizes, const int64_t* strides, int ndim) {
  std::uint64_t fraction = sample + 1;
  int64_t offset = 0;
  for (int dim = 0; dim < ndim; ++dim) {
    fraction *= 0x9E3779B97F4A7C15;
    offset += static_cast<int64_t>((fraction >> 40) * sizes[dim] >> 24) * strides[dim];
  }
  return offset;
}

}  // namespace steppe::detail::cpu::STEPPE_SIMD

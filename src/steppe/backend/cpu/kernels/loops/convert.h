#pragma once

#include "steppe/backend/cpu/kernels/simd/simd.h"

// How kernels stage strided, broadcast and narrow operands through blocks that fit L1.
namespace steppe::detail::cpu::STEPPE_SIMD {

// Moves `count` elements, converting as Kernel::copy does. Strides count elements; the source's may
// be 0.
void convert(void* target, DType target_dtype, int64_t target_stride, const void* source,
             DType source_dtype, int64_t source_stride, int64_t count);
// The same for contiguous elements.
void convert(void* target, DType target_dtype, const void* source, DType source_dtype,
             int64_t count);

// Whether the conversion changes no bit.
constexpr bool same_bits(DType from, DType to) {
  return from == to || (element_size(from) == 1 && !is_floating(from) &&
                        (to == DType::UInt8 || to == DType::Int8));
}

// target[c * target_stride + r] = source[r * source_stride + c], for elements of `element_bytes`.
void transpose(void* target, int64_t target_stride, const void* source, int64_t source_stride,
               int64_t rows, int64_t columns, int64_t element_bytes);

// Kernel::copy, for use inside other kernels.
void copy_operand(const Operand& target, const Operand& source);

}  // namespace steppe::detail::cpu::STEPPE_SIMD

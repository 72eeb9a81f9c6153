#pragma once

#include <cstdint>

namespace steppe {

// The significant bits that a float32 matrix product must keep of each factor: all 24, about 16 or
// TF32's 11, or bfloat16's 8. It keeps fewer than all only where that is faster.
enum class MatmulPrecision : std::uint8_t { Highest, High, Medium };

// For the whole process. It is Highest until it is set.
MatmulPrecision get_float32_matmul_precision();
void set_float32_matmul_precision(MatmulPrecision precision);

}  // namespace steppe

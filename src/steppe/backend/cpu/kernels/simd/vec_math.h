#pragma once

// The functions of <cmath> on Vec<float> and Vec<double>, within 4 ULP over the whole range and
// right at NaN, infinities and zeros, and integer division and powers. Every target has fused
// multiply-add, so all give the same bits.

#include "steppe/backend/cpu/kernels/simd/vec_atan.h"
#include "steppe/backend/cpu/kernels/simd/vec_divide.h"
#include "steppe/backend/cpu/kernels/simd/vec_exp.h"
#include "steppe/backend/cpu/kernels/simd/vec_log.h"
#include "steppe/backend/cpu/kernels/simd/vec_pow.h"
#include "steppe/backend/cpu/kernels/simd/vec_trig.h"

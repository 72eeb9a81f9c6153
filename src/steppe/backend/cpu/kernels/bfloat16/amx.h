#pragma once

#include "steppe/backend/cpu/kernels/bfloat16/pairs.h"

// PairKernel::multiply on the tiles of Intel's AMX. Only the AVX-512 target defines these.
namespace steppe::detail::cpu::STEPPE_SIMD {

// A tile has up to this many rows, of this many pairs or floats.
inline constexpr int64_t kTileSide = 16;

void multiply_on_amx(const PairProduct& product);
// The same code, on a software model of the instructions.
void multiply_on_amx_model(const PairProduct& product);

}  // namespace steppe::detail::cpu::STEPPE_SIMD

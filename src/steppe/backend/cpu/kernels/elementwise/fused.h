#pragma once

#include "steppe/backend/cpu/kernels/simd/simd.h"

namespace steppe::detail::cpu::STEPPE_SIMD {

// Runs a call of kFusedKernel.
void fused(const KernelCall& call);

}  // namespace steppe::detail::cpu::STEPPE_SIMD

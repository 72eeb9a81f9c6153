#include "steppe/backend/cpu/backend.h"
#include "steppe/backend/cpu/kernels/simd/simd.h"

namespace steppe::detail::cpu::STEPPE_SIMD {

#define STEPPE_KERNEL_ADDRESS(name) &name,
extern const KernelFunction kKernels[] = {STEPPE_KERNELS(STEPPE_KERNEL_ADDRESS)};
#undef STEPPE_KERNEL_ADDRESS

}  // namespace steppe::detail::cpu::STEPPE_SIMD

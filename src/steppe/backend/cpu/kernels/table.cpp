#include "steppe/backend/calls/all.h"
#include "steppe/backend/cpu/backend.h"
#include "steppe/backend/cpu/kernels/simd/simd.h"
#include "steppe/backend/typed_call.h"

namespace steppe::detail::cpu::STEPPE_SIMD {

#define STEPPE_ENTRY(name, Struct) \
  table_entry<kernel::Struct, DeviceType::Cpu>([](const auto& call) { name(call); }),
extern constinit const KernelFunction kKernels[] = {STEPPE_KERNELS(STEPPE_ENTRY)};
#undef STEPPE_ENTRY

}  // namespace steppe::detail::cpu::STEPPE_SIMD

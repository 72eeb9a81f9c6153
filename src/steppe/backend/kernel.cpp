#include "steppe/backend/kernel.h"

#include <cstring>

#include "steppe/backend/calls/all.h"

namespace steppe::detail {
namespace {

template <KernelStruct K>
bool can_throw([[maybe_unused]] std::span<const std::byte> bytes) {
  if constexpr (K::kTraits.throws == Throws::IfChecked) {
    typename K::Params params;
    std::memcpy(&params, bytes.data(), sizeof(params));
    return K::is_checked(params);
  } else {
    return K::kTraits.throws != Throws::Never;
  }
}

}  // namespace

constinit const KernelTraits kKernelTraits[] = {
#define STEPPE_TRAITS(name, Struct) kernel::Struct::kTraits,
    STEPPE_KERNELS(STEPPE_TRAITS)
#undef STEPPE_TRAITS
};

bool can_throw(Kernel kernel, std::span<const std::byte> params) {
  static constexpr bool (*kTests[])(std::span<const std::byte>) = {
#define STEPPE_TEST(name, Struct) can_throw<kernel::Struct>,
      STEPPE_KERNELS(STEPPE_TEST)
#undef STEPPE_TEST
  };
  return kTests[static_cast<int>(kernel)](params);
}

}  // namespace steppe::detail

#pragma once

#include <cstddef>
#include <span>
#include <type_traits>
#include <utility>

#include "steppe/backend/kernel.h"

// From the operands of a call, in their order, to the names that its kernel's struct gives them.
namespace steppe::detail {

// The forms that a struct of operands can have, other than single operands alone.
template <template <class> class Fields>
concept ListAndOne = requires(List<int> list) {
  Fields<int>{list, 0};
};
template <template <class> class Fields>
concept ListAlone = !ListAndOne<Fields> && requires(List<int> list) {
  Fields<int>{list};
};

// Of a struct of single operands.
template <template <class> class Fields>
inline constexpr std::size_t kOperandCount = sizeof(Fields<int>) / sizeof(int);

// These functions are always inlined, so that no SIMD target's copy is linked into another's code.
template <template <class> class Fields, class T>
[[gnu::always_inline]] inline Fields<T&> name_operands(std::span<T> operands) {
  if constexpr (ListAndOne<Fields>) {
    return {operands.first(operands.size() - 1), operands.back()};
  } else if constexpr (ListAlone<Fields>) {
    return {operands};
  } else {
    return [&]<std::size_t... kPlace>(std::index_sequence<kPlace...>)
        __attribute__((always_inline)) {
      return Fields<T&>{operands[kPlace]...};
    }
    (std::make_index_sequence<kOperandCount<Fields>>());
  }
}

inline constexpr NoParams kNoParams;

// The call must be one of K.
template <class K>
[[gnu::always_inline]] inline CallOf<K> typed_call(const KernelCall& call) {
  using Params = typename K::Params;
  const void* params = call.params.data();
  if constexpr (std::is_same_v<Params, NoParams>) params = &kNoParams;
  return {call.kernel, *static_cast<const Params*>(params),
          name_operands<K::template Outputs>(call.outputs),
          name_operands<K::template Inputs>(call.inputs)};
}

// K's entry in a device's table: null if the device lacks the kernel. `Run` is a generic lambda, so
// that the function that it calls need not exist in that case.
template <class K, DeviceType kDevice, class Run>
constexpr KernelFunction table_entry(Run /*run*/) {
  if constexpr (has_kernel<K>(kDevice)) {
    return [](const KernelCall& call) { Run()(typed_call<K>(call)); };
  } else {
    return nullptr;
  }
}

}  // namespace steppe::detail

#pragma once

#include <array>
#include <bit>
#include <span>
#include <type_traits>

#include "steppe/backend/typed_call.h"
#include "steppe/core/function_ref.h"
#include "steppe/core/tensor.h"

namespace steppe::detail {

void launch_bytes(Kernel kernel, std::span<const std::byte> params, TensorRefs outputs,
                  TensorRefs inputs);

// The operands in their order.
template <template <class> class Fields>
auto flatten(const Fields<TensorRef>& fields) {
  if constexpr (ListAndOne<Fields>) {
    const auto& [list, last] = fields;
    SmallVector<TensorRef, 256> all(list);
    all.push_back(last);
    return all;
  } else if constexpr (ListAlone<Fields>) {
    const auto& [list] = fields;
    return list;
  } else if constexpr (kOperandCount<Fields> == 0) {
    return TensorRefs();
  } else {
    return std::bit_cast<std::array<TensorRef, kOperandCount<Fields>>>(fields);
  }
}

// The one door to the kernels. Checks that the operands share a device, runs the kernel there, and
// counts a write to each output. An undefined tensor is an absent operand.
template <KernelStruct K>
void launch(typename K::Params params, const typename K::template Outputs<TensorRef>& outputs,
            const typename K::template Inputs<TensorRef>& inputs) {
#if __has_builtin(__builtin_clear_padding)
  __builtin_clear_padding(&params);  // recordings are compared byte for byte
#endif
  const auto written = flatten<K::template Outputs>(outputs);
  const auto read = flatten<K::template Inputs>(inputs);
  launch_bytes(kKernelId<K>, std::as_bytes(std::span(&params, 1)), {written.data(), written.size()},
               {read.data(), read.size()});
}

template <KernelStruct K>
requires std::is_same_v<typename K::Params, NoParams>
void launch(const typename K::template Outputs<TensorRef>& outputs,
            const typename K::template Inputs<TensorRef>& inputs) {
  launch<K>({}, outputs, inputs);
}

// Whether the tensor's device has the kernel. Where it has not, an op may compose others. The meta
// device follows the CPU, so that its results have the same strides.
template <KernelStruct K>
bool has_kernel(const Tensor& tensor) {
  return has_kernel<K>(tensor.device().is_meta() ? DeviceType::Cpu : tensor.device().type);
}

// Throws for a type that can only be named.
Backend& backend_for(DeviceType type);

// An interpreter's global lock, which long kernels and waits give up.
struct HostLock {
  void* (*release)() = nullptr;
  void (*reacquire)(void* token) = nullptr;
};
void set_host_lock(HostLock lock);
void without_host_lock(FunctionRef<void()> work);

}  // namespace steppe::detail

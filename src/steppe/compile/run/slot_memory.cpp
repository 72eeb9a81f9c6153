#include "steppe/compile/run/slot_memory.h"

#include <cstring>

#include "steppe/autograd/autograd.h"
#include "steppe/dispatch/allocate.h"
#include "steppe/dispatch/host_storage.h"

namespace steppe::detail {

Tensor view_at(const Ref<Storage>& storage, const void* address, const Access& access) {
  auto impl = make_ref<TensorImpl>(storage, access.dtype);
  const std::byte* first = static_cast<const std::byte*>(address) + access.offset;
  if (first != storage->data()) {
    impl->offset = (first - storage->data()) / element_size(access.dtype);
  }
  impl->sizes.append(access.sizes);
  impl->strides.append(access.strides);
  impl->refresh_layout();
  return Tensor(std::move(impl));
}

SlotMemory::SlotMemory(const Segment& segment, const KnownTensors& known,
                       std::span<const Refill> refills)
    : segment_(segment), known_(known) {
  for (const Refill& refill : refills) {
    void* values = refilled_.emplace_back().bytes;
    std::memcpy(values, refill.recorded.data(), refill.recorded.size());
    refill.update(values);
  }
  for (const auto& [kind, which, device] : segment.slots) {
    Ref<Storage>& storage = storages_.emplace_back();
    if (kind == Slot::Kind::Refill) {
      addresses_.push_back(refilled_[which].bytes);
    } else if (kind == Slot::Kind::Fresh) {
      storage = device.is_cpu() ? allocate_host_storage(which)
                                : allocate({which}, DType::UInt8, device).impl().storage;
      addresses_.push_back(storage->data());
    } else {
      const TensorImpl& impl = known.all[which]->impl();
      storage = impl.storage;  // another thread may rebind the tensor while the plan runs
      addresses_.push_back(impl.data());
    }
  }
}

void SlotMemory::make_values(Results& tensors) const {
  for (const Value& value : segment_.values) {
    switch (value.kind) {
      case Value::Kind::Undefined: tensors.emplace_back(); break;
      case Value::Kind::Known: tensors.push_back(known_[value.index]); break;
      case Value::Kind::Repeat: tensors.push_back(tensors[value.index]); break;
      case Value::Kind::View: tensors.push_back(view(value.view)); break;
    }
    if (value.is_grad_leaf) requires_grad_(tensors.back());
  }
}

}  // namespace steppe::detail

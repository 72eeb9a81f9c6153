#pragma once

#include "steppe/compile/record/recording.h"

namespace steppe::detail {

using Results = SmallVector<Tensor, 16>;

// The elements that `access` names, counted from `address` in the storage.
Tensor view_at(const Ref<Storage>& storage, const void* address, const Access& access);

// The memory of one replay's slots.
class SlotMemory {
 public:
  SlotMemory(const Segment& segment, const KnownTensors& known, std::span<const Refill> refills);

  void* const* addresses() const { return addresses_.data(); }
  // Stands for a slot: it has its address and its version, and no elements.
  Tensor handle(int slot) const { return view({slot, 0, DType::UInt8, {0}, {1}}); }
  void make_values(Results& tensors) const;

 private:
  struct Values {
    alignas(double) std::byte bytes[Refill::kMostBytes];
  };

  Tensor view(const Access& access) const {
    return view_at(storages_[access.buffer], addresses_[access.buffer], access);
  }

  const Segment& segment_;
  const KnownTensors& known_;
  SmallVector<Values, 4> refilled_;
  SmallVector<Ref<Storage>, 64> storages_;
  SmallVector<void*, 64> addresses_;
};

}  // namespace steppe::detail

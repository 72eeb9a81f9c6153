#include "steppe/compile/run/workspace.h"

#include <algorithm>

#include "steppe/dispatch/allocate.h"

namespace steppe::detail {
namespace {

// Graphs are captured again when their arena moves, which small plans need not cause.
constexpr std::size_t kLeastDeviceBytes = std::size_t{256} << 10;

}  // namespace

void Workspace::Lane::grow_on_host(std::size_t bytes) {
  host_ = AlignedMemory(nullptr, {0});
  host_ = allocate_aligned(std::max(host_bytes_, bytes));
  host_bytes_ = host_.get_deleter().bytes;
}

std::byte* Workspace::Lane::device_arena_for(const Placement& placement) {
  const auto index = static_cast<std::size_t>(placement.device.index);
  if (devices_.size() <= index) devices_.resize(index + 1);
  Tensor& arena = devices_[index];
  const auto bytes =
      static_cast<std::int64_t>(std::max(placement.device_arena_bytes, kLeastDeviceBytes));
  if (!arena.defined() || arena.numel() < bytes) {
    arena = Tensor();
    arena = allocate({bytes}, DType::UInt8, placement.device);
  }
  return arena.impl().data();
}

std::shared_ptr<cpu::KeptForms> Workspace::kept_forms_of(const std::vector<Ref<Storage>>& sources) {
  std::vector<const Storage*> key;
  key.reserve(sources.size());
  for (const Ref<Storage>& source : sources) key.push_back(source.get());
  const std::lock_guard lock(kept_mutex_);
  std::weak_ptr<cpu::KeptForms>& entry = kept_[key];
  std::shared_ptr<cpu::KeptForms> forms = entry.lock();
  if (!forms) entry = forms = std::make_shared<cpu::KeptForms>(sources);
  return forms;
}

// Neither of these waits for the lock, since a forked child may lack the thread that holds it.
std::unique_ptr<Workspace::Lane> Workspace::take_spare() {
  const std::unique_lock lock(spares_mutex_, std::try_to_lock);
  if (!lock || spares_.empty()) return std::make_unique<Lane>();
  std::unique_ptr<Lane> spare = std::move(spares_.back());
  spares_.pop_back();
  return spare;
}

void Workspace::give_back(std::unique_ptr<Lane> spare) {
  const std::unique_lock lock(spares_mutex_, std::try_to_lock);
  if (lock) spares_.push_back(std::move(spare));
}

}  // namespace steppe::detail

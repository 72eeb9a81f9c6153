#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <utility>

#include "steppe/core/device.h"
#include "steppe/core/ref.h"

namespace steppe::detail {

// Memory that tensors view. A subclass gives it back in its destructor, from its own record of the
// block, since data() and bytes() follow a move.
class Storage : public RefCounted {
 public:
  Storage(void* data, std::size_t bytes, Device device)
      : device_(device), data_(static_cast<std::byte*>(data)), bytes_(bytes) {}

  std::byte* data() const { return owner_->data_; }
  std::size_t bytes() const { return owner_->bytes_; }
  Device device() const { return device_; }

  // The file by which other processes can map this memory, or -1.
  int shared_descriptor() const { return owner_->descriptor_; }

  // From now on every tensor on this storage, or on a second name of it, views `memory`, which is
  // new, no smaller, and filled by the caller. The old block stays allocated for as long as this
  // object lives, since an array or a running kernel may still point at it.
  void move_to(Ref<Storage> memory) {
    Storage& self = *owner_;
    self.data_ = memory->data_;
    self.bytes_ = memory->bytes_;
    self.descriptor_ = memory->descriptor_;
    self.borrowed_ |= memory->borrowed_;
    memory->kept_ = std::move(self.kept_);
    self.kept_ = std::move(memory);
    count_change();
  }

  // Borrowed memory has owners that no counter of ours sees. Writing to read-only memory may fault.
  bool is_borrowed() const { return borrowed_; }
  bool is_read_only() const { return read_only_; }
  void mark_borrowed() { borrowed_ = true; }
  void mark_read_only() { read_only_ = true; }

  // Counts writes, so that backward can refuse a saved tensor that has changed. Writes that race
  // may count as one, which still changes the number.
  std::uint64_t version() const { return version_.load(std::memory_order_relaxed); }
  void count_write() {
    version_.store(version() + 1, std::memory_order_relaxed);
    count_change();
  }

  // Unlike the version, this also counts writes through `.data`, and those that may have happened.
  // It tells whether the contents are as before, unless the memory is exposed.
  std::uint64_t changes() const { return owner_->changes_.load(std::memory_order_relaxed); }
  void count_change() { owner_->changes_.store(changes() + 1, std::memory_order_relaxed); }

  // Whether something other than a kernel can write the memory. An export lasts until it is ended,
  // and an address that was given out lasts for ever.
  bool is_exposed() const {
    return owner_->borrowed_ || owner_->addressed_ || owner_->exports_ > 0;
  }
  void mark_addressed() { owner_->addressed_.store(true, std::memory_order_relaxed); }
  void begin_export() { ++owner_->exports_; }
  void end_export() {
    count_change();
    --owner_->exports_;
  }

 protected:
  // For a second name of memory, with a version of its own. The subclass keeps `owner` alive.
  void share_changes_with(Storage& owner) { owner_ = &owner; }
  void mark_shared(int descriptor) { descriptor_ = descriptor; }

 private:
  Device device_;
  bool borrowed_ = false;
  bool read_only_ = false;
  std::atomic<bool> addressed_ = false;
  std::atomic<int> exports_ = 0;
  int descriptor_ = -1;
  Storage* owner_ = this;
  std::byte* data_;
  std::size_t bytes_;
  std::atomic<std::uint64_t> version_{0}, changes_{0};
  Ref<Storage> kept_;  // a chain of the blocks that it has moved to, the latest first
};

}  // namespace steppe::detail

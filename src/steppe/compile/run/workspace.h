#pragma once

#include <atomic>
#include <map>
#include <memory>
#include <mutex>
#include <vector>

#include "steppe/compile/run/frame.h"
#include "steppe/core/tensor.h"

namespace steppe::detail {

// What all plans of one function share: the memory for temporaries, in which nothing outlasts a
// replay, and the weights that their kernels have packed.
class Workspace {
 public:
  // What one replay at a time works in. It grows to suit the largest plan that has used it.
  class Lane {
   public:
    // Growing moves the memory.
    Scratch scratch_for(const Placement& placement) {
      const std::size_t bytes = placement.arena_bytes + HostFrame::kStagingBytes;
      if (host_.get_deleter().bytes < bytes) grow_on_host(bytes);
      return {host_.get(), placement.device.is_cpu() ? nullptr : device_arena_for(placement)};
    }

    // Between replays, a large arena waits in the allocator's cache. Other work can use it there,
    // and it goes back to the system if nothing does.
    void rest() {
      if (host_bytes_ >= kLeastLent && host_bytes_ <= kMostLent)
        host_ = AlignedMemory(nullptr, {0});
    }

   private:
    // A smaller one is not worth the trip, and the cache might not keep a larger one.
    static constexpr std::size_t kLeastLent = std::size_t{1} << 20,
                                 kMostLent = std::size_t{256} << 20;

    void grow_on_host(std::size_t bytes);
    std::byte* device_arena_for(const Placement& placement);

    AlignedMemory host_{nullptr, {0}};
    std::size_t host_bytes_ = 0;   // the most that a plan has needed
    std::vector<Tensor> devices_;  // by index
  };

  // Holds a lane that no other thread has.
  class Lease {
   public:
    explicit Lease(Workspace& workspace) : workspace_(workspace) {
      if (workspace.first_is_busy_.exchange(true, std::memory_order_acquire))
        spare_ = workspace.take_spare();
    }
    Lease(const Lease&) = delete;
    Lease& operator=(const Lease&) = delete;
    ~Lease() {
      lane().rest();
      if (spare_) {
        workspace_.give_back(std::move(spare_));
      } else {
        workspace_.first_is_busy_.store(false, std::memory_order_release);
      }
    }

    Lane& lane() const { return spare_ ? *spare_ : workspace_.first_; }
    bool is_first() const { return !spare_; }

   private:
    Workspace& workspace_;
    std::unique_ptr<Lane> spare_;
  };

  // The same for each plan that asks while another still holds it.
  std::shared_ptr<cpu::KeptForms> kept_forms_of(const std::vector<Ref<Storage>>& sources);

 private:
  std::unique_ptr<Lane> take_spare();
  void give_back(std::unique_ptr<Lane> spare);

  Lane first_;
  std::atomic<bool> first_is_busy_ = false;
  std::mutex spares_mutex_;
  std::vector<std::unique_ptr<Lane>> spares_;
  std::mutex kept_mutex_;
  std::map<std::vector<const Storage*>, std::weak_ptr<cpu::KeptForms>> kept_;
};

}  // namespace steppe::detail

#pragma once

#include <atomic>

#include "steppe/core/tensor.h"

namespace steppe::detail {

// Learns which tensors one thread uses, by identity. A kernel shows only their memory.
class UseWatcher {
 public:
  // It is about to be viewed, given to a kernel, or linked to autograd.
  virtual void uses(const Tensor& tensor) = 0;
  // A new tensor on the memory of one that was used.
  virtual void made(const Tensor& alias) = 0;
  virtual bool is_new(const Tensor& tensor) = 0;
  // Whether an op may take a shape from values, if it launches a kernel that throws for another.
  virtual bool assume_shape() = 0;

 protected:
  ~UseWatcher() = default;
};

inline std::atomic<int> watched_threads{0};
UseWatcher* thread_use_watcher();

// Null unless this thread is watched. Ops mostly pay only for the shared counter.
inline UseWatcher* use_watcher() {
  return watched_threads.load(std::memory_order_relaxed) ? thread_use_watcher() : nullptr;
}

inline void note_use(const Tensor& tensor) {
  if (UseWatcher* watcher = use_watcher()) [[unlikely]]
    watcher->uses(tensor);
}

class WatchedScope {
 public:
  explicit WatchedScope(UseWatcher* chosen);  // which may be null
  WatchedScope(const WatchedScope&) = delete;
  WatchedScope& operator=(const WatchedScope&) = delete;
  ~WatchedScope();

 private:
  UseWatcher* previous_;
};

}  // namespace steppe::detail

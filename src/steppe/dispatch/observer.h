#pragma once

#include <atomic>
#include <functional>
#include <string>

#include "steppe/backend/kernel.h"
#include "steppe/core/tensor.h"

namespace steppe::detail {

class Leaf;
class Node;

// Sees all that one thread does with tensors' memory and gradients, so that it can be replayed.
class Observer {
 public:
  virtual void allocated(const Storage& storage) = 0;
  // Called before a kernel runs. Returns whether it should.
  virtual bool launching(Kernel kernel, std::span<const std::byte> params, TensorRefs outputs,
                         TensorRefs inputs) = 0;

  // The host has written into a new tensor that a kernel may go on to write in part.
  virtual void filled_by_host(const Tensor& tensor) = 0;
  // The host is about to read the values, so what it does next may depend on them.
  virtual void reading(const Tensor& tensor) = 0;
  // Small host values that `refill` must update before each replay.
  virtual void varies(const Tensor& tensor, std::function<void(void*)> refill) = 0;

  // `.grad` is about to be read, or else replaced.
  virtual void touching_grad(Leaf& leaf, bool reads) = 0;
  // A backward pass has reached this node.
  virtual void visiting(const Node& node) = 0;

  // State that only its owner can see: a tensor that it keeps, and a condition for replays.
  virtual void captures(const Tensor& tensor) = 0;
  virtual void depends_on(std::function<bool()> condition) = 0;

  // Something that a replay cannot repeat. The reason reads on from "it": "seeds a generator".
  virtual void refuse(std::string reason) = 0;

  // The settings that schedulers change. An optimizer sets these, or empties them, before its step.
  std::function<double()> learning_rate, momentum;

 protected:
  ~Observer() = default;
};

inline std::atomic<int> observed_threads{0};
Observer* thread_observer();

// Null unless this thread is observed. Ops mostly pay only for the shared counter.
inline Observer* observer() {
  return observed_threads.load(std::memory_order_relaxed) ? thread_observer() : nullptr;
}

inline void note_read(const Tensor& tensor) {
  if (Observer* seen_by = observer()) seen_by->reading(tensor);
}

inline void note_unrepeatable(const char* reason) {
  if (Observer* seen_by = observer()) seen_by->refuse(reason);
}

class ObservedScope {
 public:
  explicit ObservedScope(Observer& chosen);
  ObservedScope(const ObservedScope&) = delete;
  ObservedScope& operator=(const ObservedScope&) = delete;
  ~ObservedScope();

 private:
  Observer* previous_;
};

}  // namespace steppe::detail

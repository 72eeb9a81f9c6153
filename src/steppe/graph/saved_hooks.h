#pragma once

#include "steppe/graph/node.h"

namespace steppe::detail {

// Chooses how the tensors that this thread's ops save for their gradients are kept.
class SavedTensorHooks {
 public:
  // The tensor has no history. The hooks are off during the call.
  virtual Ref<PackedTensor> pack(const Tensor& tensor) = 0;

 protected:
  ~SavedTensorHooks() = default;
};

inline constinit thread_local SavedTensorHooks* thread_saved_tensor_hooks = nullptr;

// Has the thread's hooks pack the tensor.
Ref<PackedTensor> pack_saved(const Tensor& tensor);

}  // namespace steppe::detail

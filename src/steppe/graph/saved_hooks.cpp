#include "steppe/graph/saved_hooks.h"

#include "steppe/backend/calls/elementwise.h"
#include "steppe/dispatch/allocate.h"
#include "steppe/dispatch/grad_mode.h"
#include "steppe/dispatch/launch.h"

namespace steppe::detail {

Ref<PackedTensor> pack_saved(const Tensor& tensor) {
  struct HooksOff {
    ~HooksOff() { thread_saved_tensor_hooks = hooks; }
    SavedTensorHooks* hooks = std::exchange(thread_saved_tensor_hooks, nullptr);
  } const off;
  const NoGrad no_grad;
  Ref<PackedTensor> packed = off.hooks->pack(alias(tensor));
  packed->type = TensorType(tensor);
  if (is_dense(tensor.sizes(), tensor.strides())) packed->dense_strides = Dims(tensor.strides());
  return packed;
}

Tensor PackedTensor::values(const char* node_name) {
  if (unpacked.defined()) return unpacked;
  Tensor result = alias(unpack());
  if (result.sizes() != IntList(type.sizes) || result.dtype() != type.dtype ||
      result.device() != type.device) {
    fail(node_name, ": saved a ", type.dtype, " tensor of shape ", type.sizes, " on ", type.device,
         ", but the unpack hook gave a ", result.dtype(), " one of shape ", result.sizes(), " on ",
         result.device());
  }
  // A backward kernel may count on the layout that its forward kernel wrote.
  if (!dense_strides.empty() && result.strides() != IntList(dense_strides)) {
    Tensor laid_out = allocate(type.sizes, dense_strides, type.dtype, type.device);
    launch<kernel::Copy>({laid_out}, {result});
    result = std::move(laid_out);
  }
  return unpacked = result;
}

}  // namespace steppe::detail

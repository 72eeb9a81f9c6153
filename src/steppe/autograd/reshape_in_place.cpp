#include "steppe/autograd/reshape_in_place.h"

#include "steppe/autograd/autograd.h"
#include "steppe/core/function_ref.h"
#include "steppe/dispatch/allocate.h"
#include "steppe/dispatch/observer.h"
#include "steppe/graph/graph.h"
#include "steppe/ops/shape/copy.h"
#include "steppe/ops/shape/view.h"

namespace steppe {

using namespace detail;

namespace {

Tensor become(const char* op, const Tensor& tensor, FunctionRef<Tensor()> make_view) {
  const bool computed = grad_fn_of(tensor) != nullptr;
  if (wants_grad(tensor) && !computed) {
    fail(op, ": a leaf tensor that requires grad is being used in an in-place operation");
  }
  // A grad_fn must give gradients of the new shape, whatever the mode.
  const GradMode mode(computed);
  const Tensor view = make_view();
  Leaf* leaf = existing_leaf(tensor);
  if (leaf && !computed) {
    set_data(tensor, view);
    return tensor;
  }
  TensorImpl& impl = tensor.impl();
  impl.sizes = view.impl().sizes;
  impl.strides = view.impl().strides;
  impl.refresh_layout();
  if (computed) set_grad_fn(tensor, edge_to(view));
  if (leaf) {
    leaf->grad = {};
    leaf->describe(tensor);
  }
  return tensor;
}

}  // namespace

Tensor t_(const Tensor& input) {
  return become("t_", input, [&] { return t(input); });
}

Tensor transpose_(const Tensor& input, std::int64_t dim0, std::int64_t dim1) {
  return become("transpose_", input, [&] { return transpose(input, dim0, dim1); });
}

Tensor squeeze_(const Tensor& input) {
  return become("squeeze_", input, [&] { return squeeze(input); });
}

Tensor squeeze_(const Tensor& input, IntList dims) {
  return become("squeeze_", input, [&] { return squeeze(input, dims); });
}

Tensor unsqueeze_(const Tensor& input, std::int64_t dim) {
  return become("unsqueeze_", input, [&] { return unsqueeze(input, dim); });
}

Tensor resize_(const Tensor& input, IntList sizes, MemoryFormat format) {
  const std::int64_t count = checked_numel("resize_", sizes);
  if (sizes == input.sizes() && format == MemoryFormat::Preserve) return input;
  if (input.requires_grad()) fail("resize_: cannot resize a tensor that requires grad");
  note_unrepeatable("resizes a tensor");
  const Storage& storage = *input.impl().storage;
  const std::int64_t held =
      static_cast<std::int64_t>(storage.bytes()) / element_size(input.dtype()) -
      input.storage_offset();
  Tensor memory = input;
  if (count > held) {
    if (storage.is_borrowed()) fail("resize_: cannot grow memory that belongs to another library");
    memory = allocate({count}, input.dtype(), input.device());
    if (held > 0) {
      copy_(alias(memory, {held}, {1}, 0), alias(input, {held}, {1}, input.storage_offset()));
    }
  }
  const Dims strides = format_strides(
      "resize_", sizes, format == MemoryFormat::Preserve ? MemoryFormat::Contiguous : format);
  set_data(input, alias(memory, sizes, strides, memory.storage_offset()));
  return input;
}

}  // namespace steppe

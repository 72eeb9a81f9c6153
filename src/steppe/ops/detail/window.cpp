#include "steppe/ops/detail/window.h"

#include "steppe/dispatch/allocate.h"
#include "steppe/dispatch/lowering.h"
#include "steppe/graph/graph.h"
#include "steppe/ops/detail/inplace.h"
#include "steppe/ops/index/index.h"
#include "steppe/ops/reduce/reduce.h"
#include "steppe/ops/shape/copy.h"
#include "steppe/ops/shape/factory.h"
#include "steppe/ops/shape/view.h"

namespace steppe::detail {
namespace {

Tensor alias_window(const Tensor& tensor, IntList sizes, const Window& window);

// The real view of a complex tensor's memory, or the complex view of a real one's.
Tensor alias_reinterpreted(const Tensor& tensor, IntList sizes, const Window& window) {
  const std::int64_t span = extent(tensor.sizes(), tensor.strides());
  const Tensor flat = alias(tensor, {span}, {1}, tensor.storage_offset());
  if (is_complex(tensor.dtype())) {
    return alias_window(parts_of(flat), sizes, {{}, window.strides, window.offset});
  }
  const std::int64_t start = tensor.storage_offset() + window.offset;
  if (window.offset < 0 || start % 2 != 0) {
    fail("backward: a complex view starts at an odd element of its base. Clone the view first.");
  }
  const Tensor pairs = alias(tensor, {(span - window.offset) / 2}, {1}, start / 2);
  pairs.impl().dtype = to_complex(tensor.dtype());
  return alias_window(pairs, sizes, {{}, window.strides, 0});
}

// Assigning to a base's `.data` can leave its older views outside it.
Tensor alias_window(const Tensor& tensor, IntList sizes, const Window& window) {
  if (window.reinterprets) return alias_reinterpreted(tensor, sizes, window);
  const std::int64_t reach = extent(sizes, window.strides);
  if (reach > 0 &&
      (window.offset < 0 || window.offset + reach > extent(tensor.sizes(), tensor.strides()))) {
    fail("backward: a view of shape ", sizes, " lies outside its base of shape ", tensor.sizes(),
         ", whose data was replaced after the view was made");
  }
  return alias(tensor, sizes, window.strides, tensor.storage_offset() + window.offset);
}

// The target's elements may overlap, as those of `unfold` do.
void add_overlapping(const Tensor& target, const Tensor& terms) {
  const NoGrad no_grad;
  if (!repeats_elements(target)) {
    add_(target, terms);
    return;
  }
  const std::int64_t reach = extent(target.sizes(), target.strides());
  const Tensor places = arange(0, reach, 1, {.device = target.device()});
  index_add_(alias(target, {reach}, {1}, target.storage_offset()), 0,
             flatten(alias(places, target.sizes(), target.strides(), 0)), flatten(terms));
}

}  // namespace

bool is_exclusive(const Tensor& tensor) {
  const TensorImpl& impl = tensor.impl();
  return impl.has_one_owner() && impl.storage->has_one_owner() && !impl.storage->is_borrowed() &&
         impl.requires_grad == static_cast<bool>(impl.grad_fn) &&
         (!impl.requires_grad || is_grad_enabled()) &&
         (impl.contiguous || is_dense(impl.sizes, impl.strides));
}

bool has_strides(const Tensor& tensor, IntList strides) {
  for (int d = 0; d < tensor.dim(); ++d) {
    if (tensor.sizes()[d] > 1 && tensor.strides()[d] != strides[d]) return false;
  }
  return true;
}

Tensor copy_with_strides(const Tensor& tensor, IntList strides) {
  return copy_(allocate(tensor.sizes(), strides, tensor.dtype(), tensor.device()), tensor);
}

Tensor view_window(const Tensor& tensor, IntList sizes, const Window& window) {
  Tensor part = alias_window(tensor, sizes, window);
  mark_view(part, tensor);
  if (wants_grad(tensor)) {
    record("AsStridedBackward0", {part}, {tensor}, {},
           [window](Backward& b) { b.give_window(0, b.grad(), window); });
  }
  return part;
}

void add_to_window(const Tensor& tensor, const Tensor& part, const Window& window) {
  if (part.numel() == 0) return;
  // Along an expanded dimension, every element of the part falls on the same one.
  Dims sizes(part.sizes());
  for (std::size_t d = 0; d < sizes.size(); ++d) {
    if (window.strides[d] == 0) sizes[d] = 1;
  }
  const Tensor summed = part.sizes() == sizes ? part : sum_to_size(part, sizes);
  add_overlapping(alias_window(tensor, sizes, window), summed);
  if (!wants_grad(summed)) return;
  record("AddToWindowBackward0", {tensor}, {tensor, summed}, {}, [window](Backward& b) {
    const Tensor grad = has_strides(b.grad(), window.layout)
                            ? b.grad()
                            : copy_with_strides(b.grad(), window.layout);
    if (b.wants(1)) b.give(1, view_window(grad, b.input_sizes(1), window));
    b.give(0, grad);
  });
}

Tensor zero_gradient(const TensorType& type) {
  return expand(zeros({}, {.dtype = type.dtype, .device = type.device}), type.sizes);
}

}  // namespace steppe::detail

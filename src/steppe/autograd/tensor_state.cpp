// A tensor's own part in autograd: whether it records, its gradient, and its hooks.
#include <algorithm>
#include <utility>

#include "steppe/autograd/autograd.h"
#include "steppe/autograd/data_alias.h"
#include "steppe/core/use_watcher.h"
#include "steppe/dispatch/observer.h"
#include "steppe/graph/graph.h"

namespace steppe {

using namespace detail;

namespace {

// Its views, if it has any, then take their grad_fn from it anew.
void make_own_base(TensorImpl& impl) {
  impl.base = {};
  impl.view_kind = ViewKind::Tracked;
  ++impl.grad_fn_epoch;
}

// Gradient kernels trust the shape at the end of an edge, so graphs recorded with the old shape
// keep the old leaf, which refuses their gradients.
void replace_leaf(const Tensor& tensor) {
  const Ref<Leaf> old = Ref<Leaf>::share(existing_leaf(tensor));
  tensor.impl().leaf = {};
  Leaf& leaf = ensure_leaf(tensor);
  leaf.grad = std::exchange(old->grad, {});
  leaf.hooks = std::move(old->hooks);
  leaf.accepts_grad = old->accepts_grad;
  const auto refuse = [sizes = Dims(tensor.sizes())](const Tensor& gradient) -> Tensor {
    fail("backward: a leaf had shape ", gradient.sizes(), " when it was used, but its data has ",
         "since been replaced with one of shape ", sizes);
  };
  old->ensure_hooks().hooks.push_back({0, std::make_shared<NodeHooks::Function>(refuse)});
}

}  // namespace

bool is_leaf(const Tensor& tensor) { return grad_fn_of(tensor) == nullptr; }

Tensor requires_grad_(const Tensor& tensor, bool requires_grad) {
  note_use(tensor);
  if (tensor.requires_grad() == requires_grad) return tensor;
  if (!is_leaf(tensor)) {
    fail("requires_grad_: only a leaf can stop requiring grad. Use detach() on a computed tensor.");
  }
  if (!is_differentiable(tensor.dtype())) {
    fail("requires_grad_: only floating and complex tensors can require gradients, but got ",
         tensor.dtype());
  }
  if (requires_grad) make_own_base(tensor.impl());
  tensor.impl().requires_grad = requires_grad;
  ensure_leaf(tensor).accepts_grad = requires_grad;
  return tensor;
}

Tensor grad_of(const Tensor& tensor) {
  note_use(tensor);
  if (Observer* seen_by = observer()) seen_by->touching_grad(ensure_leaf(tensor), true);
  const Leaf* leaf = existing_leaf(tensor);
  return leaf ? leaf->grad : Tensor();
}

void set_grad(const Tensor& tensor, const Tensor& gradient) {
  note_use(tensor);
  note_use(gradient);
  if (Observer* seen_by = observer()) seen_by->touching_grad(ensure_leaf(tensor), false);
  if (!gradient.defined()) {
    if (Leaf* leaf = existing_leaf(tensor)) leaf->grad = {};
    return;
  }
  if (gradient.is_same(tensor)) fail("grad: a tensor cannot be its own gradient");
  if (gradient.sizes() != tensor.sizes() || gradient.dtype() != tensor.dtype() ||
      gradient.device() != tensor.device()) {
    fail("grad: expected a ", tensor.dtype(), " gradient of shape ", tensor.sizes(), " on ",
         tensor.device(), ", but got a ", gradient.dtype(), " one of shape ", gradient.sizes(),
         " on ", gradient.device());
  }
  ensure_leaf(tensor).grad = gradient;
}

void retain_grad(const Tensor& tensor) {
  if (!tensor.requires_grad()) fail("retain_grad: the tensor does not require grad");
  Node* node = grad_fn_of(tensor);
  if (!node) return;
  note_unrepeatable("calls retain_grad");
  Leaf* holder = &ensure_leaf(tensor);
  auto& retained = node->ensure_hooks().retained;
  if (std::ranges::none_of(retained, [&](auto& entry) { return entry.holder.get() == holder; })) {
    retained.push_back({tensor.impl().output_index, Ref<Leaf>::share(holder)});
  }
}

void set_data(const Tensor& tensor, const Tensor& data) {
  if (tensor.is_same(data)) return;
  note_use(tensor);
  note_use(data);
  // A lazy module's empty parameter gets its shape once, which the guards see.
  if (tensor.sizes() != data.sizes() && existing_leaf(tensor) && tensor.numel() > 0) {
    note_unrepeatable("gives a leaf data of another shape");
  }
  if (tensor.requires_grad() && !is_differentiable(data.dtype())) {
    fail("data: a tensor that requires grad needs floating or complex data, but got ",
         data.dtype());
  }
  const bool reshaped = tensor.sizes() != data.sizes();
  // This also lets a view catch up with its base before it lets go of it.
  if (grad_fn_of(tensor) && reshaped) {
    fail("data: a computed tensor of shape ", tensor.sizes(), " cannot take data of shape ",
         data.sizes(), ". Use detach() first.");
  }
  TensorImpl& impl = tensor.impl();
  const TensorImpl& from = data.impl();
  impl.base = {};
  impl.view_kind = ViewKind::Tracked;
  impl.dtype = from.dtype;
  impl.device = from.device;
  impl.offset = from.offset;
  impl.sizes = from.sizes;
  impl.strides = from.strides;
  impl.refresh_layout();
  impl.storage = original_storage(data);
  Leaf* leaf = existing_leaf(tensor);
  if (!leaf) return;
  if (reshaped) return replace_leaf(tensor);
  leaf->describe(tensor);
}

Tensor detach_(const Tensor& tensor) {
  note_use(tensor);
  if (base_of(tensor).defined()) fail("detach_: cannot detach a view in place. Use detach().");
  TensorImpl& impl = tensor.impl();
  if (impl.grad_fn) impl.leaf = {};
  if (Leaf* leaf = existing_leaf(tensor)) leaf->accepts_grad = false;
  impl.grad_fn = {};
  impl.requires_grad = false;
  return tensor;
}

HookHandle register_hook(const Tensor& tensor, std::function<Tensor(const Tensor&)> hook) {
  if (!tensor.requires_grad()) fail("register_hook: the tensor does not require grad");
  note_unrepeatable("registers a hook");
  const Edge edge = edge_to(tensor);
  auto& hooks = edge.node->ensure_hooks().hooks;
  std::erase_if(hooks, [](const NodeHooks::Hook& entry) { return !*entry.function; });
  hooks.push_back({edge.output, std::make_shared<NodeHooks::Function>(std::move(hook))});
  HookHandle handle;
  // Weak, so that a handle keeps neither the graph nor the hook alive.
  handle.remove_ = [weak = std::weak_ptr(hooks.back().function)] {
    if (const auto function = weak.lock()) *function = nullptr;
  };
  return handle;
}

void HookHandle::remove() {
  if (remove_) remove_();
}

}  // namespace steppe

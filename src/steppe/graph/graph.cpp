#include "steppe/graph/graph.h"

#include <algorithm>

#include "steppe/core/use_watcher.h"
#include "steppe/dispatch/observer.h"
#include "steppe/graph/anomaly.h"
#include "steppe/graph/saved_hooks.h"

#include <atomic>

namespace steppe::detail {
namespace {

std::atomic<std::uint64_t> last_sequence{0};
const Tensor kAbsent;

Node* stored_grad_fn(const TensorImpl& impl) { return static_cast<Node*>(impl.grad_fn.get()); }

void save(Node& node, const Tensor& tensor, TensorRefs outputs) {
  Node::Saved& entry = node.saved.emplace_back();
  if (!tensor.defined()) return;
  const TensorImpl& impl = tensor.impl();
  entry.version = impl.storage->version();
  for (std::size_t i = 0; i < outputs.size() && is_differentiable(impl.dtype); ++i) {
    if (outputs[i]->is_same(tensor)) entry.own_output = static_cast<int>(i);
  }
  if (thread_saved_tensor_hooks && !impl.is_number) [[unlikely]] {
    entry.packed = pack_saved(tensor);
  } else {
    entry.values = impl.is_number ? tensor : alias(tensor);
  }
  if (entry.own_output < 0) entry.edge = edge_to(tensor);
}

// The base has a new grad_fn, so the view's becomes "this window of the base".
[[gnu::noinline]] void refresh_view(const Tensor& view) {
  TensorImpl& impl = view.impl();
  const Tensor base(impl.base);
  if (impl.view_kind == ViewKind::OneOfSeveral) {
    fail("a custom function returned a view whose base was then modified in place, which would ",
         "bypass its backward. Return a clone from the function.");
  }
  impl.grad_fn_epoch = base.impl().grad_fn_epoch;
  if (!base.requires_grad()) return;
  record(
      "AsStridedBackward0", {view}, {base}, {},
      [window = window_in_base(view, base)](Backward& b) { b.give_window(0, b.grad(), window); });
}

// `.data = ...` on the base leaves its views with the old memory.
bool follows_base(const TensorImpl& impl) {
  return impl.base && impl.base->storage.get() == impl.storage.get();
}

}  // namespace

std::uint64_t newest_sequence() { return last_sequence.load(std::memory_order_relaxed); }

bool has_live_hooks(const Node& node) {
  return node.hooks && std::ranges::any_of(node.hooks->hooks, [](const NodeHooks::Hook& hook) {
           return static_cast<bool>(*hook.function);
         });
}

const Tensor& saved_if(bool needed, const Tensor& tensor) { return needed ? tensor : kAbsent; }

void connect(const Ref<Node>& node, TensorRefs outputs, TensorRefs inputs, TensorRefs saved) {
  for (const Tensor& input : inputs) node->edges.emplace_back(edge_to(input));
  for (const Tensor& tensor : saved) save(*node, tensor, outputs);
  if (is_anomaly_enabled() && describe_call_stack) [[unlikely]] {
    node->ensure_hooks().call_stack = describe_call_stack();
  }
  // Numbered last, since bringing a view up to date above makes a node.
  node->sequence = last_sequence.fetch_add(1, std::memory_order_relaxed) + 1;
  for (const Tensor& output : outputs) {
    const auto index = static_cast<std::uint32_t>(node->outputs.size());
    if (!output.defined()) {
      node->outputs.emplace_back();
      continue;
    }
    node->outputs.emplace_back(output);
    if (is_differentiable(output.dtype())) set_grad_fn(output, {node, index});
  }
}

Node* grad_fn_of(const Tensor& tensor) {
  const TensorImpl& impl = tensor.impl();
  if (impl.base && impl.grad_fn_epoch != impl.base->grad_fn_epoch &&
      impl.view_kind != ViewKind::MadeWithoutGrad && follows_base(impl)) {
    refresh_view(tensor);
  }
  return stored_grad_fn(impl);
}

void set_grad_fn(const Tensor& tensor, Edge edge) {
  TensorImpl& impl = tensor.impl();
  // retain_grad follows the tensor to its newest value.
  if (Node* old = stored_grad_fn(impl); old && old->hooks && impl.leaf) {
    const auto is_ours = [&](const auto& entry) { return entry.holder.get() == impl.leaf.get(); };
    if (std::erase_if(old->hooks->retained, is_ours) > 0) {
      edge.node->ensure_hooks().retained.push_back(
          {edge.output, Ref<Leaf>::share(existing_leaf(tensor))});
    }
  }
  impl.requires_grad = true;
  impl.output_index = edge.output;
  impl.grad_fn = std::move(edge.node);
}

Edge edge_to(const Tensor& tensor) {
  if (!requires_grad(tensor)) return {};
  note_use(tensor);
  if (Node* node = grad_fn_of(tensor)) return {Ref<Node>::share(node), tensor.impl().output_index};
  return {Ref<Node>::share(&ensure_leaf(tensor)), 0};
}

Leaf& ensure_leaf(const Tensor& tensor) {
  if (!tensor.impl().leaf) tensor.impl().leaf = make_ref<Leaf>(tensor);
  return *existing_leaf(tensor);
}

void mark_view(const Tensor& view, const Tensor& source, ViewKind kind) {
  TensorImpl& impl = view.impl();
  TensorImpl& from = source.impl();
  const bool is_view = from.base && follows_base(from);
  impl.base = is_view ? from.base : Ref<TensorImpl>::share(&from);
  impl.grad_fn_epoch = impl.base->grad_fn_epoch;
  if (kind == ViewKind::Tracked) {
    kind = !is_grad_enabled() ? ViewKind::MadeWithoutGrad : is_view ? from.view_kind : kind;
  }
  impl.view_kind = kind;
}

Tensor base_of(const Tensor& tensor) {
  return follows_base(tensor.impl()) ? Tensor(tensor.impl().base) : Tensor();
}

Window window_in_base(const Tensor& view, const Tensor& base) {
  if (is_complex(view.dtype()) != is_complex(base.dtype())) {
    const auto start = [](const Tensor& tensor) {
      return tensor.storage_offset() * (is_complex(tensor.dtype()) ? 2 : 1);
    };
    return {base.impl().strides, view.impl().strides, start(view) - start(base), true};
  }
  return {base.impl().strides, view.impl().strides, view.storage_offset() - base.storage_offset()};
}

}  // namespace steppe::detail

void steppe::set_detect_anomaly(bool enabled, bool check_nan) {
  detail::note_unrepeatable("sets anomaly detection");
  detail::anomaly_enabled = enabled;
  detail::anomaly_checks_nan = check_nan;
}

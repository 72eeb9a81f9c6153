#pragma once

#include <utility>

#include "steppe/dispatch/grad_mode.h"
#include "steppe/graph/node.h"

namespace steppe::detail {

inline bool requires_grad(const Tensor& tensor) {
  return tensor.defined() && tensor.requires_grad();
}

// Whether an op on these inputs must record itself.
template <class... Tensors>
bool wants_grad(const Tensors&... inputs) {
  return (requires_grad(inputs) || ...) && is_grad_enabled();
}

// For a `saved` list: holds on to the tensor only if some gradient will read it.
const Tensor& saved_if(bool needed, const Tensor& tensor);

// Makes `node` the grad_fn of the floating and complex outputs. Any tensor may be undefined, and
// `saved` may name outputs.
void connect(const Ref<Node>& node, TensorRefs outputs, TensorRefs inputs, TensorRefs saved);

template <class Gradient>
class GradientNode final : public Node {
 public:
  GradientNode(const char* node_name, Gradient gradient)
      : Node(node_name), gradient_(std::move(gradient)) {}
  void apply(Backward& backward) override { gradient_(backward); }

 private:
  Gradient gradient_;
};

// Records an op, after its kernel has run. `gradient(Backward&)` is written in ops, which gives
// second derivatives. It reaches tensors through `saved`, and never captures one.
template <class Gradient>
void record(const char* name, TensorRefs outputs, TensorRefs inputs, TensorRefs saved,
            Gradient gradient) {
  connect(make_ref<GradientNode<Gradient>>(name, std::move(gradient)), outputs, inputs, saved);
}

// The node that made the tensor, brought up to date for a view; null for a leaf.
Node* grad_fn_of(const Tensor& tensor);
void set_grad_fn(const Tensor& tensor, Edge edge);
Edge edge_to(const Tensor& tensor);

inline Leaf* existing_leaf(const Tensor& tensor) {
  return static_cast<Leaf*>(tensor.impl().leaf.get());
}
Leaf& ensure_leaf(const Tensor& tensor);

// Ties a new alias of `source` to the base, so that a write to either rewrites both grad_fns.
void mark_view(const Tensor& view, const Tensor& source, ViewKind kind = ViewKind::Tracked);
// The base whose grad_fn a view shares, or an undefined tensor.
Tensor base_of(const Tensor& tensor);
Window window_in_base(const Tensor& view, const Tensor& base);

// Nodes made from now on have a higher sequence.
std::uint64_t newest_sequence();

bool has_live_hooks(const Node& node);

}  // namespace steppe::detail

#include "steppe/graph/node.h"

#include "steppe/dispatch/grad_mode.h"

namespace steppe::detail {
namespace {

// Freeing a node frees those that it leads to. Past this depth they wait in a list instead, so that
// a long chain cannot overflow the stack.
constexpr int kDeepestRecursion = 32;

struct Teardown {
  int depth;
  Node* waiting;
};
thread_local Teardown teardown;

}  // namespace

Node::~Node() = default;

void Node::destroy() noexcept {
  Teardown& state = teardown;
  if (state.depth >= kDeepestRecursion) {
    next_to_destroy_ = std::exchange(state.waiting, this);
    return;
  }
  ++state.depth;
  delete this;
  while (state.depth == 1 && state.waiting) {
    delete std::exchange(state.waiting, state.waiting->next_to_destroy_);
  }
  --state.depth;
}

Tensor Node::unpack(std::size_t index) {
  if (saved_released) {
    fail(name, ": trying to backward through the graph a second time, but its saved tensors were ",
         "freed by the first. Pass retain_graph=True to the earlier call.");
  }
  const Saved& entry = saved[index];
  if (!entry.values.defined() && !entry.packed) return {};
  // The hook may run a backward pass that releases the entry.
  Tensor values = entry.packed ? Ref(entry.packed)->values(name) : entry.values;
  if (entry.values.defined() && values.impl().storage->version() != entry.version) {
    fail(name, ": a ", values.dtype(), " tensor of shape ", values.sizes(),
         " that the gradient needs has been modified by an inplace operation since it was saved");
  }
  const bool is_output = entry.own_output >= 0;
  if ((!is_output && !entry.edge.node) || !is_grad_enabled()) return values;

  Tensor result = alias(values);
  TensorImpl& impl = result.impl();
  impl.requires_grad = true;
  impl.grad_fn = is_output ? Ref<Node>::share(this) : entry.edge.node;
  impl.output_index = is_output ? entry.own_output : entry.edge.output;
  return result;
}

void Node::release_saved() {
  // A number holds no memory worth freeing, and PyTorch lets such a node run again.
  for (Saved& entry : saved) {
    if (!entry.packed && (!entry.values.defined() || entry.values.impl().is_number)) continue;
    entry = {};
    saved_released = true;
  }
}

void Node::drop_unpacked() {
  for (const Saved& entry : saved) {
    if (entry.packed) entry.packed->unpacked = {};
  }
}

NodeHooks& Node::ensure_hooks() {
  if (!hooks) hooks = std::make_unique<NodeHooks>();
  return *hooks;
}

Leaf::Leaf(const Tensor& tensor) : Node("AccumulateGrad") { describe(tensor); }

void Leaf::describe(const Tensor& tensor) {
  outputs.clear();
  outputs.emplace_back(tensor);
  // A gradient laid out as its tensor is keeps the optimizer on its fastest path.
  const bool dense = is_dense(tensor.sizes(), tensor.strides());
  grad_strides = dense ? tensor.impl().strides : contiguous_strides(tensor.sizes());
}

}  // namespace steppe::detail

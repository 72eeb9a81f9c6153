#pragma once

#include "steppe/graph/node.h"

// What custom functions in C++ and in Python share.
namespace steppe::detail {

// A node whose gradient is the user's code, which may keep state and have effects.
class CustomNode : public Node {
 public:
  using Node::Node;

  // Whether `apply` needs only its argument and constants, so that it can serve other calls.
  bool is_reusable = false;
};

// What a custom forward did. Entries of `inputs` and `outputs` that are not tensors are undefined.
struct CustomCall {
  using Tensors = SmallVector<Tensor, 4>;

  Tensors inputs;
  Tensors outputs;
  Tensors saved;
  Tensors dirty;  // inputs that it wrote to
  Tensors non_differentiable;
};

// Makes `node` the outputs' grad_fn. An output that already has a grad_fn is replaced by a view.
void connect_custom(const Ref<Node>& node, CustomCall& call);

// The gradient of an output, or zeros if nothing used it.
Tensor grad_or_zeros(const Backward& backward, const Node& node, std::size_t output);

}  // namespace steppe::detail

#include "steppe/autograd/function.h"

#include <algorithm>

#include "steppe/autograd/custom_node.h"
#include "steppe/graph/graph.h"
#include "steppe/ops/detail/inplace.h"
#include "steppe/ops/shape/factory.h"

namespace steppe {
namespace detail {
namespace {

bool contains(std::span<const Tensor> tensors, const Tensor& tensor) {
  return std::ranges::any_of(tensors, [&](const Tensor& other) { return other.is_same(tensor); });
}

// Makes an output fit to take the function's grad_fn, which must not displace another.
void claim(Tensor& output, std::span<const Tensor> inputs, std::span<const Tensor> earlier) {
  TensorImpl& impl = output.impl();
  if (output.requires_grad() || contains(inputs, output) || contains(earlier, output)) {
    Tensor view = alias(output);
    mark_view(view, output, ViewKind::OneOfSeveral);
    output = std::move(view);
  } else if (impl.base && impl.base->has_one_owner()) {
    impl.base = {};  // a view of a temporary is as good as a new tensor
    impl.view_kind = ViewKind::Tracked;
  } else if (impl.base) {
    impl.view_kind = ViewKind::OneOfSeveral;
  }
}

using Refs = SmallVector<TensorRef, 4>;

Refs refs_of(std::span<const Tensor> tensors) {
  Refs refs;
  for (const Tensor& tensor : tensors) refs.emplace_back(tensor);
  return refs;
}

class FunctionNode final : public CustomNode {
 public:
  explicit FunctionNode(const CustomFunction& function)
      : CustomNode("CustomFunctionBackward"), backward_(function.backward) {}

  void apply(Backward& b) override {
    std::vector<Tensor> gradients;
    std::vector<Tensor> tensors;
    for (std::size_t i = 0; i < outputs.size(); ++i)
      gradients.push_back(grad_or_zeros(b, *this, i));
    {
      const GradMode with_grad(true);  // backward may turn grad mode on and differentiate them
      for (std::size_t i = 0; i < saved.size(); ++i) tensors.push_back(unpack(i));
    }
    std::vector<Tensor> results = backward_(gradients, tensors);
    if (results.size() != edges.size()) {
      fail(name, ": expected ", edges.size(), " gradients, but got ", results.size());
    }
    for (std::size_t i = 0; i < results.size(); ++i) b.give(i, std::move(results[i]));
  }

 private:
  decltype(CustomFunction::backward) backward_;
};

}  // namespace

void connect_custom(const Ref<Node>& node, CustomCall& call) {
  for (const Tensor& tensor : call.dirty) {
    if (!contains(call.inputs, tensor) || !contains(call.outputs, tensor)) {
      fail(node->name, ": a tensor marked dirty must be both an input and an output");
    }
    check_writable(node->name, tensor, true);
    tensor.impl().storage->count_write();
  }
  // `connect` gets a stand-in for an output with no gradient, so that the node knows its type.
  CustomCall::Tensors connected;
  for (std::size_t i = 0; i < call.outputs.size(); ++i) {
    Tensor& output = call.outputs[i];
    if (output.defined() && contains(call.non_differentiable, output)) {
      if (output.requires_grad()) output = alias(output);
      connected.push_back(alias(output));
      continue;
    }
    if (output.defined() && is_differentiable(output.dtype()) && !contains(call.dirty, output)) {
      claim(output, call.inputs, {call.outputs.data(), i});
    }
    connected.push_back(output);
  }
  connect(node, refs_of(connected), refs_of(call.inputs), refs_of(call.saved));
  for (const Tensor& tensor : call.dirty) rewrite_grad_fn(tensor);
}

Tensor grad_or_zeros(const Backward& backward, const Node& node, std::size_t output) {
  if (backward.grad(output).defined()) return backward.grad(output);
  const TensorType& type = node.outputs[output];
  return zeros(type.sizes, {.dtype = type.dtype, .device = type.device});
}

}  // namespace detail

CustomFunction::Tensors CustomFunction::operator()(const Tensors& inputs) const {
  if (!forward || !backward) detail::fail("CustomFunction: expected both a forward and a backward");
  Tensors saved;
  Tensors outputs;
  {
    const NoGrad no_grad;
    outputs = forward(inputs, saved);
  }
  if (!is_grad_enabled() || std::ranges::none_of(inputs, detail::requires_grad)) return outputs;
  detail::CustomCall call;
  call.inputs.append(inputs);
  call.outputs.append(outputs);
  call.saved.append(saved);
  detail::connect_custom(detail::make_ref<detail::FunctionNode>(*this), call);
  return {call.outputs.begin(), call.outputs.end()};
}

}  // namespace steppe

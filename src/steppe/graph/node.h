#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "steppe/core/tensor.h"

namespace steppe::detail {

class Backward;
class Leaf;
struct NodeHooks;

// What a gradient must look like.
struct TensorType {
  TensorType() = default;
  explicit TensorType(const Tensor& tensor)
      : sizes(tensor.impl().sizes), dtype(tensor.dtype()), device(tensor.device()) {}

  Dims sizes;
  DType dtype = DType::Float32;
  Device device;
};

// A saved tensor in the form that hooks chose for it: see saved_hooks.h.
class PackedTensor : public RefCounted {
 public:
  // Unpacks it, unless this run of its node already has.
  Tensor values(const char* node_name);

  TensorType type;
  Dims dense_strides;  // empty unless it was dense
  Tensor unpacked;

 private:
  virtual Tensor unpack() = 0;
};

// One step of the backward pass: it turns the gradients of an op's outputs into those of its
// inputs.
class Node : public RefCounted {
 public:
  // Where an input's gradient goes. No node: the input needs none.
  struct Edge {
    Ref<Node> node;
    std::uint32_t output = 0;
  };

  // The memory is held apart from the grad_fn, so that no tensor can come to own itself.
  struct Saved {
    Tensor values;
    Edge edge;
    std::uint64_t version = 0;
    int own_output = -1;            // which of this node's outputs it is, if any
    Ref<PackedTensor> packed = {};  // in place of `values`
  };

  explicit Node(const char* node_name) : name(node_name) {}

  virtual void apply(Backward& backward) = 0;

  // Throws if the tensor was freed or overwritten. It has its grad_fn while grad mode is on.
  Tensor unpack(std::size_t index);
  void release_saved();
  // For a node that may run again: leaves its packed tensors packed.
  void drop_unpacked();
  NodeHooks& ensure_hooks();

  const char* name;
  std::uint64_t sequence = 0;  // above that of every node it leads to; 0 for a Leaf
  SmallVector<Edge, 3> edges;
  SmallVector<TensorType, 1> outputs;
  SmallVector<Saved, 3> saved;
  bool saved_released = false;
  std::unique_ptr<NodeHooks> hooks;

 protected:
  ~Node() override;
  void destroy() noexcept override;

 private:
  Node* next_to_destroy_ = nullptr;
};

using Edge = Node::Edge;

// Holds a tensor's `.grad`, and is where the edges to a leaf end. It does not own the tensor.
class Leaf final : public Node {
 public:
  explicit Leaf(const Tensor& tensor);
  void apply(Backward& /*backward*/) override {}
  void describe(const Tensor& tensor);

  Tensor grad;
  Dims grad_strides;
  bool accepts_grad = true;  // false once the tensor has stopped requiring one
};

struct NodeHooks {
  using Function = std::function<Tensor(const Tensor&)>;
  struct Hook {
    std::uint32_t output;
    std::shared_ptr<Function> function;  // emptied when the hook is removed
  };
  struct Retained {
    std::uint32_t output;
    Ref<Leaf> holder;
  };

  std::vector<Hook> hooks;
  std::vector<Retained> retained;
  std::string call_stack;  // of the forward op, under anomaly detection
};

// A strided part of a tensor whose own strides are `layout`.
struct Window {
  Dims layout;
  Dims strides;
  std::int64_t offset = 0;
  // Whether one of the part and the tensor is complex and the other real. The strides then count
  // the part's elements, and the offset real numbers.
  bool reinterprets = false;
};

// What a gradient function sees. The engine sums a gradient over broadcast dimensions and converts
// it to the input's dtype, so a function need do neither.
class Backward {
 public:
  // The gradient of an output. Only an op with several outputs can find one undefined.
  const Tensor& grad(std::size_t output = 0) const { return grads_[output]; }
  Tensor saved(std::size_t index) const { return node_->unpack(index); }

  bool wants(std::size_t input) const { return targets_[input] >= 0; }
  // Known only for inputs that are wanted.
  const TensorType& input_type(std::size_t input) const {
    const Edge& edge = node_->edges[input];
    return edge.node->outputs[edge.output];
  }
  IntList input_sizes(std::size_t input) const { return input_type(input).sizes; }

  // Does nothing for an undefined gradient or an unwanted input.
  virtual void give(std::size_t input, Tensor gradient) = 0;
  // A gradient that is zero outside the window, at the cost of the window alone.
  virtual void give_window(std::size_t input, const Tensor& gradient, const Window& window) = 0;

 protected:
  ~Backward() = default;

  Node* node_ = nullptr;
  const Tensor* grads_ = nullptr;
  const std::int32_t* targets_ = nullptr;
};

}  // namespace steppe::detail

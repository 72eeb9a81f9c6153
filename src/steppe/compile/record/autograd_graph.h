#pragma once

#include <functional>
#include <optional>
#include <span>
#include <unordered_set>
#include <vector>

#include "steppe/compile/record/trace.h"
#include "steppe/graph/node.h"

// The autograd graph behind a call's results, in terms that hold for any replay.
namespace steppe::detail {

// One output of a node, or one of a list of tensors.
struct Link {
  static constexpr int kNowhere = -1, kOutside = -2;

  bool operator==(const Link&) const = default;

  int node = kNowhere;  // or kOutside
  int index = 0;
};

// The ops that exactly the same results lead to. A replay makes one node of them. No gradient
// passes a result inside such a node, and a pass from any result frees just what it would eagerly.
struct Subgraph {
  // A link here names one of `ops`, or one of `exits`.
  struct Saved {
    bool operator==(const Saved& other) const;

    Access view = {};      // whose `buffer` is among `slots`
    Tensor constant = {};  // in place of a view
    Link edge = {};
    bool is_stale = false;     // the call wrote to it afterwards
    bool is_versioned = true;  // not one that was taken through `.data`
  };
  struct Op {
    bool operator==(const Op& other) const;

    Ref<Node> gradient = {};  // the recorded node, for its `apply` alone; null for a custom one
    std::vector<TensorType> outputs = {};
    std::vector<Link> edges = {};
    std::vector<Saved> saved = {};
    bool is_released = false;
  };

  bool operator==(const Subgraph&) const = default;

  std::vector<Op> ops;        // the oldest first
  std::vector<Link> outputs;  // those of its ops that results or other subgraphs lead to
  std::vector<Link> exits;    // to outputs of earlier subgraphs, or to known tensors
  std::vector<int> slots;     // of the forward segment
};

struct AutogradGraph {
  struct Result {
    bool operator==(const Result&) const = default;

    int value;
    Link output;  // of a subgraph
  };

  bool operator==(const AutogradGraph&) const = default;

  std::vector<Subgraph> subgraphs;  // each after those that it leads to
  std::vector<Result> results;
};

// What the recording knows of what lies outside the graph. Each may throw Refusal.
struct GraphContext {
  std::uint64_t last_older_sequence;
  // The known tensor that an edge to an older node or to a leaf stands for.
  std::function<std::optional<int>(const Edge&)> known_at;
  // A saved tensor as a view whose `buffer` is a slot, or nothing if it is a constant.
  std::function<std::optional<Access>(const Tensor&)> keep;
};

// Whether the call gave the value its grad_fn.
bool has_new_grad_fn(const Tensor& value, std::uint64_t last_older_sequence);

// Of those values that the call gave a grad_fn. Throws Refusal if a replay cannot stand for it.
AutogradGraph describe_graph(std::span<const Tensor> values, const GraphContext& context);

using NodeSet = std::unordered_set<const Node*>;

// The nodes of the values' graph that something else holds, such as an activation that the call
// stored. Ask before `describe_graph`, whose result holds them all.
NodeSet escaped_nodes(std::span<const Tensor> values, std::uint64_t last_older_sequence);

// Gives the values a graph of ProxyNodes, and empties the recorded nodes, which the plan keeps.
// The escaped ones stay in the graph, because their holders cannot be given a proxy.
void replace_with_proxies(std::span<const Tensor> values, std::uint64_t last_older_sequence,
                          const NodeSet& escaped);

// Runs another node's gradient function, on edges and saved tensors of its own.
class ProxyNode final : public Node {
 public:
  explicit ProxyNode(Ref<Node> original)
      : Node(original ? original->name : "CustomFunctionBackward"),
        original_(std::move(original)) {}

  // One with no original has been released, so that unpacking throws.
  void apply(Backward& backward) override {
    if (original_) return original_->apply(backward);
    unpack(0);
  }

 private:
  Ref<Node> original_;
};

}  // namespace steppe::detail

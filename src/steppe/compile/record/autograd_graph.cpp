#include "steppe/compile/record/autograd_graph.h"

#include <algorithm>
#include <bitset>
#include <map>
#include <unordered_map>
#include <unordered_set>

#include "steppe/autograd/custom_node.h"
#include "steppe/autograd/data_alias.h"
#include "steppe/compile/record/recorder.h"
#include "steppe/graph/graph.h"

namespace steppe::detail {
namespace {

// A slice's gradient fills a whole tensor in each subgraph, so many would be slower than eager.
constexpr std::size_t kMostResults = 32;
using ResultSet = std::bitset<kMostResults>;

// Whether its gradient needs the state of the very call that made it.
bool is_custom(const Node& node) {
  const auto* custom = dynamic_cast<const CustomNode*>(&node);
  return custom && !custom->is_reusable;
}

// A second derivative follows a saved tensor's edge as it does an input's.
void for_each_edge(Node& node, const auto& body) {
  for (Edge& edge : node.edges) body(edge);
  for (Node::Saved& saved : node.saved) body(saved.edge);
}

void for_each_grad_fn(std::span<const Tensor> values, const auto& body) {
  for (const Tensor& value : values) {
    if (!value.defined()) continue;
    body(value.impl().grad_fn);
    if (value.impl().base) body(value.impl().base->grad_fn);
  }
}

Node* new_grad_fn(const Tensor& value, std::uint64_t last_older) {
  Node* node = requires_grad(value) ? grad_fn_of(value) : nullptr;
  return node && node->sequence > last_older ? node : nullptr;
}

// The nodes that the call made and the values lead to, the oldest first.
std::vector<Ref<Node>> new_nodes(std::span<const Tensor> values, std::uint64_t last_older) {
  std::vector<Ref<Node>> nodes;
  std::unordered_set<const Node*> seen;
  const auto add = [&](Node* node) {
    if (node && node->sequence > last_older && seen.insert(node).second) {
      nodes.push_back(Ref<Node>::share(node));
    }
  };
  for (const Tensor& value : values) add(new_grad_fn(value, last_older));
  for (std::size_t i = 0; i < nodes.size(); ++i) {
    for_each_edge(*nodes[i], [&](const Edge& edge) { add(edge.node.get()); });
  }
  std::ranges::sort(nodes, {}, [](const Ref<Node>& node) { return node->sequence; });
  return nodes;
}

class GraphBuilder {
 public:
  GraphBuilder(std::span<const Tensor> values, const GraphContext& context)
      : values_(values),
        context_(context),
        nodes_(new_nodes(values, context.last_older_sequence)) {}

  AutogradGraph run() {
    find_reach();
    refuse_custom_functions();
    partition();
    for (const Ref<Node>& node : nodes_) add_op(node);
    for (int i = 0; i < std::ssize(values_); ++i) {
      if (!new_grad_fn(values_[i], context_.last_older_sequence)) continue;
      graph_.results.push_back({i, output_for(edge_to(values_[i]))});
    }
    return std::move(graph_);
  }

 private:
  struct Place {
    ResultSet reached_by;
    int subgraph = 0, op = 0;
  };

  void find_reach() {
    std::size_t results = 0;
    for (const Tensor& value : values_) {
      const Node* node = new_grad_fn(value, context_.last_older_sequence);
      if (!node || places_.contains(node)) continue;
      if (results == kMostResults) {
        throw Refusal(join({"has more than ", kMostResults, " results with a grad_fn"}));
      }
      places_[node].reached_by.set(results++);
    }
    for (auto node = nodes_.rbegin(); node != nodes_.rend(); ++node) {
      const ResultSet reached_by = places_[node->get()].reached_by;
      for_each_edge(**node, [&](const Edge& edge) {
        if (is_new(edge)) places_[edge.node.get()].reached_by |= reached_by;
      });
    }
  }

  // Their code must run in each backward pass, with that call's context. The exception is a result
  // that the call has already differentiated, since another pass from it can only fail.
  void refuse_custom_functions() {
    ResultSet spent;
    for (const Ref<Node>& node : nodes_) {
      if (node->saved_released) spent |= places_[node.get()].reached_by;
    }
    for (const Ref<Node>& node : nodes_) {
      if (is_custom(*node) && (places_[node.get()].reached_by & ~spent).any()) {
        throw Refusal(join({"returns a result whose gradient needs the custom ", node->name}));
      }
    }
  }

  // An edge never leads to a node that fewer results reach, so that count orders the subgraphs.
  void partition() {
    const auto key_of = [&](const Ref<Node>& node) {
      const ResultSet& set = places_[node.get()].reached_by;
      return std::pair(kMostResults - set.count(), set.to_ullong());
    };
    std::map<std::pair<std::size_t, unsigned long long>, int> numbers;
    for (const Ref<Node>& node : nodes_) numbers.emplace(key_of(node), 0);
    int count = 0;
    for (auto& [key, number] : numbers) number = count++;
    for (const Ref<Node>& node : nodes_) places_[node.get()].subgraph = numbers[key_of(node)];
    graph_.subgraphs.resize(numbers.size());
    indices_.resize(numbers.size());
  }

  void add_op(const Ref<Node>& node) {
    Place& place = places_[node.get()];
    std::vector<Subgraph::Op>& ops = graph_.subgraphs[place.subgraph].ops;
    place.op = static_cast<int>(ops.size());
    Subgraph::Op& op = ops.emplace_back();
    op.outputs.assign(node->outputs.begin(), node->outputs.end());
    for (const Edge& edge : node->edges) op.edges.push_back(link_for(edge, place.subgraph));
    if (!is_custom(*node)) op.gradient = node;
    op.is_released = node->saved_released || !op.gradient;
    if (op.is_released) return;
    for (const Node::Saved& saved : node->saved) op.saved.push_back(describe(saved, place));
  }

  Subgraph::Saved describe(const Node::Saved& saved, const Place& place) {
    if (!saved.values.defined()) return {};
    const Storage& storage = *saved.values.impl().storage;
    Subgraph::Saved described{.edge = saved.own_output >= 0 ? Link{place.op, saved.own_output}
                                                            : link_for(saved.edge, place.subgraph),
                              .is_stale = storage.version() != saved.version,
                              .is_versioned = original_storage(saved.values).get() == &storage};
    if (const std::optional<Access> view = context_.keep(saved.values)) {
      described.view = *view;
      described.view.buffer = index_in(graph_.subgraphs[place.subgraph].slots,
                                       indices_[place.subgraph].slots, view->buffer, view->buffer);
    } else {
      described.constant = saved.values;
    }
    return described;
  }

  Link link_for(const Edge& edge, int subgraph) {
    if (!edge.node) return {};
    Link exit;
    if (is_new(edge)) {
      const Place& place = places_[edge.node.get()];
      if (place.subgraph == subgraph) return {place.op, static_cast<int>(edge.output)};
      exit = output_for(edge);
    } else if (const std::optional<int> known = context_.known_at(edge)) {
      exit = {Link::kOutside, *known};
    } else {
      return {};
    }
    return {Link::kOutside, index_in(graph_.subgraphs[subgraph].exits, indices_[subgraph].exits,
                                     std::pair(exit.node, exit.index), exit)};
  }

  Link output_for(const Edge& edge) {
    const Place& place = places_[edge.node.get()];
    const Link output{place.op, static_cast<int>(edge.output)};
    return {place.subgraph,
            index_in(graph_.subgraphs[place.subgraph].outputs, indices_[place.subgraph].outputs,
                     std::pair(output.node, output.index), output)};
  }

  // Adds the item to the list, unless its key is known.
  static int index_in(auto& list, auto& indices, const auto& key, const auto& item) {
    const auto [entry, is_added] = indices.emplace(key, static_cast<int>(list.size()));
    if (is_added) list.push_back(item);
    return entry->second;
  }

  bool is_new(const Edge& edge) const {
    return edge.node && edge.node->sequence > context_.last_older_sequence;
  }

  struct Indices {
    std::map<std::pair<int, int>, int> outputs, exits;
    std::map<int, int> slots;
  };

  std::span<const Tensor> values_;
  const GraphContext& context_;
  std::vector<Ref<Node>> nodes_;
  std::unordered_map<const Node*, Place> places_;
  std::vector<Indices> indices_;  // for each subgraph
  AutogradGraph graph_;
};

}  // namespace

bool Subgraph::Saved::operator==(const Saved& other) const {
  return view == other.view && constant.defined() == other.constant.defined() &&
         edge == other.edge && is_stale == other.is_stale && is_versioned == other.is_versioned;
}

bool Subgraph::Op::operator==(const Op& other) const {
  return edges == other.edges && saved == other.saved && is_released == other.is_released;
}

bool has_new_grad_fn(const Tensor& value, std::uint64_t last_older_sequence) {
  return new_grad_fn(value, last_older_sequence) != nullptr;
}

AutogradGraph describe_graph(std::span<const Tensor> values, const GraphContext& context) {
  return GraphBuilder(values, context).run();
}

NodeSet escaped_nodes(std::span<const Tensor> values, std::uint64_t last_older_sequence) {
  const std::vector<Ref<Node>> nodes = new_nodes(values, last_older_sequence);
  std::unordered_set<const RefCounted*> members;
  for (const Ref<Node>& node : nodes) members.insert(node.get());
  std::unordered_map<const void*, RefCounted*> references;  // by the address of each
  const auto note = [&](const auto& node) {
    if (members.contains(node.get())) references.emplace(&node, node.get());
  };
  for (const Ref<Node>& node : nodes) {
    for_each_edge(*node, [&](const Edge& edge) { note(edge.node); });
  }
  for_each_grad_fn(values, note);
  // Without those references, `nodes` is the only owner of a node that did not escape.
  std::vector<bool> escaped(nodes.size());
  for (const auto& [address, node] : references) node->release();
  for (std::size_t i = 0; i < nodes.size(); ++i) escaped[i] = !nodes[i]->has_one_owner();
  for (const auto& [address, node] : references) node->retain();
  NodeSet found;
  for (std::size_t i = 0; i < nodes.size(); ++i) {
    if (escaped[i]) found.insert(nodes[i].get());
  }
  return found;
}

void replace_with_proxies(std::span<const Tensor> values, std::uint64_t last_older_sequence,
                          const NodeSet& escaped) {
  std::unordered_map<const RefCounted*, Ref<Node>> proxies;
  const auto redirect = [&](auto& node) {
    if (const auto proxy = proxies.find(node.get()); proxy != proxies.end()) node = proxy->second;
  };
  for (const Ref<Node>& node : new_nodes(values, last_older_sequence)) {
    for_each_edge(*node, [&](Edge& edge) { redirect(edge.node); });
    if (is_custom(*node) || escaped.contains(node.get())) continue;
    Ref<Node>& entry = proxies[node.get()];
    entry = make_ref<ProxyNode>(node);
    Node& proxy = *entry;
    proxy.sequence = node->sequence;
    proxy.outputs = node->outputs;
    proxy.saved_released = std::exchange(node->saved_released, true);
    for (Edge& edge : node->edges) proxy.edges.push_back(std::exchange(edge, {}));
    for (Node::Saved& saved : node->saved) proxy.saved.push_back(std::exchange(saved, {}));
  }
  for_each_grad_fn(values, redirect);
}

}  // namespace steppe::detail

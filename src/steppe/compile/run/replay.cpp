#include "steppe/compile/run/replay.h"

#include "steppe/autograd/autograd.h"
#include "steppe/graph/graph.h"

namespace steppe::detail {

Replay::Replay(Recording recording, const std::shared_ptr<Workspace>& workspace)
    : recording_(std::move(recording)), forward_(std::move(recording_.forward.trace), workspace) {
  for (const Subgraph& subgraph : recording_.graph.subgraphs) {
    backward_.emplace_back(subgraph, workspace);
  }
}

void Replay::run(const KnownTensors& known, Results& results) const {
  const SlotMemory memory(recording_.forward, known, recording_.refills);
  for (const int argument : recording_.made_to_require_grad) requires_grad_(known[argument]);
  for (const int written : recording_.counted_writes) known[written].impl().storage->count_write();
  forward_.run(memory.addresses());
  memory.make_values(results);

  for (const auto& [view, source, kind] : recording_.views) {
    const GradMode as_recorded(true);
    mark_view(results[view], results[source], kind);
  }
  if (!recording_.graph.results.empty()) add_graph(known, memory, results);
  for (std::size_t i = 0; i < recording_.views.size(); ++i) results.pop_back();
  for (std::size_t i = recording_.grad_owners.size(); i-- > 0;) {
    ensure_leaf(known[recording_.grad_owners[i]]).grad = std::move(results.back());
    results.pop_back();
  }
}

void Replay::add_graph(const KnownTensors& known, const SlotMemory& memory, Results& values) const {
  SmallVector<Ref<Node>, 4> nodes;
  const auto edge_at = [&](const Link& link) -> Edge {
    if (link.node == Link::kOutside) return edge_to(known[link.index]);
    return {nodes[link.node], static_cast<std::uint32_t>(link.index)};
  };
  for (const Subgraph& subgraph : recording_.graph.subgraphs) {
    Ref<Node> node = make_ref<ReplayNode>(
        std::shared_ptr<BackwardPlans>(shared_from_this(), &backward_[nodes.size()]));
    for (const Link& exit : subgraph.exits) node->edges.push_back(edge_at(exit));
    for (const auto& [op, index] : subgraph.outputs) {
      node->outputs.push_back(subgraph.ops[op].outputs[index]);
    }
    for (const int slot : subgraph.slots) {
      Node::Saved& saved = node->saved.emplace_back();
      saved.values = memory.handle(slot);
      saved.version = saved.values.impl().storage->version();
    }
    connect(node, {}, {}, {});
    nodes.push_back(std::move(node));
  }
  for (const auto& [value, output] : recording_.graph.results) {
    set_grad_fn(values[value], edge_at(output));
  }
}

std::string Replay::describe(bool kernels) const {
  std::string text = forward_.describe(kernels);
  for (const BackwardPlans& plans : backward_) text += plans.describe(kernels);
  return text;
}

}  // namespace steppe::detail

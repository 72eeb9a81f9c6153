#include "steppe/compile/run/replay.h"

#include "steppe/autograd/autograd.h"
#include "steppe/autograd/data_alias.h"
#include "steppe/graph/graph.h"

namespace steppe::detail {
namespace {

// For each slot, its storage if that is a captured tensor's that should stay the same for long.
std::vector<Ref<Storage>> steady_storages(const Recording& recording) {
  const Signature& signature = recording.signature;
  const std::int64_t first = std::ssize(signature.call.arguments);
  const bool gives_gradients = !recording.graph.results.empty() || !recording.grad_owners.empty() ||
                               !signature.grad_inputs.empty();
  std::vector<Ref<Storage>> storages;
  for (const Slot& slot : recording.forward.slots) {
    Ref<Storage>& storage = storages.emplace_back();
    const std::int64_t index = slot.which - first;
    if (slot.kind != Slot::Kind::Known || index < 0 || index >= std::ssize(signature.captured))
      continue;
    const Tensor& tensor = signature.captured[index];
    const bool is_trained = gives_gradients && tensor.requires_grad();
    if (!is_trained && !signature.places[slot.which].written) storage = original_storage(tensor);
  }
  return storages;
}

// Counts a change of each memory that a replay writes, even if it ends in an error.
class ChangeCounter {
 public:
  ChangeCounter(std::span<const int> written, const KnownTensors& known)
      : written_(written), known_(known) {}
  ChangeCounter(const ChangeCounter&) = delete;
  ChangeCounter& operator=(const ChangeCounter&) = delete;
  ~ChangeCounter() {
    for (const int index : written_) known_[index].impl().storage->count_change();
  }

 private:
  std::span<const int> written_;
  const KnownTensors& known_;
};

}  // namespace

Replay::Replay(Recording recording, const std::shared_ptr<Workspace>& workspace)
    : recording_(std::move(recording)),
      forward_(std::move(recording_.forward.trace), workspace, steady_storages(recording_)) {
  for (int i = 0; i < std::ssize(signature().places); ++i) {
    if (signature().places[i].written) written_.push_back(i);
  }
  for (const Subgraph& subgraph : recording_.graph.subgraphs) {
    backward_.emplace_back(subgraph, workspace);
  }
}

void Replay::run(const KnownTensors& known, Results& results) const {
  const SlotMemory memory(recording_.forward, known, recording_.refills);
  for (const int argument : recording_.made_to_require_grad) requires_grad_(known[argument]);
  for (const int written : recording_.counted_writes) known[written].impl().storage->count_write();
  {
    const ChangeCounter counter(written_, known);
    forward_.run(memory.addresses());
  }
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

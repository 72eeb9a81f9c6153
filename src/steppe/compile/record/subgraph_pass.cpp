#include "steppe/compile/record/subgraph_pass.h"

#include <algorithm>

#include "steppe/autograd/accumulate.h"
#include "steppe/compile/run/slot_memory.h"
#include "steppe/graph/graph.h"

namespace steppe::detail {
namespace {

bool is_wanted(const Link& link, std::span<const bool> exits, const std::vector<bool>& ops) {
  if (link.node == Link::kOutside) return exits[link.index];
  return link.node != Link::kNowhere && ops[link.node];
}

// For each op, whether it leads to a wanted exit.
std::vector<bool> ops_to_run(const Subgraph& subgraph, std::span<const bool> wanted) {
  std::vector<bool> runs;
  runs.reserve(subgraph.ops.size());
  for (const Subgraph::Op& op : subgraph.ops) {
    runs.push_back(std::ranges::any_of(
        op.edges, [&](const Link& link) { return is_wanted(link, wanted, runs); }));
  }
  return runs;
}

class SubgraphPass final : public Backward {
 public:
  SubgraphPass(const Subgraph& subgraph, Node& node, std::span<const Node::Saved> slots,
               std::span<const bool> wanted)
      : subgraph_(subgraph),
        whole_(node),
        slots_(slots),
        runs_(ops_to_run(subgraph, wanted)),
        exit_grads_(subgraph.exits.size()) {
    steps_.reserve(subgraph.ops.size());
    for (const Subgraph::Op& op : subgraph.ops) add_step(op, wanted);
  }

  std::vector<Tensor> run(std::span<const Tensor> grads) {
    for (std::size_t i = 0; i < grads.size(); ++i) buffer_at(subgraph_.outputs[i]) = grads[i];
    for (current_ = steps_.size(); current_-- > 0;) {
      Step& step = steps_[current_];
      if (runs_[current_] && std::ranges::any_of(step.grads, &Tensor::defined)) {
        node_ = step.node.get();
        grads_ = step.grads.data();
        targets_ = step.targets.data();
        node_->apply(*this);
      }
      step.grads.clear();
    }
    return std::move(exit_grads_);
  }

  void give(std::size_t input, Tensor gradient) override {
    if (!gradient.defined() || !wants(input)) return;
    conform(node_->name, gradient, input_type(input));
    accumulate(buffer_for(input), std::move(gradient));
  }

  void give_window(std::size_t input, const Tensor& gradient, const Window& window) override {
    if (wants(input)) accumulate_window(buffer_for(input), input_type(input), gradient, window);
  }

 private:
  struct Step {
    Ref<Node> node;
    std::vector<Tensor> grads;
    std::vector<std::int32_t> targets = {};  // negative for an input that is not wanted
  };

  void add_step(const Subgraph::Op& op, std::span<const bool> wanted) {
    Step step{make_ref<ProxyNode>(op.gradient), std::vector<Tensor>(op.outputs.size())};
    Node& proxy = *step.node;
    for (const Link& link : op.edges) {
      proxy.edges.push_back(edge_at(link));
      step.targets.push_back(is_wanted(link, wanted, runs_) ? 0 : -1);
    }
    for (const TensorType& type : op.outputs) proxy.outputs.push_back(type);
    proxy.saved_released = op.is_released;
    for (const Subgraph::Saved& saved : op.saved) restore(saved, proxy);
    connect(step.node, {}, {}, {});
    steps_.push_back(std::move(step));
  }

  void restore(const Subgraph::Saved& saved, Node& proxy) const {
    Node::Saved& entry = proxy.saved.emplace_back();
    if (saved.view.buffer == Access::kAbsent) {
      entry.values = saved.constant;
    } else if (const Tensor& slot = slots_[saved.view.buffer].values; slot.defined()) {
      entry.values = view_at(slot.impl().storage, slot.impl().data(), saved.view);
    } else {
      proxy.saved_released = true;
    }
    if (!entry.values.defined()) return;
    const bool is_checked = !saved.constant.defined() && saved.is_versioned;
    entry.version =
        is_checked ? slots_[saved.view.buffer].version : entry.values.impl().storage->version();
    if (saved.is_stale) --entry.version;

    if (saved.edge.node != std::ssize(steps_)) {
      entry.edge = edge_at(saved.edge);
    } else if (const auto output = std::ranges::find(subgraph_.outputs, saved.edge);
               output != subgraph_.outputs.end()) {
      // A second derivative must pass the result itself, which may have hooks or be asked for.
      entry.edge = {Ref<Node>::share(&whole_),
                    static_cast<std::uint32_t>(output - subgraph_.outputs.begin())};
    } else {
      entry.own_output = saved.edge.index;
    }
  }

  Edge edge_at(const Link& link) const {
    if (link.node == Link::kNowhere) return {};
    if (link.node == Link::kOutside) return whole_.edges[link.index];
    return {steps_[link.node].node, static_cast<std::uint32_t>(link.index)};
  }

  Tensor& buffer_at(const Link& link) {
    return link.node == Link::kOutside ? exit_grads_[link.index]
                                       : steps_[link.node].grads[link.index];
  }

  Tensor& buffer_for(std::size_t input) { return buffer_at(subgraph_.ops[current_].edges[input]); }

  const Subgraph& subgraph_;
  Node& whole_;
  std::span<const Node::Saved> slots_;
  std::vector<bool> runs_;
  std::vector<Step> steps_;  // for each op
  std::vector<Tensor> exit_grads_;
  std::size_t current_ = 0;
};

}  // namespace

std::vector<int> idle_slots(const Subgraph& subgraph, std::span<const bool> wanted) {
  const std::vector<bool> runs = ops_to_run(subgraph, wanted);
  std::vector<int> slots;
  for (std::size_t op = 0; op < runs.size(); ++op) {
    if (runs[op]) continue;
    for (const Subgraph::Saved& saved : subgraph.ops[op].saved) {
      if (saved.view.buffer != Access::kAbsent) slots.push_back(saved.view.buffer);
    }
  }
  return slots;
}

std::vector<Tensor> run_subgraph(const Subgraph& subgraph, Node& node,
                                 std::span<const Node::Saved> slots, std::span<const Tensor> grads,
                                 std::span<const bool> wanted) {
  return SubgraphPass(subgraph, node, slots, wanted).run(grads);
}

}  // namespace steppe::detail

#include "steppe/compile/run/backward_plans.h"

#include <algorithm>

#include "steppe/autograd/custom_node.h"
#include "steppe/autograd/data_alias.h"
#include "steppe/compile/record/segment_builder.h"
#include "steppe/compile/record/subgraph_pass.h"
#include "steppe/compile/run/slot_memory.h"
#include "steppe/dispatch/grad_mode.h"

namespace steppe::detail {
namespace {

bool has_saved_values(const Node& node) {
  return !node.saved_released && std::ranges::all_of(node.saved, [](const Node::Saved& slot) {
    return slot.values.impl().storage->version() == slot.version;
  });
}

// The same elements in a storage of their own, so that a plan assumes no sharing of memory.
Tensor stand_in_for(const Tensor& tensor) {
  const Storage& storage = *tensor.impl().storage;
  Tensor result = alias(tensor);
  result.impl().storage = make_ref<Storage>(storage.data(), storage.bytes(), storage.device());
  return result;
}

}  // namespace

void ReplayNode::apply(Backward& backward) { plans_->run(*this, backward); }

void ReplayNode::retain(std::span<const int> slots) {
  if (slots.empty() || saved_released) return;
  std::vector<Saved> chosen(saved.size());
  for (const int slot : slots) chosen[slot] = saved[slot];
  const std::lock_guard lock(mutex_);
  retained_.swap(chosen);
}

std::vector<Node::Saved> ReplayNode::remaining_slots() {
  const std::lock_guard lock(mutex_);
  if (saved_released && !retained_.empty()) return retained_;
  return {saved.begin(), saved.end()};
}

struct BackwardPlans::Use {
  SmallVector<Tensor, 8> grads;  // for each output
  SmallVector<bool, 64> wanted;  // for each exit
};

struct BackwardPlans::Entry {
  explicit Entry(const Use& use) : wanted(use.wanted) {
    for (const Tensor& grad : use.grads) {
      strides.push_back(grad.defined() ? std::optional(Dims(grad.strides())) : std::nullopt);
    }
  }

  bool fits(const Use& use) const {
    const auto has = [](const Tensor& grad, const std::optional<Dims>& expected) {
      return expected ? grad.defined() && grad.strides() == IntList(*expected) : !grad.defined();
    };
    return std::ranges::equal(use.grads, strides, has) && std::ranges::equal(use.wanted, wanted) &&
           modes.fits({});
  }

  std::vector<std::optional<Dims>> strides;
  SmallVector<bool, 64> wanted;
  CallSpec modes{std::span<const Tensor>()};
  std::vector<int> idle_slots;
  Segment segment;             // its known tensors are the gradients, and then the saved slots
  std::unique_ptr<Plan> plan;  // null if the pass cannot be replayed
};

BackwardPlans::BackwardPlans(const Subgraph& subgraph, std::shared_ptr<Workspace> workspace)
    : subgraph_(subgraph), workspace_(std::move(workspace)) {}

BackwardPlans::~BackwardPlans() = default;

void BackwardPlans::run(ReplayNode& node, Backward& backward) {
  Use use;
  for (std::size_t i = 0; i < node.outputs.size(); ++i) use.grads.push_back(backward.grad(i));
  for (std::size_t i = 0; i < node.edges.size(); ++i) use.wanted.push_back(backward.wants(i));
  const auto give = [&](auto&& grads) {
    for (std::size_t i = 0; i < grads.size(); ++i) backward.give(i, std::move(grads[i]));
  };

  // The ops themselves make the graph for higher derivatives, and object to what they cannot use.
  const bool may_replay = !is_grad_enabled() && has_saved_values(node);
  const Entry* entry = may_replay ? entry_for(node, use) : nullptr;
  if (!entry || !entry->plan) {
    node.retain(idle_slots(subgraph_, use.wanted));
    return give(run_subgraph(subgraph_, node, node.remaining_slots(), use.grads, use.wanted));
  }
  node.retain(entry->idle_slots);
  KnownTensors known;
  for (const Tensor& grad : use.grads) known.all.push_back(&grad);
  for (const Node::Saved& slot : node.saved) known.all.push_back(&slot.values);
  Results grads;
  {
    const SlotMemory memory(entry->segment, known, {});
    entry->plan->run(memory.addresses());
    memory.make_values(grads);
  }
  give(grads);
}

const BackwardPlans::Entry* BackwardPlans::entry_for(Node& node, const Use& use) {
  const std::size_t count = count_.load(std::memory_order_acquire);
  for (std::size_t i = 0; i < count; ++i) {
    if (entries_[i]->fits(use)) return entries_[i].get();
  }
  if (count == entries_.size()) return nullptr;

  auto entry = std::make_unique<Entry>(use);
  entry->idle_slots = idle_slots(subgraph_, use.wanted);
  try {
    entry->segment = trace(node, use);
    entry->plan = std::make_unique<Plan>(std::move(entry->segment.trace), workspace_);
  } catch (const std::exception&) {
    entry->segment = {};  // if the pass is at fault, it throws again when its ops run
  }
  const std::lock_guard lock(mutex_);
  if (count_ != count) return nullptr;  // another thread may have added the same
  entries_[count] = std::move(entry);
  count_.store(count + 1, std::memory_order_release);
  return entries_[count].get();
}

// Notes the kernel calls of the pass, and runs none.
Segment BackwardPlans::trace(Node& node, const Use& use) const {
  Recorder recorder([] { return std::string(); });
  std::unordered_map<int, SegmentBuilder::Source> sources;
  std::int64_t position = 0;
  const auto add_known = [&](const Tensor& tensor) {
    const Slot slot{Slot::Kind::Known, position++};
    if (!tensor.defined()) return Tensor();
    Tensor known = stand_in_for(tensor);
    sources[recorder.memory_of(known)] = {slot,
                                          known.storage_offset() * element_size(known.dtype())};
    return known;
  };
  std::vector<Tensor> grads;
  std::vector<Node::Saved> slots;
  for (const Tensor& grad : use.grads) grads.push_back(add_known(grad));
  for (const Node::Saved& slot : node.saved) slots.push_back({add_known(slot.values), {}});
  for (const Subgraph::Op& op : subgraph_.ops) {
    if (dynamic_cast<const CustomNode*>(op.gradient.get())) throw Refusal("has a custom backward");
    for (const Subgraph::Saved& saved : op.saved) {
      if (saved.constant.defined()) recorder.allocated(*original_storage(saved.constant));
    }
  }

  recorder.start_dry_run();
  std::vector<Tensor> found;
  {
    const ObservedScope scope(recorder);
    found = run_subgraph(subgraph_, node, slots, grads, use.wanted);
  }
  SegmentBuilder builder(recorder, [&](int memory) -> std::optional<SegmentBuilder::Source> {
    if (!recorder.memories[memory].outside) return std::nullopt;
    const auto source = sources.find(memory);
    if (source == sources.end()) throw Refusal("has a backward that uses an unsaved tensor");
    return source->second;
  });
  std::vector<Value> values;
  values.reserve(found.size());
  for (const Tensor& grad : found) {
    values.push_back(grad.defined() ? builder.view_of(recorder.read(grad)) : Value());
  }
  return builder.finish(std::move(recorder.calls), std::move(values));
}

std::string BackwardPlans::describe(bool kernels) const {
  std::string text;
  for (std::size_t i = 0, count = count_.load(); i < count; ++i) {
    const Plan* plan = entries_[i]->plan.get();
    text += "\nIts backward: " + (plan ? plan->describe(kernels) : "op by op");
  }
  return text;
}

}  // namespace steppe::detail

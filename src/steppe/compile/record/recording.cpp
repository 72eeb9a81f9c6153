#include "steppe/compile/record/recording.h"

#include <algorithm>
#include <cstring>
#include <map>

#include "steppe/autograd/data_alias.h"
#include "steppe/compile/record/outside_tensors.h"
#include "steppe/compile/record/segment_builder.h"
#include "steppe/dispatch/cuda_loader.h"
#include "steppe/graph/graph.h"
#include "steppe/ops/random/random.h"

namespace steppe::detail {
namespace {

int size_of(const auto& items) { return static_cast<int>(items.size()); }

bool same_edge(const Edge& a, const Edge& b) {
  return a.node.get() == b.node.get() && a.output == b.output;
}

std::uint64_t default_draws() {
  const Tensor state = default_generator().get_state();
  return reinterpret_cast<const std::uint64_t*>(state.impl().data())[1];
}

class RecordingBuilder {
 public:
  RecordingBuilder(std::span<const Tensor> arguments, const RecordedSteps& steps)
      : steps_(steps),
        recording_{Signature{CallSpec(arguments)}},
        known_(arguments.begin(), arguments.end()),
        recorder_(steps.locate) {
    for (const Tensor& argument : arguments) {
      before_.push_back(
          {argument.impl().data(), argument.requires_grad() ? edge_to(argument) : Edge()});
    }
  }

  Recording run() {
    if (steps_.captures_are_fixed) recorder_.fix_all_but(known_);
    OutsideTensors outside(recorder_, steps_.may_assume_shapes);
    const std::uint64_t draws_before = steps_.may_assume_shapes ? default_draws() : 0;
    {
      const ObservedScope scope(recorder_);
      const WatchedScope watched(steps_.captures_what_it_uses ? &outside : nullptr);
      tensors_ = steps_.run();
      for (const Tensor& result : tensors_) note_use(result);
    }
    recorder_.throw_if_refused();
    if (outside.has_assumed_shape) assume_shapes(default_draws() - draws_before);
    check_arguments();
    const int results = size_of(tensors_);
    std::vector<Tensor> reached;
    if (steps_.find_captures) reached = steps_.find_captures();
    add_unless_known(outside.found, reached);
    add_captured(std::move(reached));
    add_gradients();
    find_places();
    check_reach(recorder_.calls);
    add_view_sources(results);

    SegmentBuilder builder(recorder_, [this](int memory) { return forward_source(memory); });
    std::vector<Value> values = describe_values(builder);
    add_graph(builder);
    recording_.forward = builder.finish(std::move(recorder_.calls), std::move(values));
    recording_.refills = std::move(recorder_.refills);
    guard_current_gpu();
    recording_.signature.conditions = std::move(recorder_.conditions);
    return std::move(recording_);
  }

 private:
  struct Before {
    const void* address;
    Edge edge;
  };

  // It is what "cuda" without an index means.
  void guard_current_gpu() {
    const auto on_gpu = [](const Recorder::Memory& memory) { return memory.device.is_cuda(); };
    if (std::ranges::none_of(recorder_.memories, on_gpu)) return;
    recorder_.depends_on([recorded = cuda_backend().current_device()] {
      return cuda_backend().current_device() == recorded;
    });
  }

  void assume_shapes(std::uint64_t draws);
  void check_arguments();
  void add_unless_known(std::span<const Tensor> used, std::vector<Tensor>& reached) const;
  void add_captured(std::vector<Tensor> reached);
  void add_gradients();
  void find_places();
  void check_reach(const std::vector<Call>& calls) const;
  void check_reach(const Access& access) const;
  void add_view_sources(int results);
  std::optional<SegmentBuilder::Source> forward_source(int memory) const;
  std::vector<Value> describe_values(SegmentBuilder& builder);
  void add_graph(SegmentBuilder& builder);
  std::optional<Access> keep_saved(const Tensor& saved, SegmentBuilder& builder);

  bool has_graph() const {
    return std::ranges::any_of(tensors_, [&](const Tensor& value) {
      return has_new_grad_fn(value, recorder_.last_older_sequence());
    });
  }

  std::int64_t origin_of(int known) const {
    return known_[known].storage_offset() * element_size(known_[known].dtype());
  }

  const RecordedSteps& steps_;
  Recording recording_;
  std::vector<Tensor> known_;
  Recorder recorder_;
  std::vector<Before> before_;
  std::vector<Tensor> tensors_;  // the values of the forward segment
  std::unordered_map<const TensorImpl*, int> first_known_;
  std::unordered_map<int, std::vector<int>> known_in_memory_;  // the anchor first
};

// A replay that stops halfway is run again eagerly, so all that it has done must be undone.
void RecordingBuilder::assume_shapes(std::uint64_t draws) {
  const auto is_changed = [](const Recorder::Memory& each) { return each.outside && each.written; };
  if (std::ranges::any_of(recorder_.memories, is_changed) || draws != recorder_.refills.size()) {
    throw Refusal(
        "needs a tensor's values for a shape, and also writes to a tensor from outside or draws "
        "from a generator of its own");
  }
  recording_.assumes_shapes = true;
}

void RecordingBuilder::check_arguments() {
  const CallSpec& call = recording_.signature.call;
  if (call.modes != Modes::current()) {
    throw Refusal("leaves the grad mode, autocast or the default dtype changed");
  }
  for (int i = 0; i < size_of(before_); ++i) {
    const Tensor& argument = known_[i];
    TensorSpec expected = call.arguments[i];
    if (!expected.requires_grad && argument.requires_grad()) {
      expected.requires_grad = true;
      recording_.made_to_require_grad.push_back(i);
    }
    if (!expected.fits(argument) || argument.impl().data() != before_[i].address ||
        (before_[i].edge.node && !same_edge(before_[i].edge, edge_to(argument)))) {
      throw Refusal("changes the shape, the memory or the grad_fn of an argument");
    }
  }
}

// A replay finds its own arguments and gradients.
void RecordingBuilder::add_unless_known(std::span<const Tensor> used,
                                        std::vector<Tensor>& reached) const {
  std::unordered_set<const TensorImpl*> known;
  for (const Tensor& argument : known_) known.insert(&argument.impl());
  for (const Recorder::GradUse& grad : recorder_.grads) {
    if (grad.before.defined()) known.insert(&grad.before.impl());
  }
  for (const Tensor& tensor : used) {
    if (!known.contains(&tensor.impl())) reached.push_back(tensor);
  }
}

void RecordingBuilder::add_captured(std::vector<Tensor> reached) {
  Signature& signature = recording_.signature;
  reached.insert(reached.end(), recorder_.captured.begin(), recorder_.captured.end());
  std::unordered_set<const TensorImpl*> seen;
  for (const Tensor& tensor : reached) {
    if (!tensor.defined() || !seen.insert(&tensor.impl()).second) continue;
    if (const Node* node = grad_fn_of(tensor); node && !recorder_.is_older(*node)) {
      throw Refusal("leaves a new grad_fn on a tensor that outlives the call");
    }
    recording_.leaves_new_state |= !recorder_.memories[recorder_.memory_of(tensor)].outside;
    signature.captured.push_back(tensor);
    signature.captured_specs.emplace_back(tensor);
    signature.captured_addresses.push_back(tensor.impl().data());
    known_.push_back(tensor);
  }
}

// The leaves that have no known owner were made by the call.
void RecordingBuilder::add_gradients() {
  std::unordered_map<const Leaf*, int> owners;
  for (int i = 0; i < size_of(known_); ++i) owners.emplace(existing_leaf(known_[i]), i);
  for (const auto& [leaf, was_read, before] : recorder_.grads) {
    const auto owner = owners.find(leaf.get());
    if (owner == owners.end()) continue;
    if (was_read) recording_.signature.grad_inputs.push_back({owner->second, before.defined()});
    if (before.defined()) {
      recording_.signature.grad_specs.emplace_back(before);
      known_.push_back(before);
    }
    if (was_read && leaf->grad.is_same(before)) continue;
    if (requires_grad(leaf->grad)) throw Refusal("leaves a .grad that has a grad_fn");
    recording_.grad_owners.push_back(owner->second);
    tensors_.push_back(leaf->grad);
  }
}

void RecordingBuilder::find_places() {
  const int arguments = size_of(before_), captured = size_of(recording_.signature.captured);
  std::vector<int> memories;
  for (const Tensor& tensor : known_) memories.push_back(recorder_.memory_of(tensor));
  // A captured tensor anchors its memory, so an argument that shares it may not move either.
  const auto add_in_order = [&](int begin, int end) {
    for (int i = begin; i < end; ++i) known_in_memory_[memories[i]].push_back(i);
  };
  add_in_order(arguments, arguments + captured);
  add_in_order(0, arguments);
  add_in_order(arguments + captured, size_of(known_));
  std::vector<Signature::Place>& places = recording_.signature.places;
  for (int i = 0; i < size_of(known_); ++i) {
    const int anchor = known_in_memory_[memories[i]].front();
    const int identity = first_known_.emplace(&known_[i].impl(), i).first->second;
    places.push_back({.identity = identity,
                      .anchor = anchor,
                      .offset = origin_of(i) - origin_of(anchor),
                      .written = recorder_.memories[memories[i]].written});
    if (recorder_.counted_write(*known_[i].impl().storage)) recording_.counted_writes.push_back(i);
  }
  for (int i = 0; i < size_of(known_); ++i) {
    if (!known_[i].impl().storage->is_borrowed()) continue;
    for (int other = 0; other < size_of(known_); ++other) {
      if (memories[other] != memories[i] && (places[i].written || places[other].written) &&
          may_overlap(known_[i], known_[other])) {
        throw Refusal("writes to memory that two unrelated tensors share");
      }
    }
  }
}

void RecordingBuilder::check_reach(const Access& access) const {
  if (access.buffer == Access::kAbsent || !recorder_.memories[access.buffer].outside) return;
  const std::int64_t span = extent(access.sizes, access.strides) * element_size(access.dtype);
  const auto covers = [&](int known) {
    const std::int64_t start = access.offset - origin_of(known);
    return span == 0 || (start >= 0 && start + span <= recording_.signature.spec(known).span);
  };
  const auto found = known_in_memory_.find(access.buffer);
  if (found == known_in_memory_.end() || std::ranges::none_of(found->second, covers)) {
    throw Refusal(join({"uses a ", access.dtype, " tensor of shape ", access.sizes,
                        " whose memory is neither an argument's nor a captured tensor's"}));
  }
}

void RecordingBuilder::check_reach(const std::vector<Call>& calls) const {
  for (const Call& call : calls) {
    for (const Access& access : call.inputs) check_reach(access);
    for (const Access& access : call.outputs) check_reach(access);
  }
}

// A view needs its base only if the caller has another way to reach it.
void RecordingBuilder::add_view_sources(int results) {
  const auto root_of = [](const Tensor& tensor) {
    const Tensor base = base_of(tensor);
    return base.defined() ? &base.impl() : &tensor.impl();
  };
  std::unordered_map<const TensorImpl*, Tensor> known_by_root;
  for (const Tensor& tensor : known_) known_by_root.emplace(root_of(tensor), tensor);
  std::unordered_set<const TensorImpl*> seen;
  std::unordered_map<const TensorImpl*, int> results_by_root;
  std::vector<int> views;
  for (int i = 0; i < results; ++i) {
    const Tensor& result = tensors_[i];
    if (!result.defined() || first_known_.contains(&result.impl())) continue;
    if (!seen.insert(&result.impl()).second) continue;
    ++results_by_root[root_of(result)];
    if (base_of(result).defined()) views.push_back(i);
  }
  for (const int view : views) {
    Tensor source = base_of(tensors_[view]);
    if (const auto known = known_by_root.find(&source.impl()); known != known_by_root.end()) {
      source = known->second;
    } else if (results_by_root[&source.impl()] == 1) {
      continue;
    }
    recording_.views.push_back({view, size_of(tensors_), tensors_[view].impl().view_kind});
    tensors_.push_back(std::move(source));
  }
}

std::optional<SegmentBuilder::Source> RecordingBuilder::forward_source(int memory) const {
  const Recorder::Memory& recorded = recorder_.memories[memory];
  if (recorded.refill >= 0) return {{{Slot::Kind::Refill, recorded.refill}}};
  if (!recorded.outside) return std::nullopt;
  const int anchor = known_in_memory_.at(memory).front();
  return {{{Slot::Kind::Known, anchor}, origin_of(anchor)}};
}

std::vector<Value> RecordingBuilder::describe_values(SegmentBuilder& builder) {
  std::vector<Value> values;
  std::unordered_map<const TensorImpl*, int> earlier;
  for (const Tensor& tensor : tensors_) {
    Value& value = values.emplace_back();
    if (!tensor.defined()) continue;
    if (const auto known = first_known_.find(&tensor.impl()); known != first_known_.end()) {
      value = {Value::Kind::Known, known->second};
      continue;
    }
    const auto [first, is_new] = earlier.emplace(&tensor.impl(), size_of(values) - 1);
    if (!is_new) {
      value = {Value::Kind::Repeat, first->second};
      continue;
    }
    const Access access = recorder_.read(tensor);
    check_reach(access);
    value = builder.view_of(access);
    if (!tensor.requires_grad()) continue;
    if (!grad_fn_of(tensor)) {
      const Leaf* leaf = existing_leaf(tensor);
      if (has_graph() || (leaf && leaf->grad.defined())) {
        throw Refusal(
            "returns a leaf that it has differentiated by, or that its results depend on");
      }
      value.is_grad_leaf = true;
    } else if (recorder_.memories[access.buffer].outside) {
      throw Refusal("returns a view, with a grad_fn, of a tensor from outside");
    }
  }
  recorder_.throw_if_refused();
  return values;
}

void RecordingBuilder::add_graph(SegmentBuilder& builder) {
  if (!has_graph()) return;
  std::map<std::pair<const Node*, std::uint32_t>, int> known_by_edge;
  for (int i = 0; i < size_of(known_); ++i) {
    const Edge edge = edge_to(known_[i]);
    if (edge.node) known_by_edge.emplace(std::pair(edge.node.get(), edge.output), i);
  }
  const auto known_at = [&](const Edge& edge) -> std::optional<int> {
    const auto found = known_by_edge.find({edge.node.get(), edge.output});
    if (found != known_by_edge.end()) return found->second;
    if (edge.node->sequence == 0) return std::nullopt;  // a leaf that the call made
    throw Refusal("returns a result whose autograd graph leads to a tensor that cannot be found");
  };
  const auto keep = [&](const Tensor& saved) { return keep_saved(saved, builder); };
  const NodeSet escaped = escaped_nodes(tensors_, recorder_.last_older_sequence());
  recording_.graph = describe_graph(tensors_, {recorder_.last_older_sequence(), known_at, keep});
  replace_with_proxies(tensors_, recorder_.last_older_sequence(), escaped);
}

std::optional<Access> RecordingBuilder::keep_saved(const Tensor& saved, SegmentBuilder& builder) {
  const Access access = recorder_.read(saved);
  const Recorder::Memory& memory = recorder_.memories[access.buffer];
  if (memory.refill >= 0) throw Refusal("has a backward that reads a changing setting");
  if (!memory.outside && !memory.written && !builder.is_placed(access.buffer)) return std::nullopt;
  check_reach(access);
  return builder.view_of(access).view;
}

bool same_call(const Call& a, const Call& b) {
  return a.kernel == b.kernel && a.params == b.params && a.inputs == b.inputs &&
         a.outputs == b.outputs;
}

bool same_segment(const Segment& a, const Segment& b) {
  return a.slots == b.slots && a.values == b.values && a.trace.buffers == b.trace.buffers &&
         std::ranges::equal(a.trace.calls, b.trace.calls, same_call);
}

// A call may wrap a NumPy array, and so capture another tensor each time. Equal ones are one
// constant.
bool same_capture(const Tensor& a, const Tensor& b, bool is_written) {
  if (a.is_same(b)) return true;
  if (is_written || !a.device().is_cpu() || a.requires_grad()) return false;
  if (!original_storage(a)->is_borrowed() || !original_storage(b)->is_borrowed()) return false;
  const TensorSpec spec(a);
  return spec.fits(b) &&
         (spec.span == 0 || std::memcmp(a.impl().data(), b.impl().data(), spec.span) == 0);
}

bool same_captures(const Signature& a, const Signature& b) {
  if (a.captured.size() != b.captured.size()) return false;
  for (std::size_t i = 0; i < a.captured.size(); ++i) {
    const bool is_written = a.places[a.call.arguments.size() + i].written;
    if (!same_capture(a.captured[i], b.captured[i], is_written)) return false;
  }
  return true;
}

}  // namespace

bool Recording::agrees_with(const Recording& other) const {
  return !leaves_new_state && !other.leaves_new_state && same_segment(forward, other.forward) &&
         same_captures(signature, other.signature) &&
         signature.grad_inputs == other.signature.grad_inputs &&
         refills.size() == other.refills.size() && grad_owners == other.grad_owners &&
         made_to_require_grad == other.made_to_require_grad && views == other.views &&
         graph == other.graph;
}

Recording record_call(std::span<const Tensor> arguments, const RecordedSteps& steps) {
  return RecordingBuilder(arguments, steps).run();
}

}  // namespace steppe::detail

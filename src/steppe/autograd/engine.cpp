// The backward pass. Nodes are numbered in the order they were made, so running them from the
// highest number down needs no recursion and no counting of dependencies.
#include "steppe/autograd/engine.h"

#include <algorithm>

#include "steppe/autograd/accumulate.h"
#include "steppe/autograd/autograd.h"
#include "steppe/core/use_watcher.h"
#include "steppe/dispatch/interrupt.h"
#include "steppe/dispatch/observer.h"
#include "steppe/dispatch/profiler.h"
#include "steppe/graph/anomaly.h"
#include "steppe/graph/graph.h"
#include "steppe/ops/autocast.h"
#include "steppe/ops/elementwise/elementwise.h"
#include "steppe/ops/reduce/reduce.h"
#include "steppe/ops/shape/copy.h"
#include "steppe/ops/shape/factory.h"

namespace steppe {
namespace detail {
namespace {

thread_local bool running_restricted = false;

// All the state of one pass is here and none in the nodes, so passes may nest or share a graph.
class Pass final : public Backward {
 public:
  Pass(const char* op, const BackwardOptions& options)
      : op_(op), keeps_graph_(options.retain_graph.value_or(options.create_graph)) {}

  void add_outputs(std::span<const Tensor> outputs, std::span<const Tensor> gradients);
  // Runs only what leads to these. With `results`, their gradients go there and not to `.grad`.
  void restrict_to(std::span<const Tensor> inputs, Tensor* results);
  void run();

  void give(std::size_t input, Tensor gradient) override {
    if (!gradient.defined() || !wants(input)) return;
    conform(node_->name, gradient, input_type(input));
    if (checks_nan_) check_for_nan(input, gradient);
    accumulate(buffer_for(input), std::move(gradient));
  }

  void give_window(std::size_t input, const Tensor& gradient, const Window& window) override {
    if (!wants(input)) return;
    if (checks_nan_) check_for_nan(input, gradient);
    accumulate_window(buffer_for(input), input_type(input), gradient, window);
  }

 private:
  struct Task {
    Node* node;
    std::uint64_t priority;
    std::uint32_t first_buffer;
    std::uint32_t first_target = 0;
    std::int32_t first_request = -1;
    bool runs = true;
  };
  struct Request {
    std::uint32_t output;
    std::int32_t next;
    Tensor* result;
    Leaf* holder;
  };

  Tensor& buffer_for(std::size_t input) {
    return buffers_[tasks_[targets_[input]].first_buffer + node_->edges[input].output];
  }

  std::int32_t& table_slot(const Node* node);
  std::int32_t task_for(Node* node);
  void discover();
  void prune();
  void deliver(const Task& task, Tensor* grads);
  void evaluate(const Task& task, std::span<Tensor> grads);
  void evaluate_in_span(const Task& task, std::span<Tensor> grads);
  void apply_with_origin();
  void check_for_nan(std::size_t input, const Tensor& gradient) const;

  const char* op_;
  bool keeps_graph_;
  bool restricted_ = false;
  // A recorded call made them all, so in no replay does an older graph lead to one.
  bool inputs_are_new_ = false;
  bool checks_nan_ = is_anomaly_enabled() && is_anomaly_check_nan_enabled();
  NoAutocast no_autocast_;  // each gradient is computed in the dtype of its forward op
  std::uint64_t earliest_needed_ = 0;
  SmallVector<Ref<Node>, 4> held_;  // a hook may rewrite the grad_fn of the tensors given
  SmallVector<Task, 32> tasks_;
  SmallVector<std::int32_t, 64> table_ =
      SmallVector<std::int32_t, 64>(16, -1);  // open addressing: node to task
  SmallVector<std::int32_t, 64> edge_targets_;
  SmallVector<std::int32_t, 32> order_;
  SmallVector<Tensor, 32> buffers_;
  SmallVector<Request, 8> requests_;
};

std::int32_t& Pass::table_slot(const Node* node) {
  const std::size_t mask = table_.size() - 1;
  std::size_t slot = (reinterpret_cast<std::uintptr_t>(node) * 0x9e3779b97f4a7c15) >> 32 & mask;
  while (table_[slot] >= 0 && tasks_[table_[slot]].node != node) slot = (slot + 1) & mask;
  return table_[slot];
}

std::int32_t Pass::task_for(Node* node) {
  std::int32_t& slot = table_slot(node);
  if (slot >= 0) return slot;
  const auto index = static_cast<std::int32_t>(tasks_.size());
  slot = index;
  const std::uint64_t priority = node->sequence > 0 ? 2 * node->sequence : ~std::uint64_t{0};
  tasks_.push_back({node, priority, static_cast<std::uint32_t>(buffers_.size())});
  buffers_.resize(buffers_.size() + node->outputs.size());
  if (2 * tasks_.size() > table_.size()) {
    table_.assign(4 * table_.size(), -1);
    for (std::int32_t i = 0; i <= index; ++i) table_slot(tasks_[i].node) = i;
  }
  return index;
}

void Pass::add_outputs(std::span<const Tensor> outputs, std::span<const Tensor> gradients) {
  if (outputs.empty()) fail(op_, ": expected at least one output");
  if (!gradients.empty() && gradients.size() != outputs.size()) {
    fail(op_, ": got ", outputs.size(), " outputs, but ", gradients.size(), " gradients");
  }
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    const Tensor& output = outputs[i];
    if (!output.requires_grad()) {
      fail(op_, ": output ", i, " does not require grad and does not have a grad_fn");
    }
    Tensor gradient = gradients.empty() ? Tensor() : gradients[i];
    if (!gradient.defined()) {
      if (output.numel() != 1) {
        fail(op_, ": grad can be implicitly created only for scalar outputs, but output ", i,
             " has shape ", output.sizes());
      }
      if (is_complex(output.dtype())) {
        fail(op_, ": grad can be implicitly created only for real scalar outputs, but output ", i,
             " is ", output.dtype());
      }
      gradient = ones_like(output);
    } else if (is_complex(gradient.dtype()) != is_complex(output.dtype())) {
      fail(op_, ": output ", i, " is ", output.dtype(), ", but its gradient is ", gradient.dtype());
    } else if (gradient.sizes() != output.sizes()) {
      fail(op_, ": output ", i, " has shape ", output.sizes(), ", but its gradient has shape ",
           gradient.sizes());
    }
    Edge edge = edge_to(output);
    conform(op_, gradient, edge.node->outputs[edge.output]);
    const std::int32_t task = task_for(edge.node.get());
    accumulate(buffers_[tasks_[task].first_buffer + edge.output], std::move(gradient));
    held_.push_back(std::move(edge.node));
  }
}

void Pass::restrict_to(std::span<const Tensor> inputs, Tensor* results) {
  restricted_ = true;
  earliest_needed_ = ~std::uint64_t{0};
  if (UseWatcher* watcher = use_watcher()) {
    inputs_are_new_ =
        std::ranges::all_of(inputs, [&](const Tensor& input) { return watcher->is_new(input); });
  }
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    if (!inputs[i].requires_grad()) fail(op_, ": input ", i, " does not require grad");
    Edge edge = edge_to(inputs[i]);
    earliest_needed_ = std::min(earliest_needed_, edge.node->sequence);
    Task& task = tasks_[task_for(edge.node.get())];
    // A computed tensor gets its `.grad` by retaining it, now and in later passes.
    if (!results) retain_grad(inputs[i]);
    Leaf* holder = results || edge.node->sequence > 0 ? nullptr : &ensure_leaf(inputs[i]);
    bool repeated = false;
    for (std::int32_t r = task.first_request; holder && r >= 0; r = requests_[r].next) {
      repeated |= requests_[r].holder == holder;
    }
    if (repeated) continue;
    requests_.push_back({edge.output, task.first_request, results ? results + i : nullptr, holder});
    task.first_request = static_cast<std::int32_t>(requests_.size()) - 1;
    held_.push_back(std::move(edge.node));
    if (holder) held_.push_back(Ref<Node>::share(holder));
  }
}

void Pass::discover() {
  Observer* seen_by = inputs_are_new_ ? nullptr : observer();
  for (std::size_t i = 0; i < tasks_.size(); ++i) {
    const Node& node = *tasks_[i].node;
    tasks_[i].first_target = static_cast<std::uint32_t>(edge_targets_.size());
    order_.push_back(static_cast<std::int32_t>(i));
    if (seen_by) seen_by->visiting(node);
    for (const Edge& edge : node.edges) {
      // Nothing older than the oldest input can lead to one.
      const bool follow = edge.node && edge.node->sequence >= earliest_needed_;
      const std::int32_t target = follow ? task_for(edge.node.get()) : -1;
      edge_targets_.push_back(target);
      // A leaf comes straight after its last user, while its gradient is still in the cache.
      if (follow)
        tasks_[target].priority = std::min(tasks_[target].priority, 2 * node.sequence - 1);
    }
  }
  std::sort(order_.begin(), order_.end(), [&](std::int32_t a, std::int32_t b) {
    return tasks_[a].priority > tasks_[b].priority;
  });
}

void Pass::prune() {
  Observer* seen_by = inputs_are_new_ ? observer() : nullptr;
  for (std::size_t i = order_.size(); i-- > 0;) {
    Task& task = tasks_[order_[i]];
    task.runs = false;
    for (std::size_t e = 0; e < task.node->edges.size(); ++e) {
      std::int32_t& target = edge_targets_[task.first_target + e];
      if (target >= 0 && !tasks_[target].runs && tasks_[target].first_request < 0) target = -1;
      task.runs |= target >= 0;
    }
    if (seen_by && (task.runs || task.first_request >= 0)) seen_by->visiting(*task.node);
  }
}

// Shows a node's finished gradients to its hooks, and then to whoever asked for them.
void Pass::deliver(const Task& task, Tensor* grads) {
  Node& node = *task.node;
  if (node.hooks) {
    run_hooks(node, grads);
    for (const auto& [output, holder] : node.hooks->retained) add_to_leaf(*holder, grads[output]);
  }
  if (!restricted_ && node.sequence == 0 && static_cast<Leaf&>(node).accepts_grad) {
    add_to_leaf(static_cast<Leaf&>(node), std::move(grads[0]));
    if (node.hooks) run_hooks_after_accumulation(static_cast<Leaf&>(node));
  }
  for (std::int32_t r = task.first_request; r >= 0; r = requests_[r].next) {
    const Request& request = requests_[r];
    if (request.result) {
      *request.result = grads[request.output];
    } else if (request.holder) {
      add_to_leaf(*request.holder, grads[request.output]);
      if (request.holder->hooks) run_hooks_after_accumulation(*request.holder);
    }
  }
}

[[gnu::cold]] void Pass::check_for_nan(std::size_t input, const Tensor& gradient) const {
  if (!gradient.device().is_meta() && item(any(isnan(gradient))).to_double() != 0) {
    fail("Function '", node_->name, "' returned nan values in its ", input, "th output.");
  }
}

[[gnu::cold]] void Pass::apply_with_origin() {
  try {
    node_->apply(*this);
  } catch (const Error& error) {
    throw_error(error.kind(),
                {error.what(), "\nThe forward op was called from:\n", node_->hooks->call_stack});
  }
}

[[gnu::always_inline]] inline void Pass::evaluate(const Task& task, std::span<Tensor> grads) {
  if (task.runs || task.first_request >= 0) deliver(task, grads.data());
  if (task.runs && task.node->sequence > 0) {
    node_ = task.node;
    grads_ = grads.data();
    targets_ = edge_targets_.data() + task.first_target;
    node_->hooks && !node_->hooks->call_stack.empty() ? apply_with_origin() : node_->apply(*this);
    keeps_graph_ ? node_->drop_unpacked() : node_->release_saved();
  }
  for (Tensor& grad : grads) grad = {};
}

[[gnu::cold]] void Pass::evaluate_in_span(const Task& task, std::span<Tensor> grads) {
  ProfileEvent event{.name = task.node->name};
  if (records_shapes()) {
    for (const Tensor& grad : grads) {
      event.shapes.push_back(grad.defined() ? Dims(grad.sizes()) : Dims());
    }
  }
  const ProfileSpan span(std::move(event));
  evaluate(task, grads);
}

void Pass::run() {
  struct Restorer {
    ~Restorer() { running_restricted = outer; }
    bool outer;
  } const restorer{std::exchange(running_restricted, restricted_)};
  discover();
  if (restricted_) prune();
  for (const std::int32_t index : order_) {
    const Task& task = tasks_[index];
    const std::span<Tensor> grads(&buffers_[task.first_buffer], task.node->outputs.size());
    if (std::ranges::none_of(grads, &Tensor::defined)) continue;
    if (check_for_interrupt) check_for_interrupt();
    is_profiling() ? evaluate_in_span(task, grads) : evaluate(task, grads);
  }
}

}  // namespace

bool backward_is_restricted() { return running_restricted; }

}  // namespace detail

void backward(const Tensor& output, const Tensor& gradient, const BackwardOptions& options) {
  backward({&output, 1}, {&gradient, 1}, options);
}

void backward(std::span<const Tensor> outputs, std::span<const Tensor> gradients,
              const BackwardOptions& options, std::span<const Tensor> inputs) {
  const GradMode mode(options.create_graph);
  detail::Pass pass("backward", options);
  pass.add_outputs(outputs, gradients);
  if (!inputs.empty()) pass.restrict_to(inputs, nullptr);
  pass.run();
}

std::vector<Tensor> grad(const std::vector<Tensor>& outputs, const std::vector<Tensor>& inputs,
                         const std::vector<Tensor>& gradients, const BackwardOptions& options) {
  if (inputs.empty()) detail::fail("grad: expected at least one input");
  const GradMode mode(options.create_graph);
  std::vector<Tensor> results(inputs.size());
  detail::Pass pass("grad", options);
  pass.add_outputs(outputs, gradients);
  pass.restrict_to(inputs, results.data());
  pass.run();
  for (std::size_t i = 0; i < results.size() && !options.allow_unused; ++i) {
    if (results[i].defined()) continue;
    detail::fail("grad: input ", i, " appears to not have been used in the graph. ",
                 "Set allow_unused=True if that is intended.");
  }
  return results;
}

}  // namespace steppe

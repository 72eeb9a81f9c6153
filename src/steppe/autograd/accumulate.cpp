#include "steppe/autograd/accumulate.h"

#include <pthread.h>

#include <memory>
#include <mutex>

#include "steppe/dispatch/allocate.h"
#include "steppe/dispatch/launch.h"
#include "steppe/dispatch/observer.h"
#include "steppe/graph/graph.h"
#include "steppe/ops/detail/window.h"
#include "steppe/ops/elementwise/complex.h"
#include "steppe/ops/reduce/reduce.h"
#include "steppe/ops/shape/copy.h"

namespace steppe::detail {
namespace {

// For threads that accumulate into one leaf. The locks lie here, and not in the leaves, so that a
// forked child can free those held by threads that it does not have.
constinit std::mutex leaf_locks[251];

[[maybe_unused]] const int fork_handler = pthread_atfork(nullptr, nullptr, [] {
  for (std::mutex& lock : leaf_locks) std::construct_at(&lock);
});

std::mutex& lock_of(const Leaf& leaf) {
  return leaf_locks[reinterpret_cast<std::uintptr_t>(&leaf) % std::size(leaf_locks)];
}

}  // namespace

void conform(const char* source, Tensor& gradient, const TensorType& type) {
  if (gradient.sizes() != type.sizes) {
    if (!broadcasts_to(type.sizes, gradient.sizes())) {
      fail(source, ": returned a gradient of shape ", gradient.sizes(), " for an input of shape ",
           type.sizes);
    }
    gradient = sum_to_size(gradient, type.sizes);
  }
  if (gradient.dtype() != type.dtype || gradient.device() != type.device) {
    // A real input can only move along the real axis.
    gradient = to(is_complex(type.dtype) ? gradient : real(gradient), type.device, type.dtype);
  }
}

void accumulate(Tensor& sum, Tensor gradient) {
  if (!sum.defined()) {
    sum = std::move(gradient);
  } else if (is_grad_enabled()) {
    sum = add(sum, gradient);
  } else if (is_exclusive(sum)) {
    add_(sum, gradient);
  } else {
    sum = is_exclusive(gradient) ? add_(gradient, sum) : add(sum, gradient);
  }
}

void accumulate_window(Tensor& sum, const TensorType& type, const Tensor& gradient,
                       const Window& window) {
  if (!sum.defined()) {
    sum = zero_(allocate(type.sizes, window.layout, type.dtype, type.device));
  } else if (!is_exclusive(sum) || !has_strides(sum, window.layout)) {
    sum = copy_with_strides(sum, window.layout);
  }
  add_to_window(sum, gradient, window);
}

void add_to_leaf(Leaf& leaf, Tensor gradient) {
  if (!gradient.defined()) return;
  // The holder of this lock may be waiting for the host's, so ours is awaited without that one.
  std::unique_lock lock(lock_of(leaf), std::try_to_lock);
  if (!lock) without_host_lock([&] { lock.lock(); });

  if (Observer* seen_by = observer()) seen_by->touching_grad(leaf, true);
  if (const Tensor sum = leaf.grad; !sum.defined()) {
    conform(leaf.name, gradient, leaf.outputs[0]);
    const bool adopt = is_exclusive(gradient) && has_strides(gradient, leaf.grad_strides);
    leaf.grad = adopt ? std::move(gradient) : copy_with_strides(gradient, leaf.grad_strides);
  } else if (is_grad_enabled()) {
    leaf.grad = add(sum, gradient);
  } else {
    add_(sum, gradient);
  }
}

void run_hooks(Node& node, Tensor* grads) {
  // Copies, since a hook may add or remove hooks, itself included.
  const std::vector<NodeHooks::Hook> hooks = node.hooks->hooks;
  for (const auto& [output, shared] : hooks) {
    if (output == kAfterAccumulation) continue;
    const NodeHooks::Function function = *shared;
    Tensor& gradient = grads[output];
    if (!function || !gradient.defined()) continue;
    Tensor changed = function(gradient);
    if (!changed.defined()) continue;
    if (changed.sizes() != gradient.sizes() || changed.dtype() != gradient.dtype() ||
        changed.device() != gradient.device()) {
      fail("hook: expected a ", gradient.dtype(), " gradient of shape ", gradient.sizes(), " on ",
           gradient.device(), ", but it returned a ", changed.dtype(), " one of shape ",
           changed.sizes(), " on ", changed.device());
    }
    gradient = std::move(changed);
  }
}

void run_hooks_after_accumulation(Leaf& leaf) {
  const std::vector<NodeHooks::Hook> hooks = leaf.hooks->hooks;
  for (const auto& [output, shared] : hooks) {
    if (output != kAfterAccumulation) continue;
    if (const NodeHooks::Function function = *shared) function({});
  }
}

}  // namespace steppe::detail

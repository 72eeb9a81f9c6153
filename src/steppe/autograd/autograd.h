#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <vector>

#include "steppe/core/tensor.h"
#include "steppe/dispatch/grad_mode.h"

namespace steppe {

// Makes a floating leaf record what is done with it, or stop. Returns the tensor.
Tensor requires_grad_(const Tensor& tensor, bool requires_grad = true);
bool is_leaf(const Tensor& tensor);

// What `backward` has accumulated, or an undefined tensor. Setting an undefined one clears it.
Tensor grad_of(const Tensor& tensor);
void set_grad(const Tensor& tensor, const Tensor& gradient);
// Has `backward` fill the gradient of a tensor that is not a leaf.
void retain_grad(const Tensor& tensor);

// Points the tensor at another's memory, shape, dtype and device, and keeps its place in autograd.
void set_data(const Tensor& tensor, const Tensor& data);
// Cuts the tensor off from its grad_fn. Returns it.
Tensor detach_(const Tensor& tensor);

struct BackwardOptions {
  std::optional<bool> retain_graph = {};  // keep saved tensors; by default, if create_graph
  bool create_graph = false;              // record the pass, for higher derivatives
  bool allow_unused = false;              // `grad` gives an undefined tensor and does not throw
};

// Adds the gradients of the outputs to the leaves that made them, or only to `inputs` if there are
// any. An output of one element needs no gradient of its own.
void backward(const Tensor& output, const Tensor& gradient = {},
              const BackwardOptions& options = {});
void backward(std::span<const Tensor> outputs, std::span<const Tensor> gradients,
              const BackwardOptions& options = {}, std::span<const Tensor> inputs = {});

// Returns the gradients with respect to `inputs`, and leaves every tensor's own alone.
std::vector<Tensor> grad(const std::vector<Tensor>& outputs, const std::vector<Tensor>& inputs,
                         const std::vector<Tensor>& gradients = {},
                         const BackwardOptions& options = {});

class HookHandle;

// Calls `hook` with the tensor's gradient. A defined result replaces the gradient.
HookHandle register_hook(const Tensor& tensor, std::function<Tensor(const Tensor&)> hook);

// Dropping the handle leaves the hook in place.
class HookHandle {
 public:
  void remove();

 private:
  friend HookHandle register_hook(const Tensor&, std::function<Tensor(const Tensor&)>);

  std::function<void()> remove_;
};

}  // namespace steppe

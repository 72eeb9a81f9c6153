#pragma once

#include "steppe/graph/node.h"

// How gradients are checked and added up. All of it is differentiable while grad mode is on.
namespace steppe::detail {

// Sums over broadcast dimensions and converts. Throws, naming `source`, on an impossible shape.
void conform(const char* source, Tensor& gradient, const TensorType& type);

void accumulate(Tensor& sum, Tensor gradient);
void accumulate_window(Tensor& sum, const TensorType& type, const Tensor& gradient,
                       const Window& window);
void add_to_leaf(Leaf& leaf, Tensor gradient);

// The `output` of a leaf's hooks that wait until its gradient has been added to `grad`.
inline constexpr std::uint32_t kAfterAccumulation = UINT32_MAX;

void run_hooks(Node& node, Tensor* grads);
void run_hooks_after_accumulation(Leaf& leaf);

}  // namespace steppe::detail

#pragma once

#include "steppe/compile/record/autograd_graph.h"

namespace steppe::detail {

// The slots saved by ops that lead to no wanted exit, and so do not run.
std::vector<int> idle_slots(const Subgraph& subgraph, std::span<const bool> wanted);

// Runs a subgraph's ops one by one, as the engine would have, and gives the gradient of each exit.
// `node` is what a replay made of the subgraph. `slots` stand for its saved memory, and `grads` are
// those of its outputs. While grad mode is on, the results have a grad_fn.
std::vector<Tensor> run_subgraph(const Subgraph& subgraph, Node& node,
                                 std::span<const Node::Saved> slots, std::span<const Tensor> grads,
                                 std::span<const bool> wanted);

}  // namespace steppe::detail

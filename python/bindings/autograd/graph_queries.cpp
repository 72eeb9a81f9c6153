#include <unordered_set>

#include "bindings/runtime/binder.h"
#include "steppe/graph/graph.h"

namespace steppe::python {
namespace {

// Whether any gradient of `outputs` could flow to a leaf that is not one of `own`.
bool reaches_other_leaves(const std::vector<Tensor>& outputs, const std::vector<Tensor>& own) {
  std::unordered_set<const detail::Node*> seen{nullptr};
  for (const Tensor& leaf : own) seen.insert(detail::edge_to(leaf).node.get());
  std::vector<const detail::Node*> pending;
  const auto visit = [&](const detail::Edge& edge) {
    if (seen.insert(edge.node.get()).second) pending.push_back(edge.node.get());
  };
  for (const Tensor& output : outputs) visit(detail::edge_to(output));
  while (!pending.empty()) {
    const detail::Node* node = pending.back();
    pending.pop_back();
    if (node->sequence == 0) return true;
    for (const detail::Edge& edge : node->edges) visit(edge);
  }
  return false;
}

}  // namespace

STEPPE_BINDINGS(bind) { bind.root().def("_reaches_other_leaves", reaches_other_leaves); }

}  // namespace steppe::python

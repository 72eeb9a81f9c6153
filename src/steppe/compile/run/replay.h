#pragma once

#include <deque>
#include <memory>

#include "steppe/compile/run/backward_plans.h"
#include "steppe/compile/run/slot_memory.h"

namespace steppe::detail {

// A recording with its plans made. It repeats the call: its kernels, its effects on gradients and
// versions, and an autograd graph for its results.
class Replay : public std::enable_shared_from_this<Replay> {
 public:
  Replay(Recording recording, const std::shared_ptr<Workspace>& workspace);

  const Signature& signature() const { return recording_.signature; }
  bool assumes_shapes() const { return recording_.assumes_shapes; }
  // `known` is what the signature has bound.
  void run(const KnownTensors& known, Results& results) const;

  std::string describe(bool kernels) const;

 private:
  void add_graph(const KnownTensors& known, const SlotMemory& memory, Results& values) const;

  Recording recording_;  // without its trace
  Plan forward_;
  std::vector<int> written_;                    // the known tensors whose memory it writes
  mutable std::deque<BackwardPlans> backward_;  // for each subgraph
};

}  // namespace steppe::detail

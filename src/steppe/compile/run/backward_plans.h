#pragma once

#include <array>
#include <atomic>
#include <memory>
#include <mutex>

#include "steppe/compile/passes/plan.h"
#include "steppe/compile/record/recording.h"

namespace steppe::detail {

class BackwardPlans;

// What a replay makes of one subgraph. Its edges are the exits, and it saves the slots.
class ReplayNode final : public Node {
 public:
  explicit ReplayNode(std::shared_ptr<BackwardPlans> plans)
      : Node("CompiledFunctionBackward"), plans_(std::move(plans)) {}

  void apply(Backward& backward) override;

  // The engine frees all that a node has saved, where eager ops that a pass skips keep theirs.
  void retain(std::span<const int> slots);
  // The slots that remain. The others are undefined.
  std::vector<Saved> remaining_slots();

 private:
  std::shared_ptr<BackwardPlans> plans_;
  std::vector<Saved> retained_;
  std::mutex mutex_;  // passes may share a graph
};

// The backward passes of one subgraph. Each way of using it gets a plan when it first occurs: which
// outputs have a gradient, with what strides, and which exits want one.
class BackwardPlans {
 public:
  // The subgraph outlives this.
  BackwardPlans(const Subgraph& subgraph, std::shared_ptr<Workspace> workspace);
  ~BackwardPlans();

  void run(ReplayNode& node, Backward& backward);
  std::string describe(bool kernels) const;

 private:
  struct Use;
  struct Entry;

  // Null if there is no room for another.
  const Entry* entry_for(Node& node, const Use& use);
  Segment trace(Node& node, const Use& use) const;

  const Subgraph& subgraph_;
  std::shared_ptr<Workspace> workspace_;
  // Entries are only added, so those below the count are read without the lock.
  std::array<std::unique_ptr<const Entry>, 8> entries_;
  std::atomic<std::size_t> count_ = 0;
  std::mutex mutex_;
};

}  // namespace steppe::detail

#pragma once

#include <unordered_set>
#include <vector>

#include "steppe/compile/record/recorder.h"
#include "steppe/core/use_watcher.h"

namespace steppe::detail {

// Collects the tensors from before a recorded call that it uses, its arguments included.
class OutsideTensors final : public UseWatcher {
 public:
  OutsideTensors(Recorder& recorder, bool may_assume_shapes)
      : recorder_(recorder), may_assume_shapes_(may_assume_shapes) {}

  void uses(const Tensor& tensor) override {
    if (!tensor.defined()) return;
    const bool is_unseen = seen_.insert(&tensor.impl()).second;
    const int memory = recorder_.memory_of(tensor);
    if (!recorder_.memories[memory].outside) return;
    // The call may itself wrap an array, in a tensor at an address that was seen.
    if (!memories_.insert(memory).second && !is_unseen) return;
    outside_.insert(&tensor.impl());
    found.push_back(tensor);
  }
  void made(const Tensor& alias) override { seen_.insert(&alias.impl()); }
  bool is_new(const Tensor& tensor) override {
    uses(tensor);
    return !outside_.contains(&tensor.impl());
  }
  bool assume_shape() override { return has_assumed_shape = may_assume_shapes_; }

  std::vector<Tensor> found;  // in the order of their first use
  bool has_assumed_shape = false;

 private:
  Recorder& recorder_;
  bool may_assume_shapes_;
  // The call's own tensors may have been freed, but no older one can come to have their address.
  std::unordered_set<const TensorImpl*> seen_, outside_;
  std::unordered_set<int> memories_;
};

}  // namespace steppe::detail

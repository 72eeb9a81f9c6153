#pragma once

#include <unordered_set>
#include <vector>

#include "steppe/compile/record/recorder.h"
#include "steppe/core/use_watcher.h"

namespace steppe::detail {

// Collects the tensors from before a recorded call that it uses, its arguments included.
class OutsideTensors final : public UseWatcher {
 public:
  explicit OutsideTensors(Recorder& recorder) : recorder_(recorder) {}

  void uses(const Tensor& tensor) override {
    if (!tensor.defined() || !seen_.insert(&tensor.impl()).second) return;
    if (!recorder_.memories[recorder_.memory_of(tensor)].outside) return;
    outside_.insert(&tensor.impl());
    found.push_back(tensor);
  }
  void made(const Tensor& alias) override { seen_.insert(&alias.impl()); }
  bool is_new(const Tensor& tensor) override {
    uses(tensor);
    return !outside_.contains(&tensor.impl());
  }

  std::vector<Tensor> found;  // in the order of their first use

 private:
  Recorder& recorder_;
  // The call's own tensors may have been freed, but no older one can come to have their address.
  std::unordered_set<const TensorImpl*> seen_, outside_;
};

}  // namespace steppe::detail

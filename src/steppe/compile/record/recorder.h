#pragma once

#include <stdexcept>
#include <unordered_map>
#include <unordered_set>

#include "steppe/compile/record/trace.h"
#include "steppe/dispatch/observer.h"
#include "steppe/graph/graph.h"

namespace steppe::detail {

// Why a call cannot be replayed. The text reads on from "it".
struct Refusal : std::runtime_error {
  using runtime_error::runtime_error;
};

// Host values that change between replays.
struct Refill {
  static constexpr std::size_t kMostBytes = 64;

  std::vector<std::byte> recorded;
  std::function<void(void*)> update;
};

// Notes what one call does. It holds none of the call's own memory, which is freed as usual.
class Recorder final : public Observer {
 public:
  // One storage. An Access names it by its place, with an offset from its first byte.
  struct Memory {
    Ref<Storage> outside;  // null for what the call allocated
    Device device;
    std::size_t bytes = 0;
    std::vector<std::byte> initial = {};
    bool written = false;
    int refill = -1;
    bool follows_arguments = false;  // known only after `fix_all_but`
  };

  struct GradUse {
    Ref<Leaf> leaf;
    bool was_read;  // before it was replaced
    Tensor before;
  };

  // `locate` names the user's line that is running, or gives nothing.
  explicit Recorder(std::function<std::string()> locate) : locate_(std::move(locate)) {}

  int memory_of(const Tensor& tensor);
  // For a tensor whose values matter.
  Access read(const Tensor& tensor);

  // No other memory from outside will change between replays, so the host may read whatever does
  // not depend on these.
  void fix_all_but(std::span<const Tensor> arguments);

  // From here on kernels are noted and not run, and may write only to new memory.
  void start_dry_run();

  std::uint64_t last_older_sequence() const { return first_sequence_; }
  bool is_older(const Node& node) const { return node.sequence <= first_sequence_; }
  // Whether autograd was told of a write to this very storage, which `.data` hides.
  bool counted_write(const Storage& storage) const { return written_storages_.contains(&storage); }
  void throw_if_refused() const;

  void allocated(const Storage& storage) override;
  bool launching(Kernel kernel, std::span<const std::byte> params, TensorRefs outputs,
                 TensorRefs inputs) override;
  void filled_by_host(const Tensor& tensor) override;
  void reading(const Tensor& tensor) override;
  void varies(const Tensor& tensor, std::function<void(void*)> refill) override;
  void touching_grad(Leaf& leaf, bool reads) override;
  void visiting(const Node& node) override;
  void captures(const Tensor& tensor) override { captured.push_back(tensor); }
  void depends_on(std::function<bool()> condition) override {
    conditions.push_back(std::move(condition));
  }
  void refuse(std::string reason) override;

  std::vector<Memory> memories;
  std::vector<Call> calls;
  std::vector<Refill> refills;
  std::vector<GradUse> grads;
  std::vector<Tensor> captured;
  std::vector<std::function<bool()>> conditions;

 private:
  bool existed_before_dry_run(int memory) const {
    return memory < memories_before_dry_run_ || memories[memory].outside;
  }
  Access describe(const Tensor& tensor);
  Access write(const Tensor& tensor);
  void keep_contents(const Tensor& tensor);

  std::function<std::string()> locate_;
  std::string refusal_;
  std::uint64_t first_sequence_ = newest_sequence();
  Device gpu_;  // the CPU, until one is used
  bool dry_ = false, captures_are_fixed_ = false;
  int memories_before_dry_run_ = 0;
  std::unordered_map<const Storage*, int> inside_, outside_;
  std::unordered_map<const Storage*, Ref<Storage>> written_storages_;
  std::unordered_set<const Leaf*> touched_leaves_;
};

}  // namespace steppe::detail

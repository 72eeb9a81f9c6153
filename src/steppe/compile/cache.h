#pragma once

#include <atomic>
#include <memory>
#include <mutex>
#include <optional>

#include "steppe/compile/run/replay.h"

namespace steppe::detail {

// What a front end knows of one recorded call, beyond its tensors.
class HostState {
 public:
  virtual ~HostState() = default;

  // Whether all that the function read is as it was.
  virtual bool holds() const { return true; }
  virtual std::string first_change() const { return {}; }
  // Whether the results that are not tensors were the same, and the earlier guards, which have seen
  // this call change nothing, cover all that it read.
  virtual bool repeats(const HostState& /*earlier*/) const { return true; }
};

// One call, as a front end sees it.
class Invocation {
 public:
  virtual std::span<const Tensor> arguments() const = 0;
  // Whether the other arguments are those of the recorded call.
  virtual bool resembles(const HostState& state) const = 0;
  // A state that holds those arguments, for `run` and `find_captures` to complete.
  virtual std::shared_ptr<HostState> begin_state() = 0;

  // As in RecordedSteps.
  virtual std::vector<Tensor> run(HostState& state) = 0;
  virtual std::vector<Tensor> find_captures(HostState& state) = 0;
  virtual std::string locate() const = 0;

  virtual void warn(const std::string& message) = 0;

 protected:
  ~Invocation() = default;
};

// Decides for each call of one function whether to replay it, record it or leave it to run eagerly.
class PlanCache {
 public:
  struct Outcome {
    enum class Kind : std::uint8_t { Replayed, Recorded, NotRun };

    Kind kind;
    std::shared_ptr<const HostState> state = {};  // of a replay
  };

  enum class Tier : std::uint8_t {
    Compile,
    Fullgraph,  // throws where it would otherwise run eagerly
    Trace,      // finds the captured tensors by their use, with no help from the front end
  };

  explicit PlanCache(Tier tier);

  Outcome call(Invocation& invocation, Results& results);
  std::string explain(bool kernels = false) const;
  std::vector<const HostState*> states() const;
  std::int64_t recordings() const { return recordings_; }

 private:
  // A replay, or a recording that waits for a second to agree, or with neither a refusal.
  struct Entry {
    CallSpec call;
    std::shared_ptr<const HostState> state;
    std::shared_ptr<const Replay> replay = {};
    std::shared_ptr<const Recording> pending = {};
    int disagreements = 0;
    std::string refusal = {};
    // In a trace, the arguments that were the same tensor in each recording, and else null. The
    // function may also reach them in another way, so the replay keeps `pending` and waits for a
    // recording to agree before it takes others.
    std::vector<const TensorImpl*> unvaried = {};
    std::shared_ptr<std::atomic<int>> misses = std::make_shared<std::atomic<int>>();  // in a row
  };
  using Entries = std::vector<std::shared_ptr<const Entry>>;

  std::shared_ptr<const Entries> snapshot() const;
  bool replay_if_shapes_hold(const Entry& entry, const KnownTensors& known, Results& results);
  void record(Invocation& invocation, const Entry* earlier);
  Entries plans_that_fit(Invocation& invocation) const;
  bool may_forget_recording(const Entries& fitting);
  void replace(const Entry* old, std::optional<Entry> entry);
  void note(std::string event);
  void give_up(Invocation& invocation, const std::string& reason);
  static std::string why_new(Invocation& invocation, const Entries& entries);

  const Tier tier_;
  const std::shared_ptr<Workspace> workspace_;
  mutable std::mutex mutex_;  // never held while a front end's code runs
  std::shared_ptr<const Entries> entries_ = std::make_shared<Entries>();
  std::vector<std::string> events_;
  std::atomic<std::int64_t> recordings_{0}, replays_{0}, eager_calls_{0};
  std::atomic<std::int64_t> replays_when_forgetting_{0};
  std::atomic<bool> has_warned_{false}, is_full_{false};
};

}  // namespace steppe::detail

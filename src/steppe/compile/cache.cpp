#include "steppe/compile/cache.h"

#include <algorithm>

#include "steppe/compile/run/workspace.h"
#include "steppe/graph/anomaly.h"
#include "steppe/graph/saved_hooks.h"
#include "steppe/ops/random/random.h"

namespace steppe::detail {
namespace {

constexpr std::size_t kMostEntries = 32;
constexpr int kMostDisagreements = 4;
constexpr std::size_t kMostEvents = 64;
// Recording is slower than running eagerly, so one that leads to no plan must be rare.
constexpr std::int64_t kReplaysPerForgottenRecording = 8;
constexpr int kMostMisses = 8;

using Identities = std::vector<const TensorImpl*>;

// Those arguments that are among the `earlier` ones, in the same place. Empty if there is none.
Identities unvaried_among(std::span<const Tensor> arguments, const Identities* earlier) {
  Identities same;
  for (std::size_t i = 0; i < (earlier ? earlier->size() : arguments.size()); ++i) {
    const TensorImpl* argument = &arguments[i].impl();
    same.push_back(!earlier || (*earlier)[i] == argument ? argument : nullptr);
  }
  if (std::ranges::count(same, nullptr) == std::ssize(same)) same.clear();
  return same;
}

bool keeps_unvaried(std::span<const Tensor> arguments, const Identities& unvaried) {
  for (std::size_t i = 0; i < unvaried.size(); ++i) {
    if (unvaried[i] && unvaried[i] != &arguments[i].impl()) return false;
  }
  return true;
}

}  // namespace

PlanCache::PlanCache(Tier tier) : tier_(tier), workspace_(std::make_shared<Workspace>()) {}

std::shared_ptr<const PlanCache::Entries> PlanCache::snapshot() const {
  const std::lock_guard lock(mutex_);
  return entries_;
}

PlanCache::Outcome PlanCache::call(Invocation& invocation, Results& results) {
  // Inside another recording, the function becomes part of that one.
  if (observer()) return {Outcome::Kind::NotRun};
  // These must see each op, which a replay hides.
  if (thread_saved_tensor_hooks || is_anomaly_enabled()) {
    note("Ran eagerly, under checkpoint, hooks on saved tensors or anomaly detection");
    eager_calls_.fetch_add(1, std::memory_order_relaxed);
    return {Outcome::Kind::NotRun};
  }

  const std::shared_ptr<const Entries> entries = snapshot();
  const std::span<const Tensor> arguments = invocation.arguments();
  const Entry *earlier = nullptr, *refused = nullptr;
  KnownTensors known;
  for (const auto& entry : *entries) {
    if (!invocation.resembles(*entry->state)) continue;
    if (entry->replay) {
      if (!entry->replay->signature().bind(arguments, known) || !entry->state->holds()) continue;
      if (!keeps_unvaried(arguments, entry->unvaried)) {
        if (!earlier) earlier = entry.get();
        continue;
      }
      if (entry->replay->assumes_shapes()) {
        if (!replay_if_shapes_hold(*entry, known, results)) return {Outcome::Kind::NotRun};
        return {Outcome::Kind::Replayed, entry->state};
      }
      replays_.fetch_add(1, std::memory_order_relaxed);
      entry->replay->run(known, results);
      return {Outcome::Kind::Replayed, entry->state};
    }
    if (!entry->pending) {
      if (entry->call.fits(arguments)) refused = entry.get();
    } else if (entry->pending->signature.bind(arguments, known) && entry->state->holds()) {
      earlier = entry.get();
    }
  }
  known.grads.clear();

  if (refused || (!earlier && entries->size() >= kMostEntries)) {
    if (refused) {
      give_up(invocation, refused->refusal);
    } else if (tier_ == Tier::Fullgraph || !is_full_.exchange(true)) {
      const std::string reason = join({"has reached its limit of ", kMostEntries, " plans (",
                                       why_new(invocation, *entries), ")"});
      note("Ran eagerly, because it " + reason);
      give_up(invocation, reason);
    }
    eager_calls_.fetch_add(1, std::memory_order_relaxed);
    return {Outcome::Kind::NotRun};
  }
  if (!earlier && !entries->empty()) note("Recorded again: " + why_new(invocation, *entries));
  record(invocation, earlier);
  return {Outcome::Kind::Recorded};
}

bool PlanCache::replay_if_shapes_hold(const Entry& entry, const KnownTensors& known,
                                      Results& results) {
  const Tensor stream = default_generator().get_state();
  try {
    entry.replay->run(known, results);
  } catch (const Error&) {
    // Other draws would favour the recorded shapes. An error of any other cause comes again.
    default_generator().set_state(stream);
    note("Ran eagerly, because a mask had another count of true elements");
    ++eager_calls_;
    if (++*entry.misses == kMostMisses) replace(&entry, std::nullopt);
    return false;
  }
  *entry.misses = 0;
  ++replays_;
  return true;
}

std::string PlanCache::why_new(Invocation& invocation, const Entries& entries) {
  bool resembles_one = false;
  for (const auto& entry : entries) {
    if (!invocation.resembles(*entry->state)) continue;
    resembles_one = true;
    if (!entry->call.fits(invocation.arguments())) continue;
    if (!entry->state->holds()) return entry->state->first_change();
    return "a captured tensor, a gradient or the aliasing of the arguments changed";
  }
  return resembles_one ? "an argument's shape, strides, dtype or requires_grad, or a mode, is new"
                       : "an argument that is not a tensor is new";
}

// Those that the arguments and the captured tensors fit, whatever their other state.
PlanCache::Entries PlanCache::plans_that_fit(Invocation& invocation) const {
  const std::shared_ptr<const Entries> entries = snapshot();
  Entries fitting;
  KnownTensors known;
  for (const auto& entry : *entries) {
    if (entry->replay && invocation.resembles(*entry->state) &&
        entry->replay->signature().bind(invocation.arguments(), known)) {
      fitting.push_back(entry);
    }
  }
  return fitting;
}

// A call may bring back the state of a plan, as `model.train()` does after each validation. That
// plan takes the next call, so the recording would wait for good and use up an entry.
bool PlanCache::may_forget_recording(const Entries& fitting) {
  const std::int64_t replays = replays_.load();
  if (replays < replays_when_forgetting_.load() + kReplaysPerForgottenRecording ||
      std::ranges::none_of(fitting, [](const auto& plan) { return plan->state->holds(); })) {
    return false;
  }
  replays_when_forgetting_ = replays;
  return true;
}

void PlanCache::record(Invocation& invocation, const Entry* earlier) {
  ++recordings_;
  const Entries fitting = plans_that_fit(invocation);
  const std::shared_ptr<HostState> state = invocation.begin_state();
  Entry entry{CallSpec(invocation.arguments()), state};
  const bool traces = tier_ == Tier::Trace;
  try {
    Recording recording =
        record_call(invocation.arguments(), {[&] { return invocation.run(*state); },
                                             [&] { return invocation.find_captures(*state); },
                                             [&] { return invocation.locate(); }, traces, traces});
    if (!earlier && may_forget_recording(fitting)) return;
    std::string difference;
    if (earlier && !earlier->state->holds()) {
      difference = "changes state that it reads (" + earlier->state->first_change() + ")";
    } else if (earlier && !earlier->pending->signature.captured_state_holds()) {
      difference = "changes the memory, the shape or the requires_grad of a captured tensor";
    } else if (earlier &&
               !(recording.agrees_with(*earlier->pending) && state->repeats(*earlier->state))) {
      difference = "does different work in each call";
    }
    const bool agrees = earlier && difference.empty();
    if (traces) {
      entry.unvaried =
          unvaried_among(invocation.arguments(), agrees ? &earlier->unvaried : nullptr);
    }
    if (agrees) {
      if (!entry.unvaried.empty()) entry.pending = earlier->pending;
      entry.replay = earlier->replay ? earlier->replay
                                     : std::make_shared<Replay>(std::move(recording), workspace_);
    } else {
      entry.disagreements = earlier ? earlier->disagreements + 1 : 0;
      if (entry.disagreements == kMostDisagreements) throw Refusal(difference);
      if (earlier) note("Recorded again: two recordings differed");
      entry.pending = std::make_shared<Recording>(std::move(recording));
    }
  } catch (const Refusal& refusal) {
    entry.refusal = refusal.what();
    note("Ran eagerly, because it " + entry.refusal);
  }
  const std::string refusal = entry.refusal;
  replace(earlier, std::move(entry));
  if (!refusal.empty()) give_up(invocation, refusal);
}

void PlanCache::replace(const Entry* old, std::optional<Entry> entry) {
  auto entries = std::make_shared<Entries>();
  if (entry) entries->push_back(std::make_shared<const Entry>(std::move(*entry)));
  std::shared_ptr<const Entries> previous;  // freed after the lock, since that can run host code
  const std::lock_guard lock(mutex_);
  for (const auto& kept : *entries_) {
    if (kept.get() != old) entries->push_back(kept);
  }
  previous = std::exchange(entries_, std::move(entries));
}

void PlanCache::note(std::string event) {
  const std::lock_guard lock(mutex_);
  if (events_.size() < kMostEvents && std::ranges::find(events_, event) == events_.end()) {
    events_.push_back(std::move(event));
  }
}

void PlanCache::give_up(Invocation& invocation, const std::string& reason) {
  if (tier_ == Tier::Fullgraph) {
    fail("compile: with fullgraph, the function must replay, but it ", reason);
  }
  if (!has_warned_.exchange(true)) {
    invocation.warn(join({tier_ == Tier::Trace ? "jit.trace" : "compile",
                          ": the function runs eagerly, because it ", reason}));
  }
}

std::vector<const HostState*> PlanCache::states() const {
  std::vector<const HostState*> found;
  const std::shared_ptr<const Entries> entries = snapshot();
  for (const auto& entry : *entries) found.push_back(entry->state.get());
  return found;
}

std::string PlanCache::explain(bool kernels) const {
  const std::shared_ptr<const Entries> entries = snapshot();
  std::string details;
  int plans = 0;
  for (auto entry = entries->rbegin(); entry != entries->rend(); ++entry) {
    if (!(*entry)->replay) continue;
    details += join({"\nPlan ", ++plans});
    const char* separator = ", for ";
    for (const TensorSpec& argument : (*entry)->call.arguments) {
      details += join({std::exchange(separator, ", "), argument.dtype, " ", argument.sizes});
    }
    details += ":\n" + (*entry)->replay->describe(kernels);
  }
  const std::lock_guard lock(mutex_);
  for (const std::string& event : events_) details += "\n" + event;
  return join({plans, " plans, ", recordings_.load(), " recordings, ", replays_.load(),
               " replays, ", eager_calls_.load(), " eager calls", details});
}

}  // namespace steppe::detail

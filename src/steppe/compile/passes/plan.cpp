#include "steppe/compile/passes/plan.h"

#include <map>
#include <mutex>

#include "steppe/backend/cpu/runtime/allocator.h"
#include "steppe/compile/passes/effects.h"
#include "steppe/compile/run/device_frame.h"
#include "steppe/compile/run/workspace.h"
#include "steppe/core/error.h"
#include "steppe/dispatch/launch.h"

namespace steppe::detail {

struct PlanSummary {
  std::size_t recorded = 0, prologue = 0;
  int folded = 0, dead = 0, in_place = 0;
  EpilogueCounts epilogues;
  FusionCounts fused;
};

namespace {

// From this many elements in one operand, a replay is long enough to let other threads work.
constexpr std::int64_t kLongCallElements = 32768;
constexpr std::size_t kLargeArenaBytes = std::size_t{4} << 20;

PlanSummary optimize(Trace& trace) {
  PlanSummary summary;
  summary.recorded = trace.calls.size();
  summary.folded = fold_constants(trace);
  separate_constants(trace);
  forward_copies(trace);
  summary.dead = drop_dead_calls(trace);
  if (!device_of(trace).is_cpu()) {
    summary.fused = fuse_chains(trace);
    summary.prologue = hoist_host_calls(trace);
    return summary;
  }
  summary.epilogues = fuse_epilogues(trace);
  summary.fused = fuse_chains(trace);
  summary.in_place = work_in_place(trace);
  spread_constants(trace);
  return summary;
}

bool has_long_call(const Trace& trace) {
  bool found = false;
  for (const Call& call : trace.calls) {
    for_each_access(call,
                    [&](const Access& part) { found |= numel_of(part) >= kLongCallElements; });
  }
  return found;
}

}  // namespace

struct Plan::Program {
  Program(Trace recorded, std::shared_ptr<Workspace> shared)
      : workspace(std::move(shared)),
        trace(std::move(recorded)),
        summary(optimize(trace)),
        is_long(has_long_call(trace)),
        placement(trace),
        frame(make_frame()) {
    // A lack of memory shows here, and not in a replay.
    Workspace::Lease(*workspace).lane().scratch_for(placement);
    // The plan's many small blocks keep the heap from shrinking past what the recordings freed.
    if (placement.arena_bytes >= kLargeArenaBytes) cpu::trim_heap();
  }

  std::unique_ptr<Frame> make_frame() const {
    if (placement.device.is_cpu()) return std::make_unique<HostFrame>(trace, placement);
    return make_device_frame(trace, placement, summary.prologue);
  }

  void run(void* const* addresses) {
    const Workspace::Lease lease(*workspace);
    Frame& chosen = lease.is_first() ? *frame : spare_for(lease.lane());
    chosen.run(addresses, lease.lane().scratch_for(placement));
  }

  // Each lane has a frame of its own, which only its holder uses.
  [[gnu::noinline]] Frame& spare_for(const Workspace::Lane& lane) {
    std::unique_lock lock(spares_mutex);
    std::unique_ptr<Frame>& spare = spares[&lane];
    lock.unlock();
    if (!spare) spare = make_frame();
    return *spare;
  }

  std::shared_ptr<Workspace> workspace;
  Trace trace;
  PlanSummary summary;
  bool is_long;
  Placement placement;
  std::unique_ptr<Frame> frame;
  std::mutex spares_mutex;
  std::map<const Workspace::Lane*, std::unique_ptr<Frame>> spares;
};

Plan::Plan(Trace trace, std::shared_ptr<Workspace> workspace)
    : program_(std::make_unique<Program>(std::move(trace), std::move(workspace))) {}

Plan::~Plan() = default;

void Plan::run(void* const* addresses) const {
  if (!program_->is_long) return program_->run(addresses);
  without_host_lock([&] { program_->run(addresses); });
}

std::string Plan::describe(bool kernels) const {
  const PlanSummary& summary = program_->summary;
  return join({"kernel calls: ", summary.recorded, " recorded, ", summary.folded, " folded, ",
               summary.dead, " dropped, ", program_->trace.calls.size(), " replayed\n"}) +
         join({"fused: ", summary.fused.calls, " calls into ", summary.fused.loops, " loops, ",
               summary.fused.sums, " with a closing sum\n"}) +
         join({"fused into products: ", summary.epilogues.biases, " biases, ",
               summary.epilogues.activations, " activations\n"}) +
         join({"in place: ", summary.in_place, " calls; ", program_->frame->describe(), "\n"}) +
         join({"arena: ", program_->placement.arena_bytes + program_->placement.device_arena_bytes,
               " bytes", kernels ? program_->frame->times.table(program_->trace) : ""});
}

}  // namespace steppe::detail

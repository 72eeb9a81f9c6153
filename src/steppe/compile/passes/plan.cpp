#include "steppe/compile/passes/plan.h"

#include <algorithm>
#include <map>
#include <mutex>

#include "steppe/backend/cpu/runtime/allocator.h"
#include "steppe/backend/cpu/runtime/standing_team.h"
#include "steppe/compile/passes/effects.h"
#include "steppe/compile/run/device_frame.h"
#include "steppe/compile/run/workspace.h"
#include "steppe/core/error.h"
#include "steppe/dispatch/launch.h"

namespace steppe::detail {

struct PlanSummary {
  std::size_t recorded = 0, prologue = 0;
  int folded = 0, dead = 0, in_place = 0, channels_last = 0, densities = 0;
  ProductCounts products;
  FusionCounts fused;
};

namespace {

// From this many elements in one operand, a replay is long enough to let other threads work.
constexpr std::int64_t kLongCallElements = 32768;
// From this many long calls, it pays to keep the threads waiting between them.
constexpr int kCallsForTeam = 8;
constexpr std::size_t kLargeArenaBytes = std::size_t{4} << 20;

PlanSummary optimize(Trace& trace, KeptFormsOf kept_forms_of) {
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
  summary.channels_last = choose_layouts(trace);
  turn_short_rows(trace);
  turn_thin_constants(trace);
  fuse_logsumexps(trace);
  summary.densities = fuse_densities(trace);
  summary.products = fuse_products(trace, kept_forms_of);
  summary.fused = fuse_chains(trace);
  summary.in_place = work_in_place(trace);
  spread_constants(trace);
  return summary;
}

int count_long_calls(const Trace& trace) {
  int count = 0;
  for (const Call& call : trace.calls) {
    bool is_long = false;
    for_each_access(call,
                    [&](const Access& part) { is_long |= numel_of(part) >= kLongCallElements; });
    count += is_long;
  }
  return count;
}

}  // namespace

struct Plan::Program {
  Program(Trace recorded, std::shared_ptr<Workspace> shared, std::span<const Ref<Storage>> weights)
      : workspace(std::move(shared)),
        trace(std::move(recorded)),
        summary(optimize_keeping(weights)),
        long_calls(count_long_calls(trace)),
        placement(trace),
        frame(make_frame()) {
    // A lack of memory shows here, and not in a replay.
    Workspace::Lease(*workspace).lane().scratch_for(placement);
    // The plan's many small blocks keep the heap from shrinking past what the recordings freed.
    if (placement.all_bytes >= kLargeArenaBytes) cpu::trim_heap();
  }

  PlanSummary optimize_keeping(std::span<const Ref<Storage>> weights) {
    std::vector<Storage*> storages(trace.buffers.size());  // of each buffer that is a weight
    for (std::size_t buffer = 0, address = 0; address < weights.size(); ++buffer) {
      if (trace.buffers[buffer].role == Buffer::Role::Temporary) continue;
      storages[buffer] = weights[address++].get();
    }
    return optimize(trace, [&](const std::vector<Access>& accesses) -> cpu::KeptForms* {
      std::vector<Ref<Storage>> sources;
      for (const Access& access : accesses) {
        if (!is_present(access)) continue;
        if (access.buffer >= std::ssize(storages) || !storages[access.buffer]) return nullptr;
        sources.push_back(Ref<Storage>::share(storages[access.buffer]));
      }
      return kept.emplace_back(workspace->kept_forms_of(sources)).get();
    });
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
  std::vector<std::shared_ptr<cpu::KeptForms>> kept;  // what the calls' parameters point to
  Trace trace;
  PlanSummary summary;
  int long_calls;
  Placement placement;
  std::unique_ptr<Frame> frame;
  std::mutex spares_mutex;
  std::map<const Workspace::Lane*, std::unique_ptr<Frame>> spares;
};

Plan::Plan(Trace trace, std::shared_ptr<Workspace> workspace, std::span<const Ref<Storage>> weights)
    : program_(std::make_unique<Program>(std::move(trace), std::move(workspace), weights)) {}

Plan::~Plan() = default;

void Plan::run(void* const* addresses) const {
  if (program_->long_calls == 0) return program_->run(addresses);
  const auto run = [&] { program_->run(addresses); };
  const bool holds_team =
      program_->long_calls >= kCallsForTeam && program_->placement.device.is_cpu();
  without_host_lock([&] { holds_team ? cpu::keep_threads_together(run) : run(); });
}

std::unique_ptr<HostFrame> Plan::bind(void* const* addresses) const {
  auto frame = std::make_unique<HostFrame>(program_->trace, program_->placement);
  frame->bind(addresses);
  return frame;
}

std::string Plan::describe(bool kernels) const {
  const PlanSummary& summary = program_->summary;
  const ProductCounts& products = summary.products;
  const std::int64_t kept = std::ranges::count_if(products.kept_weights, cpu::KeptForms::if_usable);
  return join({"kernel calls: ", summary.recorded, " recorded, ", summary.folded, " folded, ",
               summary.dead, " dropped, ", program_->trace.calls.size(), " replayed\n"}) +
         join({"fused: ", summary.fused.calls, " calls into ", summary.fused.loops, " loops, ",
               summary.fused.sums, " with a closing sum; ", summary.densities,
               " density passes\n"}) +
         join({"fused into products: ", products.biases, " biases, ", products.norms,
               " batch norms, ", products.residuals, " residual sums, ", products.activations,
               " activations\n"}) +
         join({"kept packed: ", kept, " weights; channels last: ", summary.channels_last,
               " temporaries\n"}) +
         join({"in place: ", summary.in_place, " calls; ", program_->frame->describe(), "\n"}) +
         join({"arena: ", program_->placement.all_bytes, " bytes",
               kernels ? program_->frame->times.table(program_->trace) : ""});
}

}  // namespace steppe::detail

// Convolution through cuDNN's graph interface, with cached plans for each problem.
#include <limits>
#include <map>
#include <mutex>

#include "steppe/backend/cuda/capture_lock.h"
#include "steppe/backend/cuda/libraries/dnn_plan.h"
#include "steppe/backend/cuda/libraries/libraries.h"

namespace steppe::detail::gpu {
namespace {

constexpr std::size_t kMostProblems = 4096;

struct Plans {
  // The last is in use. Those before it ran short of memory, and queued work may need their code.
  std::vector<ExecutionPlan> tried;
  bool is_in_a_graph = false;  // which may use the code at any time
};

// A handle serves one thread at a time.
struct Library {
  Plans& plans_for(const PlanRequest& request) {
    const PlanKey key = key_of(request);
    if (const auto found = problems.find(key); found != problems.end()) return found->second;
    if (problems.size() >= kMostProblems) {
      wait_for_stream();  // queued work may still use the code that a plan owns
      std::erase_if(problems, [](const auto& entry) { return !entry.second.is_in_a_graph; });
    }
    auto best = make_plan(handle, request, std::numeric_limits<int64_t>::max());
    Plans& plans = problems[key];
    if (best) plans.tried.push_back(std::move(*best));
    return plans;
  }

  // Moves on to leaner plans until one's workspace fits.
  std::optional<Buffer> find_workspace(Plans& plans, const PlanRequest& request) const {
    while (!plans.tried.empty()) {
      const int64_t bytes = plans.tried.back().workspace_bytes;
      try {
        return Buffer(bytes);
      } catch (const Error& error) {
        if (error.kind() != ErrorKind::OutOfMemory) throw;
      }
      // Each failure waits for the device, so halving keeps them few.
      auto leaner = make_plan(handle, request, bytes / 2);
      if (!leaner) break;
      plans.tried.push_back(std::move(*leaner));
    }
    return {};
  }

  std::mutex mutex;
  cudnnHandle_t handle = nullptr;
  cudaStream_t chosen_stream = nullptr;
  std::map<PlanKey, Plans> problems;
};

}  // namespace

bool dnn_convolve(const Convolution& problem, const int64_t (&pad_after)[3]) {
  // Never destroyed, because cuDNN may be unloaded first.
  static Library* const libraries = new Library[kMaxDevices];
  Library& library = libraries[current_device()];
  // A handle has streams of its own, which stay in a capture that they join until it ends.
  const auto no_capture = hold_off_captures();
  const std::lock_guard lock(library.mutex);
  if (!library.handle) check_dnn(cudnnCreate(&library.handle), "starting");
  if (cudaStream_t wanted = launch_stream(); wanted != library.chosen_stream) {
    check_dnn(cudnnSetStream(library.handle, wanted), "choosing a stream");
    library.chosen_stream = wanted;
  }

  const PlanRequest request{
      problem, pad_after, is_set(CudaFlag::Tf32Convolutions),
      is_set(CudaFlag::DeterministicConvolutions) || is_set(CudaFlag::Deterministic)};
  Plans& plans = library.plans_for(request);
  const std::optional<Buffer> workspace = library.find_workspace(plans, request);
  if (!workspace) return false;
  plans.is_in_a_graph |= is_capturing();

  void* workspace_data = workspace->data();
  void* pointers[] = {problem.input.data, problem.weight.data, problem.output.data};
  Descriptor arguments(CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR);
  arguments.set(CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS, CUDNN_TYPE_VOID_PTR, 3, pointers);
  arguments.set(CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS, kTensorIds);
  arguments.set(CUDNN_ATTR_VARIANT_PACK_WORKSPACE, CUDNN_TYPE_VOID_PTR, 1, &workspace_data);
  arguments.finalize("binding operands");
  check_dnn(
      cudnnBackendExecute(library.handle, plans.tried.back().execution.get(), arguments.get()),
      "running");
  return true;
}

}  // namespace steppe::detail::gpu

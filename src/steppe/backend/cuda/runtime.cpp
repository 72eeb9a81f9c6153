#include "steppe/backend/cuda/runtime.h"

#include <algorithm>
#include <atomic>
#include <mutex>

#include "steppe/backend/math/density_list.h"
#include "steppe/core/error.h"

namespace steppe::detail::gpu {
namespace {

const std::atomic<unsigned>* followed_flags = nullptr;

DeviceState open_device(int device) {
  DeviceState state{};
  check(cudaDeviceGetAttribute(&state.multiprocessors, cudaDevAttrMultiProcessorCount, device),
        "reading the device's size");

  const std::size_t bytes = (kArrivalCounters + 1) * sizeof(unsigned);
  void* counters = nullptr;
  check(cudaMalloc(&counters, bytes), "allocating counters");
  check(cudaMemsetAsync(counters, 0, bytes, stream()), "clearing counters");
  state.arrivals = static_cast<unsigned*>(counters);
  state.fault_claim = state.arrivals + kArrivalCounters;

  // With unified addressing, mapped memory has one address on the host and on the device.
  void* report = nullptr;
  check(cudaHostAlloc(&report, sizeof(Fault), cudaHostAllocMapped), "mapping host memory");
  state.fault = new (report) Fault{};
  return state;
}

// Two losses check their arguments as a distribution's parameters, and a fault does not say who
// asked.
std::string expectation_of(Density density) {
#define STEPPE_DESCRIPTION(name, description) description,
  constexpr const char* kRanges[] = {STEPPE_RANGES(STEPPE_DESCRIPTION)};
#undef STEPPE_DESCRIPTION
  const DensityInfo& info = info_of(density);
  std::string text = density == Density::Bernoulli
                         ? "binary_cross_entropy: expected input and target to be from 0 to 1; or "
                     : density == Density::Normal
                         ? "gaussian_nll_loss: expected var to have no negative entry; or "
                         : "";
  text += join({info.name, ": expected "});
  for (int k = 0; k < info.operand_count; ++k) {
    text += join({k == 0 ? "" : ", and ", info.operands[k].name, " to be ",
                  kRanges[static_cast<int>(info.operands[k].range)]});
  }
  return text;
}

}  // namespace

void fail_status(cudaError_t status, const char* what) {
  // Reading the last error clears it, so that CUB does not take it for its own.
  static_cast<void>(cudaGetLastError());
  throw_error(status == cudaErrorMemoryAllocation ? ErrorKind::OutOfMemory : ErrorKind::Runtime,
              {"CUDA error while ", what, ": ", cudaGetErrorString(status)});
}

void refuse(Kernel kernel, const char* choice) {
  fail<ErrorKind::NotImplemented>(kernel_name(kernel), ": there is no CUDA kernel",
                                  choice ? " for this " : "", choice ? choice : "",
                                  "; move the operands to the CPU");
}

int device_count() {
  static const int count = [] {
    int found = 0;
    check(cudaGetDeviceCount(&found), "counting devices");
    return std::min(found, kMaxDevices);
  }();
  return count;
}

int current_device() {
  int device = 0;
  check(cudaGetDevice(&device), "finding the current device");
  return device;
}

void check_device_index(int device) {
  if (device < 0 || device >= device_count()) {
    fail("expected a CUDA device index below ", device_count(), ", but got ", device);
  }
}

DeviceScope::DeviceScope(int device) : previous_(current_device()), switched_(device != previous_) {
  check_device_index(device);
  // A new thread has no context until it chooses a device, and cuBLAS and cuDNN expect one.
  thread_local bool has_context = false;
  if (switched_ || !has_context) check(cudaSetDevice(device), "choosing a device");
  has_context = true;
}

DeviceScope::~DeviceScope() {
  // This fails only if the context is lost, which the next checked call reports.
  if (switched_) static_cast<void>(cudaSetDevice(previous_));
}

const DeviceState& device_state() {
  static DeviceState states[kMaxDevices];
  static std::atomic<bool> opened[kMaxDevices];
  static std::mutex opening;
  const int device = current_device();
  if (!opened[device].load(std::memory_order_acquire)) {
    const std::lock_guard lock(opening);
    if (!opened[device]) states[device] = open_device(device);
    opened[device] = true;
  }
  return states[device];
}

FaultSink fault_sink(Kernel kernel) {
  const DeviceState& state = device_state();
  return {state.fault_claim, state.fault, kernel};
}

void throw_reported_fault() {
  const DeviceState& state = device_state();
  if (!std::atomic_ref(state.fault->raised).exchange(false)) return;
  const Fault fault = *state.fault;
  check(cudaMemsetAsync(state.fault_claim, 0, sizeof(unsigned), stream()), "clearing a fault");
  const char* when = " (found by an earlier CUDA kernel, and reported at this synchronisation)";
  if (fault.kernel == Kernel::class_loss_forward || fault.kernel == Kernel::class_loss_backward) {
    fail<ErrorKind::Index>("nll_loss: target ", fault.index, " is out of bounds for ", fault.size,
                           " classes", when);
  }
  if (fault.kernel == Kernel::density_forward) {
    fail<ErrorKind::Value>(expectation_of(static_cast<Density>(fault.index)), when);
  }
  const bool per_element = fault.kernel == Kernel::gather || fault.kernel == Kernel::scatter;
  throw_error(per_element ? ErrorKind::Runtime : ErrorKind::Index,
              {kernel_name(fault.kernel), ": index ", fault.index,
               " is out of bounds for a dimension of size ", fault.size, when});
}

void wait_for_stream() { check(cudaStreamSynchronize(stream()), "waiting for the device"); }

void synchronize() {
  wait_for_stream();
  throw_reported_fault();
}

void follow_flags(const std::atomic<unsigned>& flags) { followed_flags = &flags; }
bool is_set(CudaFlag flag) { return (*followed_flags & static_cast<unsigned>(flag)) != 0; }

}  // namespace steppe::detail::gpu

#pragma once

#include <cuda_runtime_api.h>

#include <cstdint>

#include "steppe/backend/cuda/interface.h"

namespace steppe::detail::gpu {

using std::int64_t;

[[noreturn]] void fail_status(cudaError_t status, const char* what);

// For what only the CPU can do: a whole kernel, or one `choice` among its parameters.
[[noreturn]] void refuse(Kernel kernel, const char* choice = nullptr);

inline void check(cudaError_t status, const char* what) {
  if (status != cudaSuccess) [[unlikely]]
    fail_status(status, what);
}

// The stream that other libraries use by default, so that shared tensors need no more ordering.
inline cudaStream_t stream() { return cudaStreamLegacy; }

inline constexpr int kMaxDevices = 64;

int device_count();
int current_device();
void check_device_index(int device);

// Makes a device current for a while. All that follows acts on the current device.
class DeviceScope {
 public:
  explicit DeviceScope(int device);
  DeviceScope(const DeviceScope&) = delete;
  DeviceScope& operator=(const DeviceScope&) = delete;
  ~DeviceScope();

 private:
  int previous_;
  bool switched_;
};

// The first bad index since the last synchronisation. Kernels skip such an element and go on,
// because a trap would end the context.
struct Fault {
  int64_t index, size;
  Kernel kernel;
  bool raised;
};

struct FaultSink {
  unsigned* claim;  // on the device: the thread that takes it from 0 writes the report
  Fault* report;    // mapped from the host, which so reads it without a transfer
  Kernel kernel;
};

inline constexpr int kArrivalCounters = 4096;

struct DeviceState {
  int multiprocessors;
  unsigned* arrivals;  // kArrivalCounters of them, which every kernel leaves at zero
  unsigned* fault_claim;
  Fault* fault;
};

const DeviceState& device_state();
FaultSink fault_sink(Kernel kernel);

void throw_reported_fault();
void wait_for_stream();
// Waits for the stream, then throws any reported fault.
void synchronize();

void follow_flags(const std::atomic<unsigned>& flags);
bool is_set(CudaFlag flag);

}  // namespace steppe::detail::gpu

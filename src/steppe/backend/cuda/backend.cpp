#include "steppe/backend/calls/all.h"
#include "steppe/backend/cuda/capture_lock.h"
#include "steppe/backend/cuda/graph.h"
#include "steppe/backend/cuda/kernels.h"
#include "steppe/backend/typed_call.h"
#include "steppe/core/error.h"

namespace steppe::detail::gpu {
namespace {

constexpr KernelFunction kEntries[] = {
#define STEPPE_ENTRY(name, Struct) \
  table_entry<kernel::Struct, DeviceType::Cuda>([](const auto& call) { entry::name(call); }),
    STEPPE_KERNELS(STEPPE_ENTRY)
#undef STEPPE_ENTRY
};

constexpr int kOldestMajor = 8;

cudaEvent_t as_event(void* event) { return static_cast<cudaEvent_t>(event); }

class Implementation final : public CudaBackend {
 public:
  void run(const KernelCall& call) override {
    const DeviceScope scope(call.device_index);
    run_call(call);
  }

  std::unique_ptr<CudaGraph> capture(std::span<const KernelCall> calls, int device) override {
    return capture_graph(calls, device);
  }

  void* allocate(std::size_t bytes, int device) override { return allocate_memory(bytes, device); }
  void release(void* data, std::size_t bytes, int device) noexcept override {
    release_memory(data, bytes, device);
  }

  std::string obstacle() override {
    int driver = 0, count = 0, major = 0;
    check(cudaDriverGetVersion(&driver), "reading the driver's version");
    if (driver == 0) return "no NVIDIA driver is installed";
    if (const cudaError_t status = cudaGetDeviceCount(&count); status != cudaSuccess) {
      return join({"the NVIDIA driver offers no device: ", cudaGetErrorString(status)});
    }
    if (count == 0) return "the NVIDIA driver offers no device";
    for (int device = 0; device < count && major < kOldestMajor; ++device) {
      check(cudaDeviceGetAttribute(&major, cudaDevAttrComputeCapabilityMajor, device),
            "reading the device's generation");
    }
    return major < kOldestMajor ? "no GPU has compute capability 8.0 or more" : "";
  }

  int device_count() override { return gpu::device_count(); }
  int current_device() override { return gpu::current_device(); }

  CudaDeviceInfo device_info(int device) override {
    check_device_index(device);
    cudaDeviceProp found{};
    check(cudaGetDeviceProperties(&found, device), "reading the device's properties");
    return {found.name, found.major, found.minor, found.multiProcessorCount,
            static_cast<int64_t>(found.totalGlobalMem)};
  }

  void set_device(int device) override {
    check_device_index(device);
    check(cudaSetDevice(device), "choosing a device");
  }

  void synchronize(int device) override {
    const DeviceScope scope(device);
    // This waits for all streams, which CUDA refuses while one is being captured.
    const auto no_capture = hold_off_captures();
    check(cudaDeviceSynchronize(), "waiting for the device");
    throw_reported_fault();
  }

  void make_stream_wait(std::uintptr_t other, int device) override {
    const DeviceScope scope(device);
    cudaEvent_t event = as_event(create_event(false, device));
    cudaError_t status = cudaEventRecord(event, stream());
    if (status == cudaSuccess) {
      // NOLINTNEXTLINE(performance-no-int-to-ptr): DLPack passes streams as integers
      status = cudaStreamWaitEvent(reinterpret_cast<cudaStream_t>(other), event, 0);
    }
    destroy_event(event);
    check(status, "ordering two streams");
  }

  void* create_event(bool timed, int device) override {
    const DeviceScope scope(device);
    cudaEvent_t event = nullptr;
    check(cudaEventCreateWithFlags(&event, timed ? cudaEventDefault : cudaEventDisableTiming),
          "creating an event");
    return event;
  }

  // This fails only if the context is lost, which the next checked call reports.
  void destroy_event(void* event) noexcept override {
    static_cast<void>(cudaEventDestroy(as_event(event)));
  }

  void record_event(void* event, int device) override {
    const DeviceScope scope(device);
    check(cudaEventRecord(as_event(event), stream()), "recording an event");
  }

  bool is_event_done(void* event) override {
    const cudaError_t status = cudaEventQuery(as_event(event));
    if (status == cudaErrorNotReady) {
      static_cast<void>(cudaGetLastError());  // or CUB might take it for its own
      return false;
    }
    check(status, "querying an event");
    return true;
  }

  void wait_for_event(void* event, int device) override {
    const DeviceScope scope(device);
    check(cudaEventSynchronize(as_event(event)), "waiting for an event");
    throw_reported_fault();
  }

  float milliseconds_between(void* start, void* end) override {
    float milliseconds = 0;
    check(cudaEventElapsedTime(&milliseconds, as_event(start), as_event(end)), "timing events");
    return milliseconds;
  }

  CudaMemoryUse memory_use(int device) override { return gpu::memory_use(device); }
  void reset_peak_memory(int device) override { gpu::reset_peak_memory(device); }
  void empty_cache() override { gpu::empty_cache(); }
};

}  // namespace

void run_call(const KernelCall& call) {
  const KernelFunction entry = kEntries[static_cast<int>(call.kernel)];
  if (!entry) refuse(call.kernel);
  entry(call);
}

}  // namespace steppe::detail::gpu

steppe::detail::CudaBackend* steppe_cuda_backend(const std::atomic<unsigned>* flags) {
  steppe::detail::gpu::follow_flags(*flags);
  static steppe::detail::gpu::Implementation backend;
  return &backend;
}

#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <string>

#include "steppe/backend/kernel.h"

// All that the core knows of the CUDA library. It needs no CUDA header.
namespace steppe::detail {

struct CudaMemoryUse {
  std::int64_t allocated, peak_allocated;  // by live tensors and working memory
  std::int64_t reserved;                   // from the driver
};

struct CudaDeviceInfo {
  std::string name;
  int major, minor;
  int multiprocessors;
  std::int64_t total_memory;
};

// The switches that choose among algorithms, as bits of one word.
enum class CudaFlag : std::uint8_t {
  Tf32Convolutions = 1,
  DeterministicConvolutions = 2,
  Deterministic = 4,  // for every op
};

// Whether a copy from the host needs no transfer, as its value is an argument of the kernel. That
// could change the bits of a half-precision NaN.
inline bool rides_in_arguments(std::size_t rank, DType dtype) {
  return rank == 0 && !is_half(dtype);
}

// Kernel calls that are launched as one. It keeps their addresses and the values that they read on
// the host.
class CudaGraph {
 public:
  virtual ~CudaGraph() = default;

  // Gives call `index` other addresses and host values, for the launches to come. If they need
  // other kernels it returns false, and the graph must not be launched again.
  virtual bool update(std::size_t index, const KernelCall& call) = 0;
  virtual void launch() = 0;
};

// All work for a device goes to its legacy default stream. `device` is always a real index.
class CudaBackend : public Backend {
 public:
  // Why no device can be used, or nothing if one can. The rest may be called only then.
  virtual std::string obstacle() = 0;
  virtual int device_count() = 0;
  virtual CudaDeviceInfo device_info(int device) = 0;
  virtual void set_device(int device) = 0;

  // Waits for the device's work, and throws for the first bad index that a kernel met.
  virtual void synchronize(int device) = 0;
  // Makes `stream`, a cudaStream_t, wait for the work queued so far.
  virtual void make_stream_wait(std::uintptr_t stream, int device) = 0;

  // No call may be a transfer. Capturing or updating a call makes its writes on the host at once.
  virtual std::unique_ptr<CudaGraph> capture(std::span<const KernelCall> calls, int device) = 0;

  virtual void* create_event(bool timed, int device) = 0;
  virtual void destroy_event(void* event) noexcept = 0;
  virtual void record_event(void* event, int device) = 0;
  virtual bool is_event_done(void* event) = 0;
  virtual void wait_for_event(void* event, int device) = 0;
  virtual float milliseconds_between(void* start, void* end) = 0;

  virtual CudaMemoryUse memory_use(int device) = 0;
  virtual void reset_peak_memory(int device) = 0;
  virtual void empty_cache() = 0;

 protected:
  ~CudaBackend() = default;
};

}  // namespace steppe::detail

// The library's only export. The caller owns the flags, so that setting one loads nothing.
extern "C" [[gnu::visibility("default")]] steppe::detail::CudaBackend* steppe_cuda_backend(
    const std::atomic<unsigned>* flags);

// The CUDA runtime calls that the back end makes, for two small devices whose kernels run at once.
// Their memory starts as NaN, has guards around each block, and faults if the host touches it. The
// second device has no memory pools.
#include <cuda_runtime.h>
#include <sys/mman.h>

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <map>
#include <mutex>
#include <vector>

#include "rules.h"

struct CUevent_st {
  std::chrono::steady_clock::time_point time;
};

namespace {

constexpr int kDevices = 2, kMultiprocessors = 3;
constexpr std::size_t kCapacity = std::size_t{2} << 30, kGuard = 512;
constexpr std::size_t kLargestPoisoned = std::size_t{256} << 20;
constexpr unsigned char kPoison = 0xFF;

struct Block {
  std::size_t bytes;
  int device;
  bool is_from_a_pool;
};

struct Copy {
  void* to;
  const void* from;
  std::size_t bytes;
};

struct Arena {
  // Protection changes at every launch, and takes time for each page.
  Arena() { madvise(base, kCapacity, MADV_HUGEPAGE); }

  std::mutex mutex;
  unsigned char* base = static_cast<unsigned char*>(
      mmap(nullptr, kCapacity, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0));
  std::map<unsigned char*, Block> blocks;
  // A copy is put off for as long as CUDA may put it off.
  std::vector<Copy> queued_copies;
};

Arena& arena() {
  static auto* const instance = new Arena;
  return *instance;
}

thread_local int current = 0;
thread_local bool has_chosen = false;

void check_guards(unsigned char* data, std::size_t bytes) {
  const auto intact = [](const unsigned char* guard) {
    return std::all_of(guard, guard + kGuard, [](unsigned char byte) { return byte == kPoison; });
  };
  if (intact(data - kGuard) && intact(data + bytes)) return;
  std::fputs("CUDA emulation: a kernel wrote outside its block of memory\n", stderr);
  std::abort();
}

std::size_t bytes_in_use() {
  const std::lock_guard lock(arena().mutex);
  std::size_t total = 0;
  for (const auto& [data, block] : arena().blocks) total += block.bytes;
  return total;
}

cudaError_t allocate(void** result, size_t bytes, bool from_a_pool) {
  *result = nullptr;
  emulation::on_device([&] {
    const auto after = [](unsigned char* data, std::size_t size) {
      return data + (size + 3 * kGuard - 1) / kGuard * kGuard;
    };
    unsigned char* data = arena().base + kGuard;
    for (const auto& [taken, block] : arena().blocks) {
      if (after(data, bytes) <= taken) break;
      data = after(taken, block.bytes);
    }
    if (after(data, bytes) > arena().base + kCapacity) return;
    std::memset(data - kGuard, kPoison, kGuard + (bytes <= kLargestPoisoned ? bytes : 0));
    std::memset(data + bytes, kPoison, kGuard);
    arena().blocks[data] = {bytes, current, from_a_pool};
    *result = data;
  });
  return *result ? cudaSuccess : cudaErrorMemoryAllocation;
}

cudaError_t release(void* data, bool to_a_pool) {
  cudaError_t status = cudaErrorInvalidValue;
  emulation::on_device([&] {
    const auto block = arena().blocks.extract(static_cast<unsigned char*>(data));
    if (!block) return;
    check_guards(block.key(), block.mapped().bytes);
    if (block.mapped().is_from_a_pool == to_a_pool) status = cudaSuccess;
  });
  return status;
}

bool has_pools(int device) { return device == 0; }

}  // namespace

bool emulation::has_context() { return has_chosen; }

void emulation::on_device(steppe::detail::FunctionRef<void()> work) {
  const std::lock_guard lock(arena().mutex);
  mprotect(arena().base, kCapacity, PROT_READ | PROT_WRITE);
  for (const auto& [to, from, bytes] : std::exchange(arena().queued_copies, {})) {
    std::memcpy(to, from, bytes);
  }
  work();
  mprotect(arena().base, kCapacity, PROT_NONE);
}

cudaError_t cudaMalloc(void** result, size_t bytes) { return allocate(result, bytes, false); }
cudaError_t cudaFree(void* data) { return release(data, false); }
cudaError_t cudaFreeAsync(void* data, cudaStream_t) { return release(data, true); }

cudaError_t cudaStreamSynchronize(cudaStream_t) {
  emulation::on_device([] {});
  return cudaSuccess;
}

cudaError_t cudaDeviceSynchronize() {
  if (emulation::is_capture_open()) return cudaErrorStreamCaptureUnsupported;
  emulation::on_device([] {
    for (const auto& [data, block] : arena().blocks) check_guards(data, block.bytes);
  });
  return cudaSuccess;
}

cudaError_t cudaPointerGetAttributes(cudaPointerAttributes* attributes, const void* address) {
  const std::lock_guard lock(arena().mutex);
  *attributes = {};
  auto* data = static_cast<unsigned char*>(const_cast<void*>(address));
  if (data >= arena().base && data < arena().base + kCapacity) {
    attributes->type = cudaMemoryTypeDevice;
    attributes->device = std::prev(arena().blocks.upper_bound(data))->second.device;
  }
  return cudaSuccess;
}

cudaError_t cudaMemcpyAsync(void* to, const void* from, size_t bytes, cudaMemcpyKind,
                            cudaStream_t) {
  const std::lock_guard lock(arena().mutex);
  arena().queued_copies.push_back({to, from, bytes});
  return cudaSuccess;
}

cudaError_t cudaMemcpyPeerAsync(void* to, int, const void* from, int, size_t bytes, cudaStream_t) {
  return cudaMemcpyAsync(to, from, bytes, cudaMemcpyDeviceToDevice, nullptr);
}

cudaError_t cudaMemsetAsync(void* data, int value, size_t bytes, cudaStream_t) {
  emulation::on_device([&] { std::memset(data, value, bytes); });
  return cudaSuccess;
}

cudaError_t cudaHostAlloc(void** result, size_t bytes, unsigned) {
  *result = std::malloc(bytes);
  return cudaSuccess;
}

cudaError_t cudaMemGetInfo(size_t* free, size_t* total) {
  *total = kCapacity;
  *free = kCapacity - bytes_in_use();
  return cudaSuccess;
}

cudaError_t cudaMemPoolCreate(cudaMemPool_t* pool, const cudaMemPoolProps* properties) {
  if (!has_pools(properties->location.id)) return cudaErrorNotSupported;
  *pool = reinterpret_cast<cudaMemPool_t>(&arena());
  return cudaSuccess;
}

cudaError_t cudaMemPoolGetAttribute(cudaMemPool_t, cudaMemPoolAttr, void* reserved) {
  *static_cast<std::uint64_t*>(reserved) = bytes_in_use();
  return cudaSuccess;
}

cudaError_t cudaMallocFromPoolAsync(void** result, size_t bytes, cudaMemPool_t, cudaStream_t) {
  return allocate(result, bytes, true);
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp* properties, int) {
  *properties = {};
  std::strcpy(properties->name, "CPU emulation");
  properties->major = 8;
  properties->multiProcessorCount = kMultiprocessors;
  properties->totalGlobalMem = kCapacity;
  return cudaSuccess;
}

cudaError_t cudaEventElapsedTime(float* milliseconds, cudaEvent_t start, cudaEvent_t end) {
  *milliseconds = std::chrono::duration<float, std::milli>(end->time - start->time).count();
  return cudaSuccess;
}

cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr name, int device) {
  switch (name) {
    case cudaDevAttrMultiProcessorCount: *value = kMultiprocessors; break;
    case cudaDevAttrComputeCapabilityMajor: *value = 8; break;
    case cudaDevAttrMemoryPoolsSupported: *value = has_pools(device); break;
    default: return cudaErrorInvalidValue;
  }
  return cudaSuccess;
}

// clang-format off
cudaError_t cudaDriverGetVersion(int* version) { *version = CUDART_VERSION; return cudaSuccess; }
cudaError_t cudaGetDeviceCount(int* count) { *count = kDevices; return cudaSuccess; }
cudaError_t cudaGetDevice(int* device) { *device = current; return cudaSuccess; }
cudaError_t cudaSetDevice(int device) { current = device; has_chosen = true; return cudaSuccess; }
cudaError_t cudaGetLastError() { return cudaSuccess; }
const char* cudaGetErrorString(cudaError_t) { return "an emulated call failed"; }

cudaError_t cudaMemPoolSetAttribute(cudaMemPool_t, cudaMemPoolAttr, void*) { return cudaSuccess; }
cudaError_t cudaMemPoolTrimTo(cudaMemPool_t, size_t) { return cudaSuccess; }
cudaError_t cudaStreamWaitEvent(cudaStream_t, cudaEvent_t, unsigned) { return cudaSuccess; }

cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned) { *event = new CUevent_st; return cudaSuccess; }
cudaError_t cudaEventDestroy(cudaEvent_t event) { delete event; return cudaSuccess; }
cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t) { event->time = std::chrono::steady_clock::now(); return cudaSuccess; }
cudaError_t cudaEventQuery(cudaEvent_t) { return cudaSuccess; }
cudaError_t cudaEventSynchronize(cudaEvent_t) { return cudaSuccess; }
// clang-format on

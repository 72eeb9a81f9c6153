#include "steppe/backend/cuda/memory.h"

#include <algorithm>
#include <bit>
#include <cstdlib>
#include <limits>
#include <memory>
#include <mutex>
#include <unordered_map>
#include <vector>

#include "steppe/backend/cuda/graph.h"
#include "steppe/core/error.h"

namespace steppe::detail::gpu {
namespace {

// A call to the driver's pool costs about as much as a launch, so blocks that are small enough for
// that to show are kept on free lists in front of it.
constexpr std::size_t kLargestListedBlock = std::size_t{64} << 20;
constexpr std::size_t kMostListedBytes = std::size_t{1} << 30;
constexpr std::size_t kGranule = 512;

// Without the pool each block is an allocation of the exact size, so a memory checker sees overruns
// and uses after a release.
bool is_pooled() {
  static const bool pooled = [] {
    const char* text = std::getenv("STEPPE_CUDA_MEMORY_POOL");
    const std::string_view asked = text && *text ? text : "1";
    if (asked != "0" && asked != "1") {
      fail<ErrorKind::Value>("STEPPE_CUDA_MEMORY_POOL: expected 0 or 1, but got '", asked, "'");
    }
    return asked == "1";
  }();
  return pooled;
}

// Eight sizes to a doubling, so that shapes that vary still meet on the lists.
std::size_t block_size(std::size_t bytes) {
  if (!is_pooled()) return bytes;
  const std::size_t step =
      bytes > kLargestListedBlock ? kGranule : std::max(kGranule, std::bit_floor(bytes) / 8);
  return (bytes + step - 1) / step * step;
}

// The driver's allocator for the current device: its stream-ordered pool, where it has one.
class Driver {
 public:
  Driver() {
    std::size_t free = 0;
    check(cudaMemGetInfo(&free, &capacity_), "reading the free memory");
    int has_pools = 0;
    check(cudaDeviceGetAttribute(&has_pools, cudaDevAttrMemoryPoolsSupported, current_device()),
          "asking for memory pools");
    if (has_pools && is_pooled()) create_pool();
  }

  // Null if the memory is short.
  void* allocate(std::size_t size) {
    if (size > capacity_) return nullptr;
    void* block = nullptr;
    const cudaError_t status =
        pool_ ? cudaMallocFromPoolAsync(&block, size, pool_, stream()) : cudaMalloc(&block, size);
    if (status == cudaErrorMemoryAllocation) {
      static_cast<void>(cudaGetLastError());
      return nullptr;
    }
    check(status, "allocating memory");
    return block;
  }

  void release(void* block) {
    // cudaFree does not promise to wait for the kernels that use the block.
    if (!pool_) wait_for_stream();
    check(pool_ ? cudaFreeAsync(block, stream()) : cudaFree(block), "freeing memory");
  }

  void trim() {
    if (!pool_) return;
    wait_for_stream();
    check(cudaMemPoolTrimTo(pool_, 0), "trimming the memory pool");
  }

  int64_t reserved(int64_t handed_out) const {
    if (!pool_) return handed_out;
    std::uint64_t bytes = 0;
    check(cudaMemPoolGetAttribute(pool_, cudaMemPoolAttrReservedMemCurrent, &bytes),
          "reading the memory pool's size");
    return static_cast<int64_t>(bytes);
  }

 private:
  void create_pool() {
    cudaMemPoolProps properties{};
    properties.allocType = cudaMemAllocationTypePinned;
    properties.location.type = cudaMemLocationTypeDevice;
    properties.location.id = current_device();
    check(cudaMemPoolCreate(&pool_, &properties), "creating a memory pool");
    // By default a pool gives its memory back at every synchronisation.
    std::uint64_t keep = std::numeric_limits<std::uint64_t>::max();
    check(cudaMemPoolSetAttribute(pool_, cudaMemPoolAttrReleaseThreshold, &keep),
          "setting up a memory pool");
  }

  cudaMemPool_t pool_ = nullptr;
  std::size_t capacity_ = 0;
};

class Pool {
 public:
  void* allocate(std::size_t bytes, int device) {
    const std::size_t size = block_size(bytes);
    const std::lock_guard lock(mutex_);
    void* block = take_listed(size);
    if (!block) block = take_from_driver(size, device);
    allocated_ += static_cast<int64_t>(size);
    peak_ = std::max(peak_, allocated_);
    return block;
  }

  void release(void* block, std::size_t bytes, int device) {
    const std::size_t size = block_size(bytes);
    const std::lock_guard lock(mutex_);
    allocated_ -= static_cast<int64_t>(size);
    if (size <= kLargestListedBlock && is_pooled()) {
      lists_[size].push_back(block);
      listed_bytes_ += size;
      if (listed_bytes_ > kMostListedBytes) return_listed(device);
      return;
    }
    const DeviceScope scope(device);
    driver_->release(block);
  }

  CudaMemoryUse use() {
    const std::lock_guard lock(mutex_);
    const int64_t handed_out = allocated_ + static_cast<int64_t>(listed_bytes_);
    return {allocated_, peak_, driver_ ? driver_->reserved(handed_out) : 0};
  }

  void reset_peak() {
    const std::lock_guard lock(mutex_);
    peak_ = allocated_;
  }

  void empty(int device) {
    const std::lock_guard lock(mutex_);
    if (driver_) trim(device);
  }

 private:
  void* take_listed(std::size_t size) {
    const auto list = lists_.find(size);
    if (list == lists_.end() || list->second.empty()) return nullptr;
    void* block = list->second.back();
    list->second.pop_back();
    listed_bytes_ -= size;
    return block;
  }

  void* take_from_driver(std::size_t size, int device) {
    const DeviceScope scope(device);
    if (!driver_) driver_ = std::make_unique<Driver>();
    if (void* block = driver_->allocate(size)) return block;
    trim(device);
    if (void* block = driver_->allocate(size)) return block;
    trim(device);
    std::size_t free = 0, total = 0;
    check(cudaMemGetInfo(&free, &total), "reading the free memory");
    fail<ErrorKind::OutOfMemory>("CUDA out of memory: asked for ", size, " bytes on cuda:", device,
                                 ", where ", free, " of ", total, " are free and tensors hold ",
                                 allocated_);
  }

  void return_listed(int device) {
    const DeviceScope scope(device);
    listed_bytes_ = 0;
    for (const auto& [size, blocks] : std::exchange(lists_, {})) {
      for (void* block : blocks) driver_->release(block);
    }
  }

  void trim(int device) {
    const DeviceScope scope(device);
    return_listed(device);
    driver_->trim();
  }

  std::mutex mutex_;
  std::unique_ptr<Driver> driver_;
  std::unordered_map<std::size_t, std::vector<void*>> lists_;
  std::size_t listed_bytes_ = 0;
  int64_t allocated_ = 0, peak_ = 0;
};

// Never destroyed, because tensors may outlive static objects.
Pool& pool_of(int device) {
  static Pool* const pools = new Pool[kMaxDevices];
  check_device_index(device);
  return pools[device];
}

}  // namespace

void* allocate_memory(std::size_t bytes, int device) {
  Pool& pool = pool_of(device);
  return bytes == 0 ? nullptr : pool.allocate(bytes, device);
}

void release_memory(void* data, std::size_t bytes, int device) noexcept {
  if (!data) return;
  try {
    pool_of(device).release(data, bytes, device);
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch)
    // The context is lost or the process is ending. The next call that can throw says so.
  }
}

CudaMemoryUse memory_use(int device) { return pool_of(device).use(); }
void reset_peak_memory(int device) { pool_of(device).reset_peak(); }

void empty_cache() {
  for (int device = 0; device < device_count(); ++device) pool_of(device).empty(device);
}

Buffer::Buffer(std::size_t bytes)
    : bytes_(bytes), device_(current_device()), data_(graph_memory(bytes)) {
  if (!data_) data_ = owned_ = allocate_memory(bytes, device_);
}

void Buffer::swap(Buffer& other) noexcept {
  std::swap(bytes_, other.bytes_);
  std::swap(device_, other.device_);
  std::swap(data_, other.data_);
  std::swap(owned_, other.owned_);
}

}  // namespace steppe::detail::gpu

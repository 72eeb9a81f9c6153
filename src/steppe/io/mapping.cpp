#include "steppe/io/mapping.h"

#include <pthread.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <map>
#include <mutex>
#include <new>

#include "steppe/ops/shape/factory.h"

namespace steppe::detail {
namespace {

constinit std::mutex mappings_mutex;

[[maybe_unused]] const int fork_handler =
    pthread_atfork([] { mappings_mutex.lock(); }, [] { mappings_mutex.unlock(); },
                   [] { mappings_mutex.unlock(); });

// The file behind each address. It is never destroyed, as a tensor may outlive static objects.
std::map<void*, struct stat>& mappings() {
  static auto* const kMappings = new std::map<void*, struct stat>;
  return *kMappings;
}

void* map_privately(std::size_t bytes, int flags, int descriptor) {
  return mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | flags, descriptor, 0);
}

// A write to each page would not do: a file that shrinks takes even its private pages with it.
void replace_with_copy(void* data, std::size_t bytes) {
  void* copy = map_privately(bytes, MAP_ANONYMOUS, -1);
  if (copy == MAP_FAILED) throw std::bad_alloc();
  std::memcpy(copy, data, bytes);
  if (mremap(copy, bytes, bytes, MREMAP_MAYMOVE | MREMAP_FIXED, data) == MAP_FAILED) {
    munmap(copy, bytes);
    throw std::bad_alloc();
  }
}

}  // namespace

Tensor map_file(int descriptor, const std::filesystem::path& path) {
  struct stat file {};
  void* data = fstat(descriptor, &file) == 0
                   ? map_privately(file.st_size, MAP_NORESERVE, descriptor)
                   : MAP_FAILED;
  if (data == MAP_FAILED) {
    const std::error_code error(errno, std::generic_category());
    throw std::filesystem::filesystem_error("cannot map", path, error);
  }
  const std::int64_t size = file.st_size;
  Tensor bytes = from_memory(data, {size}, {1}, DType::UInt8, Device{}, [data, size] {
    const std::lock_guard lock(mappings_mutex);
    mappings().erase(data);
    munmap(data, size);
  });
  const std::lock_guard lock(mappings_mutex);
  mappings().emplace(data, file);
  return bytes;
}

void detach_mappings(int descriptor) {
  struct stat file {};
  if (fstat(descriptor, &file) != 0) return;
  const std::lock_guard lock(mappings_mutex);
  std::erase_if(mappings(), [&](const auto& mapping) {
    const auto& [data, mapped] = mapping;
    if (mapped.st_dev != file.st_dev || mapped.st_ino != file.st_ino) return false;
    replace_with_copy(data, std::min(mapped.st_size, file.st_size));
    return true;
  });
}

}  // namespace steppe::detail

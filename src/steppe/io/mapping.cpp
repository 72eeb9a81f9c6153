#include "steppe/io/mapping.h"

#include <fcntl.h>
#include <pthread.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <map>
#include <mutex>
#include <new>
#include <span>
#include <vector>

#include "steppe/ops/shape/copy.h"
#include "steppe/ops/shape/factory.h"
#include "steppe/ops/shape/view.h"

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

bool is_mapped(std::byte* data) {
  const std::lock_guard lock(mappings_mutex);
  auto mapping = mappings().upper_bound(data);
  if (mapping == mappings().begin()) return false;
  --mapping;
  return data < static_cast<std::byte*>(mapping->first) + mapping->second.st_size;
}

// Unmaps the whole pages in a range, which come back from the file if they are used again. A page
// that was written to would lose that, so nothing is done unless Linux says that none was.
void release_unwritten_pages(std::byte* data, std::size_t bytes) {
  const auto page = static_cast<std::size_t>(sysconf(_SC_PAGESIZE));
  data += -reinterpret_cast<std::uintptr_t>(data) % page;
  if (bytes < 2 * page) return;
  std::vector<std::uint64_t> entries(bytes / page - 1);
  const auto size = static_cast<ssize_t>(std::span(entries).size_bytes());
  const auto first = reinterpret_cast<std::uintptr_t>(data) / page * sizeof(entries[0]);
  const int table = open("/proc/self/pagemap", O_RDONLY | O_CLOEXEC);
  if (table < 0) return;
  const bool is_known = pread(table, entries.data(), size, static_cast<off_t>(first)) == size;
  close(table);
  constexpr std::uint64_t kIsFilePage = std::uint64_t{1} << 61;
  if (is_known && std::ranges::all_of(entries, [](auto entry) { return entry & kIsFilePage; })) {
    madvise(data, entries.size() * page, MADV_DONTNEED);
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

Tensor aligned_if_mapped(const Tensor& input, DType dtype) {
  if (!input.device().is_cpu() || input.dim() == 0 || !input.is_contiguous() ||
      input.storage_offset() != 0 ||
      reinterpret_cast<std::uintptr_t>(input.impl().data()) % element_size(dtype) == 0 ||
      !is_mapped(input.impl().data())) {
    return input;
  }
  constexpr std::int64_t kPiece = 1 << 23;
  const Tensor source = view(detach(input), {input.numel()});
  Tensor copy = empty_like(source);
  for (std::int64_t start = 0; start < source.numel(); start += kPiece) {
    const Tensor piece = narrow(source, 0, start, std::min(kPiece, source.numel() - start));
    copy_(narrow(copy, 0, start, piece.numel()), piece);
    release_unwritten_pages(piece.impl().data(), piece.numel() * element_size(piece.dtype()));
  }
  return view(copy, input.sizes());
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

#include "steppe/io/shared_memory.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <map>
#include <memory>
#include <mutex>
#include <tuple>

#include "steppe/core/error.h"

namespace steppe::detail {
namespace {

[[noreturn]] void fail_to_share(std::size_t bytes) {
  const int error = errno;
  fail("shared memory: cannot map ", bytes, " bytes: ", std::strerror(error),
       error == EMFILE ? ". Each shared storage keeps a file open; raise `ulimit -n`." : "");
}

struct OwnedDescriptor {
  explicit OwnedDescriptor(int opened) : number(opened) {}
  OwnedDescriptor(const OwnedDescriptor&) = delete;
  OwnedDescriptor& operator=(const OwnedDescriptor&) = delete;
  ~OwnedDescriptor() {
    if (number >= 0) close(number);
  }

  const int number;
};

struct SharedBlock {
  SharedBlock(int descriptor, std::size_t bytes)
      : file(fcntl(descriptor, F_DUPFD_CLOEXEC, 0)), length(std::max<std::size_t>(bytes, 1)) {
    if (file.number < 0) fail_to_share(bytes);
    data = mmap(nullptr, length, PROT_READ | PROT_WRITE, MAP_SHARED, file.number, 0);
    if (data == MAP_FAILED) fail_to_share(bytes);
  }
  SharedBlock(const SharedBlock&) = delete;
  SharedBlock& operator=(const SharedBlock&) = delete;
  ~SharedBlock() { munmap(data, length); }

  OwnedDescriptor file;
  std::size_t length;  // a mapping cannot be empty
  void* data;
};

class SharedStorage final : public Storage {
 public:
  SharedStorage(std::shared_ptr<SharedBlock> block, std::size_t bytes)
      : Storage(block->data, bytes, Device{}), block_(std::move(block)) {
    mark_borrowed();
    mark_shared(block_->file.number);
  }

 private:
  std::shared_ptr<SharedBlock> block_;
};

std::shared_ptr<SharedBlock> find_or_map(int descriptor, const struct stat& file,
                                         std::size_t bytes) {
  static std::mutex mutex;
  static std::map<std::tuple<dev_t, ino_t, std::size_t>, std::weak_ptr<SharedBlock>> blocks;
  static std::size_t next_sweep = 0;
  const std::lock_guard lock(mutex);
  if (blocks.size() >= next_sweep) {
    std::erase_if(blocks, [](const auto& entry) { return entry.second.expired(); });
    next_sweep = 2 * blocks.size() + 64;
  }
  std::weak_ptr<SharedBlock>& known = blocks[{file.st_dev, file.st_ino, bytes}];
  std::shared_ptr<SharedBlock> block = known.lock();
  if (!block) known = block = std::make_shared<SharedBlock>(descriptor, bytes);
  return block;
}

}  // namespace

Ref<Storage> allocate_shared(std::size_t bytes) {
  const OwnedDescriptor file(memfd_create("steppe", MFD_CLOEXEC));
  if (file.number < 0 || ftruncate(file.number, static_cast<off_t>(bytes)) != 0) {
    fail_to_share(bytes);
  }
  return map_shared(file.number, bytes);
}

Ref<Storage> map_shared(int descriptor, std::size_t bytes) {
  struct stat file {};
  if (fstat(descriptor, &file) != 0) fail_to_share(bytes);
  if (static_cast<std::size_t>(file.st_size) < bytes) {
    fail("shared memory: expected a file of at least ", bytes, " bytes, but it has ", file.st_size);
  }
  return make_ref<SharedStorage>(find_or_map(descriptor, file, bytes), bytes);
}

}  // namespace steppe::detail

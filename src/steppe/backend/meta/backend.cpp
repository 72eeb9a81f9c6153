#include "steppe/backend/meta/backend.h"

#include <atomic>

namespace steppe::detail::meta {
namespace {

// Ops tell views and overlaps by address, so each storage gets a range of its own. The ranges lie
// above anything that a process can map.
constexpr std::uintptr_t kFirstAddress = std::uintptr_t{1} << 62;
constexpr std::uintptr_t kAlignment = 64;

class MetaBackend final : public Backend {
 public:
  void run(const KernelCall& /*call*/) override {}

  void* allocate(std::size_t bytes, int /*device_index*/) override {
    const std::uintptr_t start = used_.fetch_add((bytes / kAlignment + 1) * kAlignment);
    // NOLINTNEXTLINE(performance-no-int-to-ptr)
    return reinterpret_cast<void*>(kFirstAddress + start % (kFirstAddress / 2));
  }

  void release(void* /*data*/, std::size_t /*bytes*/, int /*device_index*/) noexcept override {}
  int current_device() override { return -1; }

 private:
  std::atomic<std::uintptr_t> used_ = 0;
};

}  // namespace

Backend& backend() {
  static constinit MetaBackend instance;
  return instance;
}

}  // namespace steppe::detail::meta

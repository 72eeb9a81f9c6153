#include "steppe/dispatch/cuda_loader.h"

#include <dlfcn.h>
#include <unistd.h>

#include <cstdlib>

#include "steppe/core/error.h"
#include "steppe/dispatch/observer.h"

namespace steppe::detail {
namespace {

std::atomic<unsigned> flags_of_cuda{0};

struct Loaded {
  CudaBackend* backend;
  std::string obstacle;
};

std::string library_path() {
  if (const char* chosen = std::getenv("STEPPE_CUDA_LIBRARY"); chosen && *chosen) return chosen;
  Dl_info self{};
  const std::string own =
      dladdr(reinterpret_cast<void*>(&library_path), &self) ? self.dli_fname : "";
  return own.substr(0, own.rfind('/') + 1) + "libsteppe_cuda.so";
}

Loaded load() {
  const std::string path = library_path();
  if (access(path.c_str(), F_OK) != 0) {
    return {nullptr, join({"steppe's CUDA library is not built (there is no ", path,
                           "); build with -DSTEPPE_CUDA=ON"})};
  }
  void* library = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
  void* entry = library ? dlsym(library, "steppe_cuda_backend") : nullptr;
  if (!entry) return {nullptr, join({"steppe's CUDA library cannot be loaded: ", dlerror()})};
  CudaBackend* backend = reinterpret_cast<decltype(&steppe_cuda_backend)>(entry)(&flags_of_cuda);
  try {
    return {backend, backend->obstacle()};
  } catch (const Error& error) {
    return {nullptr, error.what()};
  }
}

// Never destroyed, because tensors may outlive static objects.
const Loaded& loaded() {
  static const Loaded* const result = new Loaded(load());
  return *result;
}

}  // namespace

const std::string& cuda_obstacle() { return loaded().obstacle; }

CudaBackend& cuda_backend() {
  const Loaded& library = loaded();
  if (!library.obstacle.empty()) fail("CUDA is not available: ", library.obstacle);
  return *library.backend;
}

void set_cuda_flag(CudaFlag flag, bool value) {
  note_unrepeatable("sets a flag for TF32 or determinism");
  const auto bit = static_cast<unsigned>(flag);
  value ? flags_of_cuda |= bit : flags_of_cuda &= ~bit;
}

bool is_cuda_flag_set(CudaFlag flag) {
  const auto read = [flag] { return (flags_of_cuda & static_cast<unsigned>(flag)) != 0; };
  const bool value = read();
  if (Observer* watcher = observer()) watcher->depends_on([=] { return read() == value; });
  return value;
}

unsigned cuda_flags() { return flags_of_cuda; }

}  // namespace steppe::detail

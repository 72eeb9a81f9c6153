// The real NVRTC must accept a generated kernel. The host's compiler then builds it to run here.
#include <cuda_runtime.h>
#include <dlfcn.h>

#include <cstdlib>
#include <filesystem>
#include <fstream>

#include "steppe/backend/cuda/libraries/libraries.h"
#include "steppe/core/error.h"

namespace steppe::detail::gpu {
namespace {

using RunGrid = void (*)(unsigned blocks, unsigned threads, const void* arguments);

constexpr const char* kDeviceHeader = R"(#pragma once
#include <cstdint>
#define STEPPE_DEVICE inline
#define __device__
#define __global__
#define __launch_bounds__(...)
static struct { unsigned x; } blockIdx, threadIdx;
)";

constexpr const char* kGrid = R"(
template <class Arguments>
void call(void (*kernel)(Arguments), const void* arguments) {
  kernel(*static_cast<const Arguments*>(arguments));
}
extern "C" void run_grid(unsigned blocks, unsigned threads, const void* arguments) {
  for (blockIdx.x = 0; blockIdx.x < blocks; ++blockIdx.x) {
    for (threadIdx.x = 0; threadIdx.x < threads; ++threadIdx.x) call(built_kernel, arguments);
  }
}
)";

}  // namespace

const void* build_kernel(const std::string& source) {
  static int built = 0;
  if (compile_code(source, ++built % 2 == 0 ? 80 : 90).empty()) fail("NVRTC made no code");

  std::string folder = std::filesystem::temp_directory_path() / "steppe-kernel-XXXXXX";
  if (!mkdtemp(folder.data())) fail("CUDA emulation: cannot make ", folder);
  std::filesystem::create_directories(folder + "/steppe/backend/cuda/kernels");
  std::ofstream(folder + "/steppe/backend/cuda/kernels/device.h") << kDeviceHeader;
  std::ofstream(folder + "/kernel.cpp") << source << kGrid;
  const std::string command =
      join({"cd '", folder, "' && '", STEPPE_COMPILER,
            "' -std=c++20 -shared -fPIC -ffp-contract=off -w ",
            "-fsanitize=alignment -fsanitize-undefined-trap-on-error -I. '-I", STEPPE_SOURCES, "' ",
            "kernel.cpp -o kernel.so"});
  void* library = std::system(command.c_str()) == 0
                      ? dlopen((folder + "/kernel.so").c_str(), RTLD_NOW | RTLD_LOCAL)
                      : nullptr;
  std::filesystem::remove_all(folder);
  if (!library) fail("CUDA emulation: cannot build\n", source);
  return dlsym(library, "run_grid");
}

void launch_built(const void* kernel, unsigned blocks, std::vector<std::uint64_t> arguments) {
  const auto run = [=](const emulation::Task&) {
    reinterpret_cast<RunGrid>(const_cast<void*>(kernel))(blocks, kThreads, arguments.data());
  };
  emulation::enqueue(launch_stream(), {run});
}

}  // namespace steppe::detail::gpu

// For tests: the code that NVRTC makes, up to its first zero, or why it makes none.
extern "C" [[gnu::visibility("default")]] const char* steppe_try_nvrtc(const char* source,
                                                                       int architecture) {
  static std::string outcome;
  try {
    outcome = steppe::detail::gpu::compile_code(source, architecture);
  } catch (const steppe::Error& error) {
    outcome = error.what();
  }
  return outcome.c_str();
}

#include "steppe/backend/cpu/backend.h"

#include <atomic>
#include <cstdlib>

#include "steppe/backend/cpu/block_library.h"
#include "steppe/backend/cpu/runtime/allocator.h"
#include "steppe/backend/cpu/runtime/float_mode.h"
#include "steppe/backend/cpu/runtime/widening.h"
#include "steppe/core/error.h"

namespace steppe::detail::cpu {

// clang-format off
namespace avx512 { extern const KernelFunction kKernels[]; extern const BlockLibrary kBlockLibrary; }
namespace avx2 { extern const KernelFunction kKernels[]; extern const BlockLibrary kBlockLibrary; }
namespace neon { extern const KernelFunction kKernels[]; extern const BlockLibrary kBlockLibrary; }
// clang-format on

namespace {

struct Target {
  std::string_view name;
  const KernelFunction* kernels;
  const BlockLibrary* blocks;
};

std::vector<Target> usable_targets() {
  std::vector<Target> targets;
#ifdef STEPPE_HAS_AVX512
  if (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
      __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl")) {
    targets.push_back({"avx512", avx512::kKernels, &avx512::kBlockLibrary});
  }
#endif
#ifdef STEPPE_HAS_AVX2
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") &&
      __builtin_cpu_supports("bmi2")) {
    targets.push_back({"avx2", avx2::kKernels, &avx2::kBlockLibrary});
  }
#endif
#ifdef STEPPE_HAS_NEON
  targets.push_back({"neon", neon::kKernels, &neon::kBlockLibrary});
#endif
  if (targets.empty()) fail("steppe needs a CPU with AVX2 and FMA, or with NEON");
  return targets;
}

std::atomic<const KernelFunction*> active_kernels{nullptr};
std::atomic<const BlockLibrary*> active_blocks{nullptr};

void choose_target() {
  const char* asked = std::getenv("STEPPE_SIMD");
  set_simd_target(asked && *asked ? asked : usable_targets().front().name);
}

const KernelFunction* kernels() {
  if (!active_kernels.load(std::memory_order_relaxed)) [[unlikely]]
    choose_target();
  return active_kernels.load(std::memory_order_relaxed);
}

enum class FlushPolicy : std::uint8_t { ByKernel, Always, Never };
std::atomic<FlushPolicy> flush_policy{FlushPolicy::ByKernel};

bool flushes(Kernel kernel) {
  const FlushPolicy policy = flush_policy.load(std::memory_order_relaxed);
  if (policy == FlushPolicy::ByKernel) return traits_of(kernel).flushes_subnormals;
  return policy == FlushPolicy::Always;
}

class CpuBackend final : public Backend {
 public:
  void run(const KernelCall& call) override {
    const KernelFunction function = kernels()[static_cast<int>(call.kernel)];
    if (!function) [[unlikely]]
      fail<ErrorKind::NotImplemented>(kernel_name(call.kernel), ": there is no CPU kernel");
    stop_widening();
    const FlushScope mode(flushes(call.kernel));
    function(call);
  }
  void* allocate(std::size_t bytes, int /*device_index*/) override {
    return allocate_buffer(bytes);
  }
  void release(void* data, std::size_t bytes, int /*device_index*/) noexcept override {
    release_buffer(data, bytes);
  }
  int current_device() override { return -1; }
};

constinit CpuBackend instance;

bool is_intel() {
#ifdef __x86_64__
  __builtin_cpu_init();
  return __builtin_cpu_is("intel");
#else
  return false;
#endif
}

}  // namespace

std::atomic<bool> subnormals_are_slow{is_intel()};

Backend& backend() { return instance; }

const BlockLibrary& block_library() {
  if (!active_blocks.load(std::memory_order_relaxed)) choose_target();
  return *active_blocks.load(std::memory_order_relaxed);
}

bool elementwise_flushes() { return flushes(Kernel::elementwise); }

KernelFunction function_in_elementwise_mode(Kernel kernel) {
  const bool is_alike =
      traits_of(kernel).flushes_subnormals == traits_of(Kernel::elementwise).flushes_subnormals;
  return is_alike ? kernels()[static_cast<int>(kernel)] : nullptr;
}

std::vector<std::string> simd_targets() {
  std::vector<std::string> names;
  for (const Target& target : usable_targets()) names.emplace_back(target.name);
  return names;
}

std::string simd_target() {
  std::string_view name;
  for (const Target& target : usable_targets()) {
    if (target.kernels == kernels()) name = target.name;
  }
  return std::string(name);
}

void set_simd_target(std::string_view name) {
  std::string names;
  for (const Target& target : usable_targets()) {
    if (target.name == name) {
      active_blocks.store(target.blocks, std::memory_order_relaxed);
      return active_kernels.store(target.kernels, std::memory_order_relaxed);
    }
    names += join({names.empty() ? "" : ", ", target.name});
  }
  fail<ErrorKind::Value>("STEPPE_SIMD: this build and CPU have ", names, ", but got \"", name,
                         "\"");
}

void set_flush_policy(std::optional<bool> flush) {
  using enum FlushPolicy;
  flush_policy.store(!flush ? ByKernel : *flush ? Always : Never, std::memory_order_relaxed);
}

}  // namespace steppe::detail::cpu

#include "steppe/backend/cpu/runtime/features.h"

#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cstdlib>

#include "steppe/core/error.h"

#ifdef __x86_64__
#include <cpuid.h>
#endif

namespace steppe::detail::cpu {
namespace {

constexpr std::string_view kUnitNames[] = {"none", "avx512", "amx", "amx_model"};

#ifdef __x86_64__
bool has_avx512_bfloat16() { return __builtin_cpu_supports("avx512bf16"); }
// On Sapphire Rapids, the instructions peak at half the speed of float32's multiply-add.
bool gains_from_avx512_bfloat16() { return has_avx512_bfloat16() && !__builtin_cpu_is("intel"); }

// Linux lets a process use the tiles only once it has asked, as they enlarge every signal frame.
bool request_amx() {
  const char* asked = std::getenv("STEPPE_AMX");
  if (asked == nullptr || std::string_view(asked) != "1") return false;
  constexpr unsigned kBfloat16AndTiles = 1U << 22 | 1U << 24;
  constexpr int kRequestPermission = 0x1023, kTileData = 18;
  unsigned eax = 0, ebx = 0, ecx = 0, edx = 0;
  return __get_cpuid_count(7, 0, &eax, &ebx, &ecx, &edx) != 0 &&
         (edx & kBfloat16AndTiles) == kBfloat16AndTiles &&
         syscall(SYS_arch_prctl, kRequestPermission, kTileData) == 0;
}
#else
bool has_avx512_bfloat16() { return false; }
bool gains_from_avx512_bfloat16() { return false; }
bool request_amx() { return false; }
#endif

bool can_run(Bfloat16Unit unit) {
  static const bool has_amx = request_amx();
  if (unit == Bfloat16Unit::Avx512) return has_avx512_bfloat16();
  return unit != Bfloat16Unit::Amx || has_amx;
}

std::atomic<Bfloat16Unit>& chosen_unit() {
  using enum Bfloat16Unit;
  static std::atomic<Bfloat16Unit> unit{can_run(Amx)                   ? Amx
                                        : gains_from_avx512_bfloat16() ? Avx512
                                                                       : None};
  return unit;
}

CacheSizes read_cache_sizes() {
  constexpr std::int64_t kKiB = 1024;
  std::int64_t l1 = 0, l2 = 0;
#ifdef _SC_LEVEL2_CACHE_SIZE
  l1 = sysconf(_SC_LEVEL1_DCACHE_SIZE);
  l2 = sysconf(_SC_LEVEL2_CACHE_SIZE);
#endif
  // Not every system knows. An L2 beyond 2 MiB is shared by several cores.
  return {std::clamp(l1, 32 * kKiB, 128 * kKiB),
          l2 > 0 ? std::clamp(l2, 256 * kKiB, 2048 * kKiB) : 512 * kKiB};
}

}  // namespace

Bfloat16Unit bfloat16_unit() { return chosen_unit().load(std::memory_order_relaxed); }

std::vector<std::string> bfloat16_units() {
  std::vector<std::string> names;
  for (std::size_t i = 0; i < std::size(kUnitNames); ++i) {
    if (can_run(static_cast<Bfloat16Unit>(i))) names.emplace_back(kUnitNames[i]);
  }
  return names;
}

std::string set_bfloat16_unit(std::string_view name) {
  const auto* found = std::ranges::find(kUnitNames, name);
  const auto unit = static_cast<Bfloat16Unit>(found - kUnitNames);
  if (found == std::end(kUnitNames) || !can_run(unit)) {
    fail<ErrorKind::Value>("there is no bfloat16 unit \"", name, "\" on this CPU");
  }
  return std::string(kUnitNames[static_cast<int>(chosen_unit().exchange(unit))]);
}

const CacheSizes& cache_sizes() {
  static const CacheSizes sizes = read_cache_sizes();
  return sizes;
}

}  // namespace steppe::detail::cpu

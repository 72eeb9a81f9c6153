#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

// What the CPU has beyond the instructions of its SIMD target.
namespace steppe::detail::cpu {

// What multiplies bfloat16 matrices. AmxModel is a software model of AMX's tiles, for tests.
enum class Bfloat16Unit : std::uint8_t { None, Avx512, Amx, AmxModel };

// AMX if the CPU has it and the environment variable STEPPE_AMX is 1, or else the fastest other.
Bfloat16Unit bfloat16_unit();

// For tests: the names of the units that can run here, and a switch that returns the last choice.
std::vector<std::string> bfloat16_units();
std::string set_bfloat16_unit(std::string_view name);

// The data caches of one core, in bytes.
struct CacheSizes {
  std::int64_t l1, l2;
};
const CacheSizes& cache_sizes();

}  // namespace steppe::detail::cpu

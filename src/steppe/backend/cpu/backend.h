#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "steppe/backend/kernel.h"

namespace steppe::detail::cpu {

Backend& backend();

// The SIMD targets that were built and that this CPU has, best first. The best is used, unless the
// environment variable STEPPE_SIMD or set_simd_target names another.
std::vector<std::string> simd_targets();
std::string simd_target();
void set_simd_target(std::string_view name);

// No value: only the kernels that meet trained weights flush subnormals.
void set_flush_policy(std::optional<bool> flush);

}  // namespace steppe::detail::cpu

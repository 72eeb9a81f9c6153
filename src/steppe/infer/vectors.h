#pragma once

#include <array>
#include <cstddef>
#include <vector>

namespace steppe::detail::hmc {

using Vector = std::vector<double>;

// Separate sums let the compiler use SIMD without choosing the order of the additions.
inline double dot(const double* a, const double* b, std::size_t count) {
  constexpr std::size_t kLanes = 8;
  double total = 0;
  std::size_t i = 0;
  if (count >= 2 * kLanes) {
    std::array<double, kLanes> sums{};
    for (; i + kLanes <= count; i += kLanes) {
#pragma GCC unroll 8
      for (std::size_t lane = 0; lane < kLanes; ++lane) sums[lane] += a[i + lane] * b[i + lane];
    }
    for (const double sum : sums) total += sum;
  }
  for (; i < count; ++i) total += a[i] * b[i];
  return total;
}

// out = a + factor * b, where `out` may be `a`.
inline void add_scaled(double* out, const double* a, double factor, const double* b,
                       std::size_t count) {
#pragma omp simd
  for (std::size_t i = 0; i < count; ++i) out[i] = a[i] + factor * b[i];
}

}  // namespace steppe::detail::hmc

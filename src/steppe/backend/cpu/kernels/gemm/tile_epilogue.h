#pragma once

#include "steppe/backend/cpu/kernels/simd/vec.h"

namespace steppe::detail::cpu::STEPPE_SIMD {

// The steps of an Epilogue that are short enough to apply to a tile of sums in registers.
template <class T>
struct TileEpilogue {
  // The same from a later channel, and from a later element of the result.
  TileEpilogue from(int64_t channel, int64_t offset) const {
    TileEpilogue result = *this;
    if (scale != nullptr)
      result.centre += channel, result.scale += channel, result.shift += channel;
    if (slope != nullptr) result.slope += channel;
    if (residual != nullptr) result.residual += offset;
    return result;
  }

  // coefficient(array, j) gives the values for column j, and addend(residual, i, j) one vector.
  template <int kRows, int kVectors, class Coefficient, class Addend>
  HWY_INLINE void apply(Native<T> (&sums)[kRows][kVectors], const Coefficient& coefficient,
                        const Addend& addend) const {
    const auto each = [&](const auto& step) __attribute__((always_inline)) {
#pragma GCC unroll 8
      for (int j = 0; j < kVectors; ++j) {
#pragma GCC unroll 16
        for (int i = 0; i < kRows; ++i) sums[i][j] = step(Vec<T>(sums[i][j]), i, j).raw;
      }
    };
    if (scale != nullptr) {
      each([&](Vec<T> x, int, int j) __attribute__((always_inline)) {
        return fma(x - coefficient(centre, j), coefficient(scale, j), coefficient(shift, j));
      });
    }
    if (residual != nullptr) {
      each([&](Vec<T> x, int i, int j)
               __attribute__((always_inline)) { return x + addend(residual, i, j); });
    }
    if (slope != nullptr) {
      each([&](Vec<T> x, int, int j) __attribute__((always_inline)) {
        return select(x > T{0}, x, x * coefficient(slope, j));
      });
    }
    if (clamps) each([&](Vec<T> x, int, int) __attribute__((always_inline)) { return clamp(x); });
  }

  // For each channel, and readable for a vector beyond the last. Null where a step is absent.
  const T *centre = nullptr, *scale = nullptr, *shift = nullptr, *slope = nullptr;
  const T* residual = nullptr;
  bool clamps = false;
  T low = 0, high = 0;

 private:
  HWY_INLINE Vec<T> clamp(Vec<T> x) const {
    // x86 gives the second operand if either is NaN.
    if constexpr (HWY_ARCH_X86) return min_of_numbers(Vec<T>(high), max_of_numbers(Vec<T>(low), x));
    const Vec<T> raised = select(x < low, low, x);
    return select(raised > high, high, raised);
  }
};

}  // namespace steppe::detail::cpu::STEPPE_SIMD

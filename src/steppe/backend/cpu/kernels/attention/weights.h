#pragma once

#include <array>
#include <iterator>
#include <numbers>

#include "steppe/backend/cpu/kernels/simd/vec_float.h"

namespace steppe::detail::cpu::STEPPE_SIMD::attention {

// The weights of a confident softmax are subnormal, and some CPUs take over 100 cycles to multiply
// by those. So weights are kept this many times too large, which changes no digit. If a result then
// overflows, the kernel runs again with a boost of 1.
template <class T>
inline constexpr T kBoost = per_type<T>(0x1p64, 0x1p512);

// Below this, an exponential rounds to zero.
template <class T>
inline constexpr T kNoWeight = per_type<T>(-103.98, -745.14);

// The lines of scores that are weighed in step. One alone would leave the multipliers waiting.
inline constexpr int kLinesInStep = kVectorRegisters == 32 ? 4 : 2;

// boost * exp(x), for x <= 0. It is a power of two times a series in the remainder.
template <class T>
class Exponential {
 public:
  explicit Exponential(T boost) {
    for (int k = 0; k < kTerms; ++k) terms_[k] = kSeries[k] * (boost / kBoost<T>);
  }

  template <int kCount>
  HWY_INLINE void apply(Vec<T> (&x)[kCount]) const {
    constexpr T kLog2OfE = Tables<T>::kLog2OfE[0];
    constexpr T kBiased = kRounder<T> + (bits_of(kBoost<T>) >> kFractionBits<T>);
    const Vec<T> lowest = kNoWeight<T>;
    Vec<T> rounded[kCount], rest[kCount], series[kCount];
#pragma GCC unroll 4
    for (int i = 0; i < kCount; ++i) {
      rounded[i] = fma(x[i], kLog2OfE, kBiased);
      rest[i] = fma(x[i], kLog2OfE, kBiased - rounded[i]);
      series[i] = terms_[kTerms - 1];
    }
#pragma GCC unroll 16
    for (int k = kTerms - 2; k >= 0; --k) {
#pragma GCC unroll 4
      for (int i = 0; i < kCount; ++i) series[i] = fma(series[i], rest[i], terms_[k]);
    }
#pragma GCC unroll 4
    for (int i = 0; i < kCount; ++i) {
      const Vec<T> power = from_bits(shift_left<kFractionBits<T>>(bits_of(rounded[i])));
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX3
      // The lanes that vanish are left out of the product, where they could underflow.
      if constexpr (sizeof(T) == 4) {
        const auto counts = _mm512_cmp_ps_mask(x[i].raw.raw, lowest.raw.raw, _CMP_NLT_UQ);
        x[i].raw.raw = _mm512_maskz_mul_ps(counts, series[i].raw.raw, power.raw.raw);
        continue;
      }
#endif
      const Mask<T> vanishes = x[i] < lowest;
      x[i] = select(vanishes, 0, series[i]) * select(vanishes, 0, power);
    }
  }

  HWY_INLINE Vec<T> operator()(Vec<T> x) const {
    Vec<T> one[] = {x};
    apply(one);
    return one[0];
  }

 private:
  static constexpr int kTerms = std::size(Tables<T>::kExp) + 2;
  static constexpr std::array<T, kTerms> kSeries = [] {
    std::array<T, kTerms> terms{};
    long double factor = 1;
    for (int k = 0; k < kTerms; ++k, factor *= std::numbers::ln2_v<long double>) {
      terms[k] = static_cast<T>(k < 2 ? factor : factor * Tables<T>::kExp[k - 2]);
    }
    return terms;
  }();

  T terms_[kTerms];
};

}  // namespace steppe::detail::cpu::STEPPE_SIMD::attention

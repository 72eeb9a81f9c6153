#pragma once

#include "steppe/backend/cpu/kernels/simd/vec_float.h"
#include "steppe/backend/cpu/runtime/widening.h"

// float32 arithmetic with IEEE's gradual underflow, for CPUs that take over 100 cycles for a
// subnormal operand or result. Vectors that may have one go through float64, where they are normal
// and conversions cost nothing extra. The bits are those of the plain instructions, so it never
// shows which of the two ran.
namespace steppe::detail::cpu::STEPPE_SIMD {
namespace gradual {

using Floats = Vec<float>;

template <class F, class... V>
HWY_INLINE Floats in_double(const F& f, V... x) {
  const Tag<double> wide;
  const hn::Half<Tag<float>> half;
  const Vec<double> low = f(Vec<double>(hn::PromoteTo(wide, hn::LowerHalf(half, x.raw)))...);
  const Vec<double> high = f(Vec<double>(hn::PromoteTo(wide, hn::UpperHalf(half, x.raw)))...);
  return hn::Combine(Tag<float>(), hn::DemoteTo(half, high.raw), hn::DemoteTo(half, low.raw));
}

// Sizes from 2^-63 on, whose products are normal, and zeros.
HWY_INLINE Mask<float> is_safe(Floats x) { return square_cannot_underflow(x) | (x == 0); }

// For these four, rounding to float64 first cannot change the float32 result.
HWY_INLINE Floats add(Floats a, Floats b) {
  if (all(is_safe(a | b))) return a + b;
  return in_double([](auto x, auto y) { return x + y; }, a, b);
}
HWY_INLINE Floats mul(Floats a, Floats b) {
  if (all(is_safe(a) & is_safe(b))) return a * b;
  return in_double([](auto x, auto y) { return x * y; }, a, b);
}
HWY_INLINE Floats div(Floats a, Floats b) {
  // A wide division is slow too. Saturated activations need none, since they divide by 1.
  // Adding zero instead applies the thread's flush mode.
  const Mask<float> is_plain = b == 1;
  const Floats dividend = select(is_plain, 0, a);
  if (all(is_safe(dividend) & is_safe(b) & (abs(b) < 0x1p63F))) {
    return select(is_plain, a + sign_bit(a), dividend / b);
  }
  return in_double([](auto x, auto y) { return x / y; }, a, b);
}
HWY_INLINE Floats root(Floats a) {
  if (all(is_safe(a))) return sqrt(a);
  return in_double([](auto x) { return sqrt(x); }, a);
}

// An inexact sum gets an odd last bit, which keeps it off the ties of the second rounding.
HWY_INLINE Vec<double> sum_rounded_to_odd(Vec<double> a, Vec<double> b) {
  const Wide<double> sum = exact_sum(a, b);
  const Vec<std::uint64_t> was_rounded_away = shift_right<63>(bits_of(sum.high ^ sum.low));
  return select(abs(sum.low) > 0, from_bits((bits_of(sum.high) - was_rounded_away) | 1), sum.high);
}

HWY_INLINE Floats mul_add(Floats a, Floats b, Floats c) {
  if (all(is_safe(a) & is_safe(b) & is_safe(c))) return fma(a, b, c);
  return in_double([](auto x, auto y, auto z) { return sum_rounded_to_odd(x * y, z); }, a, b, c);
}

}  // namespace gradual

// The two kinds of arithmetic that a kernel's loop is compiled for.
template <class T>
struct PlainMath {
  static HWY_INLINE Vec<T> mul(Vec<T> a, Vec<T> b) { return a * b; }
  static HWY_INLINE Vec<T> fma(Vec<T> a, Vec<T> b, Vec<T> c) { return STEPPE_SIMD::fma(a, b, c); }
};
struct GradualMath {
  using V = Vec<float>;
  static HWY_INLINE V mul(V a, V b) { return gradual::mul(a, b); }
  static HWY_INLINE V fma(V a, V b, V c) { return gradual::mul_add(a, b, c); }
};

// Calls `loop(math)` with one of them.
template <class T, class Loop>
HWY_INLINE void with_math(bool widens, const Loop& loop) {
  if constexpr (std::is_same_v<T, float>) {
    if (HWY_UNLIKELY(widens)) return loop(GradualMath());
  }
  loop(PlainMath<T>());
}

// The elements that repay a look at the flags.
inline constexpr int64_t kWatchedStretch = 2048;

// Keeps a series of loops plain until the thread has met a subnormal.
template <class T>
class SubnormalWatch {
 public:
  template <class Loop>
  HWY_INLINE void run(int64_t elements, const Loop& loop) {
    unwatched_ += elements;
    if (unwatched_ >= kWatchedStretch) {
      unwatched_ = 0;
      widens_ = should_widen();
    }
    with_math<T>(widens_, loop);
  }

 private:
  int64_t unwatched_ = kWatchedStretch;
  bool widens_ = false;
};

}  // namespace steppe::detail::cpu::STEPPE_SIMD

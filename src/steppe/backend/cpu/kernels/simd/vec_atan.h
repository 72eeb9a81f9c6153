#pragma once

#include "steppe/backend/cpu/kernels/simd/vec_float.h"

// The inverse trigonometric functions. None has a branch.
namespace steppe::detail::cpu::STEPPE_SIMD {

// The angle to the nearer axis, reflected into its octant.
template <class T>
HWY_INLINE Vec<T> atan2(Vec<T> y, Vec<T> x) {
  constexpr auto& kHalfPi = Tables<T>::kHalfPi;
  const Vec<T> rise = abs(y), run = abs(x);
  const Mask<T> steep = rise > run;
  const Vec<T> ratio = select(steep, run, rise) / select(steep, rise, run);
  // Two zeros or two infinities have no ratio.
  const Vec<T> r = select(rise == run, select(run == 0, 0, 1), ratio);
  const Vec<T> square = zero_if_tiny(r) * zero_if_tiny(r);
  const Vec<T> angle = fma(square * polynomial(square, Tables<T>::kAtan), r, r);

  const Mask<T> leftward = has_bit<8 * sizeof(T) - 1>(x);
  const Vec<T> quarters = select(steep, 1, select(leftward, 2, 0));
  const Vec<T> turned = angle ^ sign_bit(x) ^ select(steep, T(-0.0), 0);
  return copysign(fma(quarters, kHalfPi[0], fma(quarters, kHalfPi[1], turned)), y);
}

// The arcsine of |x| up to 1 / 2. From there, half the arccosine of |x|, by the half-angle formula.
template <class T>
HWY_INLINE Vec<T> reduced_asin(Vec<T> x) {
  const Vec<T> size = select(is_tiny(x), 0, abs(x)), half_rest = fnma(size, 0.5, 0.5);
  const Vec<T> square = select(size < 0.5, size * size, half_rest);
  const Vec<T> r = select(size < 0.5, size, sqrt(half_rest));
  return fma(square * polynomial(square, Tables<T>::kAsin), r, r);
}

template <class T>
HWY_INLINE Vec<T> asin(Vec<T> x) {
  constexpr auto& kHalfPi = Tables<T>::kHalfPi;
  const Vec<T> angle = reduced_asin(x), far = fnma(angle, 2, kHalfPi[0]) + kHalfPi[1];
  return select(is_tiny(x), x, copysign(select(abs(x) < 0.5, angle, far), x));
}

template <class T>
HWY_INLINE Vec<T> acos(Vec<T> x) {
  constexpr auto& kHalfPi = Tables<T>::kHalfPi;
  const Vec<T> angle = reduced_asin(x);
  const Mask<T> is_near = abs(x) < 0.5;
  const Vec<T> turn = select(is_near, -angle, angle + angle) ^ sign_bit(x);
  const Vec<T> quarters = select(is_near, 1, select(x < 0, 2, 0));
  return fma(quarters, kHalfPi[0], fma(quarters, kHalfPi[1], turn));
}

}  // namespace steppe::detail::cpu::STEPPE_SIMD

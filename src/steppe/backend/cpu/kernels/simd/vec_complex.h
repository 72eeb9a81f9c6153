#pragma once

#include <complex>
#include <numbers>

#include "steppe/backend/cpu/kernels/simd/vec_math.h"
#include "steppe/backend/math/formulas.h"

// Complex numbers, as a vector of real parts and one of imaginary parts. The vector code serves
// ordinary values. Lanes in which it overflows, or meets an infinity, go to the standard library.
namespace steppe::detail::cpu::STEPPE_SIMD::complex_math {

template <class T>
struct Complex {
  Vec<T> re, im;

  friend HWY_INLINE Complex operator-(Complex z) { return {-z.re, -z.im}; }
  friend HWY_INLINE Complex operator+(Complex a, Complex b) { return {a.re + b.re, a.im + b.im}; }
  friend HWY_INLINE Complex operator-(Complex a, Complex b) { return {a.re - b.re, a.im - b.im}; }
  friend HWY_INLINE Complex operator+(Complex a, T b) { return {a.re + b, a.im}; }
  friend HWY_INLINE Complex operator*(Complex a, Vec<T> b) { return {a.re * b, a.im * b}; }
  // Not fused, so that a number times its conjugate is exactly real.
  friend HWY_INLINE Complex operator*(Complex a, Complex b) {
    return {a.re * b.re - a.im * b.im, a.re * b.im + a.im * b.re};
  }
};

template <class T>
HWY_INLINE Complex<T> from_real(Vec<T> x) {
  return {x, T{0}};
}

template <class T>
HWY_INLINE Complex<T> choose(Mask<T> mask, Complex<T> yes, Complex<T> no) {
  return {select(mask, yes.re, no.re), select(mask, yes.im, no.im)};
}

template <class T>
HWY_INLINE Mask<T> is_finite(Complex<T> z) {
  return isfinite(z.re) & isfinite(z.im);
}

using Lane = std::complex<double>;
using LaneFunction = Lane (*)(Lane, Lane);

// Replaces the lanes of `result` that are not `kept` with function(a, b).
template <class T>
HWY_NOINLINE Complex<T> redo_lanes(Complex<T> result, Mask<T> kept, LaneFunction function,
                                   Complex<T> a, Complex<T> b) {
  T lanes[7][kLanes<T>];
  const Vec<T> all[] = {result.re, result.im, a.re, a.im, b.re, b.im, select(kept, 1, 0)};
  for (int k = 0; k < 7; ++k) all[k].store(lanes[k]);
  for (int i = 0; i < kLanes<T>; ++i) {
    if (lanes[6][i] != 0) continue;
    const Lane value = function({lanes[2][i], lanes[3][i]}, {lanes[4][i], lanes[5][i]});
    lanes[0][i] = static_cast<T>(value.real());
    lanes[1][i] = static_cast<T>(value.imag());
  }
  return {Vec<T>::load(lanes[0]), Vec<T>::load(lanes[1])};
}

template <class T>
HWY_INLINE Complex<T> mended(Complex<T> result, Mask<T> kept, LaneFunction function, Complex<T> a,
                             Complex<T> b) {
  return all(kept) ? result : redo_lanes(result, kept, function, a, b);
}

// For a function of one argument, which is in all lanes the library's if no result is given.
template <Lane (*kFunction)(const Lane&)>
Lane of_first(Lane z, Lane /*unused*/) {
  return kFunction(z);
}
template <Lane (*kFunction)(const Lane&), class T>
HWY_INLINE Complex<T> mended(Complex<T> result, Mask<T> kept, Complex<T> z) {
  return mended(result, kept, of_first<kFunction>, z, z);
}
template <Lane (*kFunction)(const Lane&), class T>
HWY_INLINE Complex<T> by_library(Complex<T> z) {
  return redo_lanes(z, Vec<T>(T{1}) == T{0}, of_first<kFunction>, z, z);
}

// Whether a few sums and quotients of numbers of this size neither overflow nor lose digits.
template <class T>
HWY_INLINE Mask<T> is_moderate(Vec<T> size) {
  return (size > per_type<T>(0x1p-120, 0x1p-1016)) & (size < per_type<T>(0x1p124, 0x1p1020));
}

template <class T>
HWY_INLINE Vec<T> magnitude(Complex<T> z) {
  return math::Body<Formula::hypot>::apply(z.re, z.im);
}

// Smith's method, which squares neither part of the divisor.
template <class T>
HWY_INLINE Complex<T> divide(Complex<T> a, Complex<T> b) {
  const Mask<T> is_flat = abs(b.re) >= abs(b.im);
  const Complex<T> top = choose(is_flat, a, {a.im, -a.re}),
                   bottom = choose(is_flat, b, {b.im, -b.re});
  const Vec<T> slope = bottom.im / bottom.re, scale = fma(bottom.im, slope, bottom.re);
  const Complex<T> result{fma(top.im, slope, top.re) / scale, fnma(top.re, slope, top.im) / scale};
  return mended(
      result, is_finite(result) & is_moderate(abs(scale)), [](Lane x, Lane y) { return x / y; }, a,
      b);
}

template <class T>
HWY_INLINE Complex<T> inverse(Complex<T> z) {
  return divide(from_real<T>(T{1}), z);
}

template <class T>
HWY_INLINE Complex<T> direction(Complex<T> z) {
  const Vec<T> size = magnitude(z), divisor = select(size == T{0}, 1, size);
  const LaneFunction rescaled = [](Lane x, Lane /*unused*/) {
    const Lane scaled = x / std::max(std::abs(x.real()), std::abs(x.imag()));
    return scaled / std::abs(scaled);
  };
  return mended<T>({z.re / divisor, z.im / divisor}, is_moderate(divisor), rescaled, z, z);
}

template <class T>
HWY_INLINE Complex<T> root(Complex<T> z) {
  const Vec<T> size = magnitude(z), large = sqrt((abs(z.re) + size) * T{0.5});
  const Vec<T> small = select(size == T{0}, 0, abs(z.im) / (large + large));
  const Mask<T> is_right = z.re >= T{0};
  return mended<std::sqrt<double>, T>(
      {select(is_right, large, small), copysign(select(is_right, small, large), z.im)},
      is_moderate(size) | (size == T{0}), z);
}

template <class T>
HWY_NOINLINE Complex<T> unit(Vec<T> angle) {
  return {cos(angle), sin(angle)};
}

template <class T>
HWY_NOINLINE Complex<T> exponential(Complex<T> z) {
  const Complex<T> result = unit(z.im) * exp(z.re);
  return mended<std::exp<double>>(result, is_finite(result), z);
}

template <class T>
HWY_INLINE Complex<T> power_of_two(Complex<T> z) {
  const Complex<T> result = unit(z.im * std::numbers::ln2_v<T>) * exp2(z.re);
  return mended(
      result, is_finite(result),
      [](Lane x, Lane /*unused*/) { return std::exp(x * std::numbers::ln2); }, z, z);
}

template <class T>
HWY_INLINE Complex<T> exponential_less_one(Complex<T> z) {
  const Complex<T> turn = unit(z.im);
  const Vec<T> half = sin(z.im * T{0.5});
  const Complex<T> result{expm1(z.re) * turn.re - (half + half) * half, exp(z.re) * turn.im};
  return mended(
      result, is_finite(result), [](Lane x, Lane /*unused*/) { return std::exp(x) - 1.0; }, z, z);
}

template <class T>
HWY_NOINLINE Complex<T> logarithm(Complex<T> z) {
  const Vec<T> size = magnitude(z);
  // Near the unit circle the size has lost the digits that count, so size^2 - 1 is summed exactly.
  const Wide<T> a = exact_product(z.re, z.re), b = exact_product(z.im, z.im);
  const Wide<T> square = exact_sum(a.high, b.high);
  const Vec<T> excess = (square.high - T{1}) + (square.low + (a.low + b.low));
  const Mask<T> is_near = (size > T{0.75}) & (size < T{1.375});
  const Vec<T> re = select(is_near, log1p(select(is_near, excess, 0)) * T{0.5}, log(size));
  return mended<std::log<double>, T>({re, atan2(z.im, z.re)}, is_moderate(size) | (size == T{0}),
                                     z);
}

template <class T>
HWY_INLINE Complex<T> logarithm_of_one_plus(Complex<T> z) {
  const Complex<T> far = logarithm(z + T{1});
  const Vec<T> near = log1p(fma(z.re, z.re + T{2}, z.im * z.im)) * T{0.5};
  return {select((abs(z.re) < T{0.5}) & (abs(z.im) < T{2}), near, far.re), far.im};
}

template <class T>
HWY_INLINE Complex<T> power(Complex<T> base, Complex<T> exponent) {
  const Complex<T> scaled = logarithm(base) * exponent;
  const LaneFunction at_limits = [](Lane x, Lane y) {
    return y == 0.0 ? 1.0 : x == 0.0 && y.real() > 0 ? 0.0 : std::pow(x, y);
  };
  return mended(exponential(scaled), is_finite(scaled), at_limits, base, exponent);
}

template <class T>
HWY_INLINE Complex<T> logistic_curve(Complex<T> z) {
  const Mask<T> is_left = z.re < T{0};
  const Complex<T> small = exponential(choose(is_left, z, -z));
  return divide(choose(is_left, small, from_real<T>(T{1})), small + T{1});
}

template <class T>
HWY_NOINLINE Complex<T> hyperbolic_sine(Complex<T> z) {
  const Complex<T> turn = unit(z.im);
  const Complex<T> result{math::Body<Formula::sinh>::apply(z.re) * turn.re,
                          math::Body<Formula::cosh>::apply(z.re) * turn.im};
  return mended<std::sinh<double>>(result, is_finite(result), z);
}

template <class T>
HWY_NOINLINE Complex<T> hyperbolic_cosine(Complex<T> z) {
  const Complex<T> turn = unit(z.im);
  const Complex<T> result{math::Body<Formula::cosh>::apply(z.re) * turn.re,
                          math::Body<Formula::sinh>::apply(z.re) * turn.im};
  return mended<std::cosh<double>>(result, is_finite(result), z);
}

// Kahan's form, in which nothing cancels.
template <class T>
HWY_NOINLINE Complex<T> hyperbolic_tangent(Complex<T> z) {
  const Vec<T> t = tan(z.im), s = math::Body<Formula::sinh>::apply(z.re);
  const Vec<T> scaled = fma(t, t, 1) * s, divisor = fma(scaled, s, 1);
  const Complex<T> result{scaled * sqrt(fma(s, s, 1)) / divisor, t / divisor};
  return mended<std::tanh<double>>(result, is_finite(result) & isfinite(divisor), z);
}

template <class T>
HWY_INLINE Complex<T> times_i(Complex<T> z) {
  return {-z.im, z.re};
}

}  // namespace steppe::detail::cpu::STEPPE_SIMD::complex_math

#pragma once

#include "steppe/backend/math/bessel_tables.h"

// Bessel functions of order 0 and 1, and Airy's, for all devices. Each is a polynomial near zero,
// and further out a polynomial times its asymptotic form.
namespace steppe::detail::math {

// Maps x from `start` to infinity onto [-1, 1].
template <class V>
STEPPE_FORMULA_INLINE V far_variable(V x, double start) {
  return V(1) - V(2 * (start + 2)) / (x + V(2));
}

template <class V>
STEPPE_FORMULA_INLINE V sine_ratio(V x) {
  const V safe = select(is_tiny(x), V(1), x);
  return select(is_tiny(x), V(1), sin(safe) / safe);
}

// I(x) up to 8.
template <int kOrder, class V>
STEPPE_FORMULA_INLINE V bessel_i_near(V x) {
  const V square = zero_if_tiny(x) * zero_if_tiny(x);
  return kOrder == 0 ? i0_near(square) : x * i1_near(square);
}

template <int kOrder, class V>
STEPPE_FORMULA_CALLED V bessel_i(V x, bool scaled) {
  const V size = abs(x);
  V result = bessel_i_near<kOrder>(size);
  if (scaled) result = result * exp(-size);
  if (const auto is_far = size > V(8); any(is_far)) {
    const V y = select(is_far, size, V(8)), t = far_variable(y, 8);
    const V far = (kOrder == 0 ? i0_far(t) : i1_far(t)) / sqrt(y);
    // By halves, since exp(x) overflows before the result does.
    const V half = scaled ? V(1) : exp(y * V(0.5));
    result = select(is_far, far * half * half, result);
  }
  return kOrder == 0 ? result : copysign(result, x);
}

template <int kOrder, class V>
STEPPE_FORMULA_CALLED V bessel_k(V x, bool scaled) {
  const auto is_far = x > V(1);
  const V y = select(is_far, x, V(1)), t = far_variable(y, 1);
  V result = (kOrder == 0 ? k0_far(t) : k1_far(t)) / sqrt(y);
  if (!scaled) result = result * exp(-y);
  if (!any(!is_far)) return result;
  const V z = zero_if_tiny(x), term = log(x) * bessel_i_near<kOrder>(z);
  const V near = kOrder == 0 ? k0_near(z * z) - term : k1_near(z * z) / x + term;
  return select(is_far, result, select(x == V(0), V(INFINITY), scaled ? near * exp(z) : near));
}

// J(x), or with `second_kind` Y(x), from 4.
template <int kOrder, class V>
STEPPE_FORMULA_CALLED V bessel_wave(V x, bool second_kind) {
  const V t = far_variable(x, 4), sine = sin(x), cosine = cos(x);
  const V real = kOrder == 0 ? wave0_real(t) : wave1_real(t);
  const V imag = kOrder == 0 ? wave0_imag(t) : wave1_imag(t);
  return (second_kind ? fma(real, sine, imag * cosine) : fma(real, cosine, -imag * sine)) / sqrt(x);
}

template <class V>
STEPPE_FORMULA_INLINE V near_wave_variable(V x) {
  return fma(zero_if_tiny(x) * zero_if_tiny(x), V(0.125), V(-1));
}

template <int kOrder, class V>
STEPPE_FORMULA_INLINE V bessel_j_near(V x) {
  return kOrder == 0 ? j0_near(near_wave_variable(x)) : x * j1_near(near_wave_variable(x));
}

template <int kOrder, class V>
STEPPE_FORMULA_CALLED V bessel_j(V x) {
  const V near = bessel_j_near<kOrder>(x);
  const auto is_far = abs(x) > V(4);
  if (!any(is_far)) return near;
  const V far = bessel_wave<kOrder>(select(is_far, abs(x), V(4)), false);
  return select(is_far, kOrder == 0 ? far : select(x < V(0), -far, far), near);
}

template <int kOrder, class V>
STEPPE_FORMULA_CALLED V bessel_y(V x) {
  const V t = near_wave_variable(x), rest = kOrder == 0 ? y0_near(t) : y1_near(t) / x;
  const V sum = fma(log(x) * V(2 / kPi), bessel_j_near<kOrder>(zero_if_tiny(x)), rest);
  const V near = select(x == V(0), V(-INFINITY), sum);
  const auto is_far = x > V(4);
  if (!any(is_far)) return near;
  return select(is_far, bessel_wave<kOrder>(select(is_far, x, V(4)), true), near);
}

template <class V>
STEPPE_FORMULA_CALLED V airy_first_kind(V x) {
  const V near = airy_near(zero_if_tiny(x) * V(0.5));
  const auto is_far = abs(x) > V(2);
  if (!any(is_far)) return near;
  const V size = select(is_far, abs(x), V(2)), root = sqrt(size);
  const V phase = size * root * V(2.0 / 3), t = far_variable(phase, 1.875);
  const V wave = fma(airy_real(t), cos(phase), -airy_imag(t) * sin(phase));
  const V far = select(x < V(0), wave, airy_far(t) * exp(-phase)) / sqrt(root);
  return select(is_far, select(isinf(x), V(NAN), far), near);
}

}  // namespace steppe::detail::math

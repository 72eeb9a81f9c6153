#pragma once

#include "steppe/backend/cpu/kernels/simd/simd.h"

namespace steppe::detail::cpu::STEPPE_SIMD {

// Batch norm takes x to (x - centre) * scale + shift. `factor` is the weight over the deviation.
template <class T>
HWY_INLINE void set_scaling(T& centre, T& scale, T& shift, double mean, double factor,
                            double bias) {
  centre = static_cast<T>(mean);
  scale = static_cast<T>(factor);
  // What rounding took from a large mean comes back in the shift.
  const double lost = mean - centre;
  shift = static_cast<T>(lost == 0 ? bias : bias - lost * factor);
}

}  // namespace steppe::detail::cpu::STEPPE_SIMD

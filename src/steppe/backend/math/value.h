#pragma once

#include <cmath>

// Small tools for long formulas over a floating value type. Beyond what formulas.h lists, they need
// `V::Element`, `fma`, and `any(mask)`, which lets a formula skip work that no lane needs.

#ifdef __CUDACC__
#define STEPPE_FORMULA_INLINE __device__ __forceinline__
#define STEPPE_FORMULA_CALLED __device__ __attribute__((noinline))
#else
#define STEPPE_FORMULA_INLINE [[gnu::always_inline]] inline
#define STEPPE_FORMULA_CALLED inline
#endif

namespace steppe::detail::math {

inline constexpr double kPi = 3.14159265358979323846;
inline constexpr double kLogOfPi = 1.14472988584940017414;
inline constexpr double kLogOfTwo = 0.69314718055994530942;
inline constexpr double kLogRootTwoPi = 0.91893853320467274178;

template <class V>
inline constexpr bool kIsSingle = sizeof(typename V::Element) == 4;

STEPPE_FORMULA_INLINE bool any(bool mask) { return mask; }

// Whether x is lost beside 1. Powers of such an x may be subnormal, and a product that reads or
// makes a subnormal costs some CPUs over 100 cycles, so formulas keep it out of their series.
template <class V>
STEPPE_FORMULA_INLINE auto is_tiny(V x) {
  return abs(x) < V(kIsSingle<V> ? 0x1p-30 : 0x1p-60);
}

template <class V>
STEPPE_FORMULA_INLINE V zero_if_tiny(V x) {
  return select(is_tiny(x), V(0), x);
}

// first + t (second + t (...)).
template <class V, class... Terms>
STEPPE_FORMULA_INLINE V power_series(V t, double first, Terms... rest) {
  if constexpr (sizeof...(rest) == 0) {
    return V(first);
  } else {
    return fma(power_series(t, rest...), t, V(first));
  }
}

// 1 / (1 + exp(-x)). exp(-|x|) cannot overflow, so the far negative tail keeps its precision.
template <class V>
STEPPE_FORMULA_INLINE V logistic(V x) {
  const V decay = exp(-abs(x));
  return select(x < V(0), decay, V(1)) / (V(1) + decay);
}

// A product in which a weight of zero wins, even over an infinity.
template <class V>
STEPPE_FORMULA_INLINE V weighted(V weight, V x) {
  return weight * select((weight == V(0)) & isinf(x), V(0), x);
}

}  // namespace steppe::detail::math

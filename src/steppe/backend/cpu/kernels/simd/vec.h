#pragma once

#include <limits>
#include <type_traits>

#include "steppe/backend/cpu/kernels/simd/simd.h"

// A SIMD vector with the arithmetic that backend/math/formulas.h asks of a value type, and the same
// results on every target. vec_math.h adds the functions that take more than a few instructions.
namespace steppe::detail::cpu::STEPPE_SIMD {

template <class T>
struct Mask {
  hn::Mask<Tag<T>> raw;

  friend HWY_INLINE Mask operator&(Mask a, Mask b) { return {hn::And(a.raw, b.raw)}; }
  friend HWY_INLINE Mask operator|(Mask a, Mask b) { return {hn::Or(a.raw, b.raw)}; }
  friend HWY_INLINE Mask operator!(Mask a) { return {hn::Not(a.raw)}; }
  friend HWY_INLINE bool any(Mask a) { return !hn::AllFalse(Tag<T>(), a.raw); }
  friend HWY_INLINE bool all(Mask a) { return hn::AllTrue(Tag<T>(), a.raw); }

  // The same lanes, for another type of the same width.
  template <class U>
  HWY_INLINE Mask<U> as() const {
    return {hn::RebindMask(Tag<U>(), raw)};
  }
};

template <class T>
struct Vec {
  using Element = T;
  static constexpr bool kFloating = std::is_floating_point_v<T>;

  Native<T> raw;

  Vec() = default;
  HWY_INLINE Vec(Native<T> lanes) : raw(lanes) {}
  HWY_INLINE Vec(T number) : raw(hn::Set(Tag<T>(), number)) {}

  // None of these needs alignment. `count` is 1 to kLanes<T>, and the other lanes load as zeros.
  static HWY_INLINE Vec load(const T* source) { return hn::LoadU(Tag<T>(), source); }
  static HWY_INLINE Vec load_first(const T* source, int64_t count) {
    return STEPPE_SIMD::load_first(Tag<T>(), source, count);
  }
  HWY_INLINE void store(T* target) const { hn::StoreU(raw, Tag<T>(), target); }
  HWY_INLINE void store_first(T* target, int64_t count) const {
    STEPPE_SIMD::store_first(raw, Tag<T>(), target, count);
  }

  // The same bits, as lanes of another type.
  template <class U>
  HWY_INLINE Vec<U> as() const {
    return hn::BitCast(Tag<U>(), raw);
  }

  friend HWY_INLINE Vec operator+(Vec a, Vec b) { return hn::Add(a.raw, b.raw); }
  friend HWY_INLINE Vec operator-(Vec a, Vec b) { return hn::Sub(a.raw, b.raw); }
  friend HWY_INLINE Vec operator/(Vec a, Vec b) { return hn::Div(a.raw, b.raw); }
  friend HWY_INLINE Vec operator*(Vec a, Vec b) {
    if constexpr (kFloating || sizeof(T) < 8) {
      return hn::Mul(a.raw, b.raw);
    } else {
      // From 32-bit products: AVX2 and NEON have no wider ones.
      const auto product = [](auto x, auto y) {
        return hn::MulEven(hn::BitCast(Tag<std::uint32_t>(), x),
                           hn::BitCast(Tag<std::uint32_t>(), y));
      };
      const auto x = hn::BitCast(Tag<std::uint64_t>(), a.raw);
      const auto y = hn::BitCast(Tag<std::uint64_t>(), b.raw);
      const auto cross =
          hn::Add(product(hn::ShiftRight<32>(x), y), product(x, hn::ShiftRight<32>(y)));
      return hn::BitCast(Tag<T>(), hn::Add(product(x, y), hn::ShiftLeft<32>(cross)));
    }
  }
  friend HWY_INLINE Vec operator-(Vec a) {
    if constexpr (kFloating) {
      return hn::Neg(a.raw);
    } else {
      return Vec(0) - a;
    }
  }

  // On floats too, these act on the bits.
  friend HWY_INLINE Vec operator&(Vec a, Vec b) { return hn::And(a.raw, b.raw); }
  friend HWY_INLINE Vec operator|(Vec a, Vec b) { return hn::Or(a.raw, b.raw); }
  friend HWY_INLINE Vec operator^(Vec a, Vec b) { return hn::Xor(a.raw, b.raw); }
  friend HWY_INLINE Vec operator~(Vec a) { return hn::Not(a.raw); }

  friend HWY_INLINE Mask<T> operator==(Vec a, Vec b) { return {hn::Eq(a.raw, b.raw)}; }
  friend HWY_INLINE Mask<T> operator!=(Vec a, Vec b) { return !(a == b); }
  friend HWY_INLINE Mask<T> operator<(Vec a, Vec b) { return {hn::Lt(a.raw, b.raw)}; }
  friend HWY_INLINE Mask<T> operator>(Vec a, Vec b) { return b < a; }
  friend HWY_INLINE Mask<T> operator>=(Vec a, Vec b) { return b <= a; }
  friend HWY_INLINE Mask<T> operator<=(Vec a, Vec b) {
    if constexpr (kFloating) {
      return {hn::Le(a.raw, b.raw)};
    } else {
      return !(b < a);
    }
  }
};

// An argument that takes no part in deduction, so that it may be a plain number.
template <class T>
using VecOrNumber = std::type_identity_t<Vec<T>>;

template <class T>
HWY_INLINE Vec<T> select(Mask<T> mask, VecOrNumber<T> yes, VecOrNumber<T> no) {
  return hn::IfThenElse(mask.raw, yes.raw, no.raw);
}

// a * b + c and c - a * b, each rounded once.
template <class T>
HWY_INLINE Vec<T> fma(Vec<T> a, VecOrNumber<T> b, VecOrNumber<T> c) {
  return hn::MulAdd(a.raw, b.raw, c.raw);
}
template <class T>
HWY_INLINE Vec<T> fnma(Vec<T> a, VecOrNumber<T> b, VecOrNumber<T> c) {
  return hn::NegMulAdd(a.raw, b.raw, c.raw);
}

// One instruction each, but what they make of a NaN depends on the target.
template <class T>
HWY_INLINE Vec<T> max_of_numbers(Vec<T> a, VecOrNumber<T> b) {
  return hn::Max(a.raw, b.raw);
}
template <class T>
HWY_INLINE Vec<T> min_of_numbers(Vec<T> a, VecOrNumber<T> b) {
  return hn::Min(a.raw, b.raw);
}

template <class T>
HWY_INLINE Vec<T> max_or_nan(Vec<T> a, VecOrNumber<T> b) {
  if constexpr (Vec<T>::kFloating) {
    return select(a == a, select(a >= b, a, b), a);
  } else {
    return max_of_numbers(a, b);
  }
}
template <class T>
HWY_INLINE Vec<T> min_or_nan(Vec<T> a, VecOrNumber<T> b) {
  if constexpr (Vec<T>::kFloating) {
    return select(a == a, select(a <= b, a, b), a);
  } else {
    return min_of_numbers(a, b);
  }
}

template <class T>
inline constexpr T kInfinity = std::numeric_limits<T>::infinity();
template <class T>
inline constexpr T kNaN = std::numeric_limits<T>::quiet_NaN();

// clang-format off
template <class T> HWY_INLINE Vec<T> abs(Vec<T> x) { return hn::Abs(x.raw); }
template <class T> HWY_INLINE Vec<T> sqrt(Vec<T> x) { return hn::Sqrt(x.raw); }
template <class T> HWY_INLINE Vec<T> floor(Vec<T> x) { return hn::Floor(x.raw); }
template <class T> HWY_INLINE Vec<T> ceil(Vec<T> x) { return hn::Ceil(x.raw); }
template <class T> HWY_INLINE Vec<T> rint(Vec<T> x) { return hn::Round(x.raw); }
template <class T> HWY_INLINE Vec<T> trunc(Vec<T> x) { return hn::Trunc(x.raw); }
template <class T> HWY_INLINE Mask<T> isnan(Vec<T> x) { return x != x; }
template <class T> HWY_INLINE Mask<T> isinf(Vec<T> x) { return abs(x) == kInfinity<T>; }
template <class T> HWY_INLINE Mask<T> isfinite(Vec<T> x) { return abs(x) < kInfinity<T>; }
// clang-format on

template <class T>
HWY_INLINE Vec<T> copysign(Vec<T> magnitude, Vec<T> sign) {
  return hn::CopySign(magnitude.raw, sign.raw);
}

template <int kBits, class T>
HWY_INLINE Vec<T> shift_left(Vec<T> x) {
  return hn::ShiftLeft<kBits>(x.raw);
}
// Keeps the sign of a signed type.
template <int kBits, class T>
HWY_INLINE Vec<T> shift_right(Vec<T> x) {
  return hn::ShiftRight<kBits>(x.raw);
}

}  // namespace steppe::detail::cpu::STEPPE_SIMD

#pragma once

#include <algorithm>
#include <bit>

#include "steppe/backend/cpu/kernels/loops/zip.h"
#include "steppe/backend/cpu/kernels/simd/vec.h"

// Every transform here works on as many signals as a vector has lanes, one in each. No butterfly
// then needs a shuffle, whatever the radix, and a twiddle is one number for all lanes.
namespace steppe::detail::cpu::STEPPE_SIMD::fourier {

// One complex number in each lane.
template <class T>
struct Point {
  Vec<T> re, im;

  static HWY_INLINE Point zero() { return {T{0}, T{0}}; }
  static HWY_INLINE Point broadcast(const T* pair) { return {pair[0], pair[1]}; }

  HWY_INLINE Point conj() const { return {re, -im}; }
  HWY_INLINE Point times_minus_i() const { return {im, -re}; }
  friend HWY_INLINE Point operator+(Point a, Point b) { return {a.re + b.re, a.im + b.im}; }
  friend HWY_INLINE Point operator-(Point a, Point b) { return {a.re - b.re, a.im - b.im}; }
  friend HWY_INLINE Point operator*(Point a, Point b) {
    return {fnma(a.im, b.im, a.re * b.re), fma(a.im, b.re, a.re * b.im)};
  }
};

// What the two parts are multiplied by on their way in or out. Only the forward transform exists:
// the inverse conjugates before and after.
template <class T>
struct Gain {
  T re = 1, im = 1;

  static Gain of(double scale, bool conjugates) {
    return {static_cast<T>(scale), static_cast<T>(conjugates ? -scale : scale)};
  }
  // Adding zero keeps conjugation from leaving negative zeros, which would turn an angle.
  HWY_INLINE Point<T> operator()(Point<T> z) const {
    return {fma(z.re, re, T{0}), fma(z.im, im, T{0})};
  }
};

// Borrowed memory that holds a vector of real parts, then one of imaginary parts, and so on.
template <class T>
struct Points {
  static constexpr int64_t kSize = 2 * kLanes<T>;  // the numbers in one point

  T* data;

  HWY_INLINE Points operator+(int64_t count) const { return {data + count * kSize}; }
  HWY_INLINE Point<T> operator[](int64_t i) const {
    return {Vec<T>::load(data + i * kSize), Vec<T>::load(data + i * kSize + kLanes<T>)};
  }
  HWY_INLINE void set(int64_t i, Point<T> z) const {
    z.re.store(data + i * kSize);
    z.im.store(data + i * kSize + kLanes<T>);
  }
  // The same memory as a signal of reals.
  HWY_INLINE T* real(int64_t i) const { return data + i * kLanes<T>; }
};

// A square of numbers in registers.
template <class T>
struct Square {
  using Row = Pack<T, kLanes<T>>;

  HWY_INLINE void set(int i, Vec<T> row) { std::memcpy(&rows[i], &row, sizeof(row)); }
  HWY_INLINE Vec<T> operator[](int i) const { return std::bit_cast<Native<T>>(rows[i]); }
  HWY_INLINE void transpose() { transpose_registers<T, kLanes<T>>(rows); }

  typename Row::Lanes rows[kLanes<T>];
};

// From 1 to kLanes<T> complex numbers that lie side by side, each with its two parts together.
template <class T>
HWY_INLINE Point<T> load_pairs(const T* source, int64_t count = kLanes<T>) {
  constexpr int64_t kWidth = kLanes<T>;
  Vec<T> low, high = T{0};
  if (count >= kWidth) {
    low = Vec<T>::load(source);
    high = Vec<T>::load(source + kWidth);
  } else {
    low = Vec<T>::load_first(source, std::min(2 * count, kWidth));
    if (2 * count > kWidth) high = Vec<T>::load_first(source + kWidth, 2 * count - kWidth);
  }
  return {hn::ConcatEven(Tag<T>(), high.raw, low.raw), hn::ConcatOdd(Tag<T>(), high.raw, low.raw)};
}

template <class T>
HWY_INLINE void store_pairs(Point<T> z, T* target, int64_t count = kLanes<T>) {
  constexpr int kWidth = kLanes<T>;
  constexpr std::make_integer_sequence<int, kWidth> kLaneList;
  const auto re = Pack<T, kWidth>::load(&z.re), im = Pack<T, kWidth>::load(&z.im);
  const Vec<T> low = std::bit_cast<Native<T>>(zip<0>(re, im, kLaneList));
  const Vec<T> high = std::bit_cast<Native<T>>(zip<kWidth / 2>(re, im, kLaneList));
  if (count >= kWidth) {
    low.store(target);
    high.store(target + kWidth);
  } else {
    low.store_first(target, std::min<int64_t>(2 * count, kWidth));
    if (2 * count > kWidth) high.store_first(target + kWidth, 2 * count - kWidth);
  }
}

// Rows that lie far apart are too short for the hardware's prefetchers.
inline constexpr int64_t kRowsAhead = 12;

template <class T>
HWY_INLINE void prefetch_pairs(const T* row, int64_t ahead) {
  const std::uintptr_t start = reinterpret_cast<std::uintptr_t>(row) + ahead * sizeof(T);
  for (std::size_t byte = 0; byte < Points<T>::kSize * sizeof(T); byte += 64) {
    __builtin_prefetch(reinterpret_cast<const void*>(start + byte));  // NOLINT(*-int-to-ptr)
  }
}

// Takes `count` rows of `lanes` complex numbers, which start `step` reals apart.
template <class T>
void load_columns(Points<T> target, const T* source, int64_t step, int64_t count, int64_t lanes,
                  Gain<T> gain) {
  for (int64_t i = 0; i < count; ++i) {
    prefetch_pairs(source + i * step, kRowsAhead * step);
    target.set(i, gain(load_pairs(source + i * step, lanes)));
  }
}

template <class T>
void store_columns(Points<T> source, T* target, int64_t step, int64_t count, int64_t lanes,
                   Gain<T> gain) {
  for (int64_t i = 0; i < count; ++i) {
    prefetch_pairs(target + i * step, kRowsAhead * step);
    store_pairs(gain(source[i]), target + i * step, lanes);
  }
}

// An even number of reals is transformed as half as many complex numbers. This takes points k and
// n / 2 - k of that spectrum to twice those of the reals' spectrum, and conjugates of those back.
template <class T>
HWY_INLINE void untangle(Point<T>& low, Point<T>& high, Point<T> root) {
  const Point<T> even = low + high.conj(), odd = ((low - high.conj()) * root).times_minus_i();
  low = even + odd;
  high = (even - odd).conj();
}

}  // namespace steppe::detail::cpu::STEPPE_SIMD::fourier

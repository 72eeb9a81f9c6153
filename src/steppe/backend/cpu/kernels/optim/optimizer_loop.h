#pragma once

#include <algorithm>
#include <bit>

#include "steppe/backend/cpu/kernels/simd/vec.h"
#include "steppe/backend/cpu/runtime/float_mode.h"

// The inner loop of the optimizers. It runs flushed, so that decayed moments cost nothing, and
// defers the elements in which that could show. Those are updated unflushed in float64, where
// no float32 value is subnormal. A pair of vectors decides by its own values, so threads change no
// bit.
namespace steppe::detail::cpu::STEPPE_SIMD {

// The arrays of one parameter are its grad, itself, then its state.
inline constexpr int kMaxArrays = 5;

// For each array, the magnitude from which its rounding hides every flush. All 0 if none matters.
template <class T>
struct Floors {
  T of[kMaxArrays] = {};
  T highest = 0;
  bool watch_state = false;   // whether any state has a floor
  bool weight_decay = false;  // whether the parameter feeds the state
};

// Two vectors, as a formula's value. They share the branches on its options and on the floors,
// which would otherwise take as long as the arithmetic.
template <class T>
struct Pair {
  static constexpr int64_t kSize = 2 * kLanes<T>;

  Vec<T> a, b;

  HWY_INLINE Pair(T number) : a(number), b(number) {}
  HWY_INLINE Pair(Vec<T> first, Vec<T> second) : a(first), b(second) {}

  friend HWY_INLINE Pair operator+(Pair x, Pair y) { return {x.a + y.a, x.b + y.b}; }
  friend HWY_INLINE Pair operator-(Pair x, Pair y) { return {x.a - y.a, x.b - y.b}; }
  friend HWY_INLINE Pair operator*(Pair x, Pair y) { return {x.a * y.a, x.b * y.b}; }
  friend HWY_INLINE Pair operator/(Pair x, Pair y) { return {x.a / y.a, x.b / y.b}; }
  friend HWY_INLINE Pair operator|(Pair x, Pair y) { return {x.a | y.a, x.b | y.b}; }
  friend HWY_INLINE Pair operator-(Pair x) { return {-x.a, -x.b}; }
  friend HWY_INLINE Pair sqrt(Pair x) { return {sqrt(x.a), sqrt(x.b)}; }
  friend HWY_INLINE Pair max_or_nan(Pair x, Pair y) {
    return {max_or_nan(x.a, y.a), max_or_nan(x.b, y.b)};
  }
};

// Magnitudes as integers, in the same order. A flushed comparison would read a subnormal as 0.
template <class T>
HWY_INLINE Vec<hwy::MakeSigned<T>> magnitude(Vec<T> x) {
  return abs(x).template as<hwy::MakeSigned<T>>();
}

// Runs `formula` on `v`, which has a pair from each array. False if a flush could show: a result
// is below its floor, and not all that went into it was zero.
template <int kCount, class T, class Formula>
HWY_INLINE bool update_flushed(Pair<T>* v, const Floors<T>& floors, const Formula& formula) {
  const Pair<T> parameter = v[1];
  Pair<T> sources = v[0];
#pragma GCC unroll 8
  for (int k = 2; k < kCount; ++k) sources = sources | v[k];
  formula(v, kCount);

  // One comparison clears ordinary values.
  const auto least_of = [&](int k) { return min_of_numbers(magnitude(v[k].a), magnitude(v[k].b)); };
  auto least = least_of(1);
  if (floors.watch_state) {
#pragma GCC unroll 8
    for (int k = 2; k < kCount; ++k) least = min_of_numbers(least, least_of(k));
  }
  if (!any(least < magnitude(Vec<T>(floors.highest)))) [[likely]] {
    return true;
  }

  // The sign bit says that a lane is off. Comparisons would take longer, and zeros are common.
  const auto is_off = [&](int k, Pair<T> from) {
    const auto check = [&](Vec<T> result, Vec<T> source) {
      return (magnitude(result) - magnitude(Vec<T>(floors.of[k]))) & -magnitude(source);
    };
    return check(v[k].a, from.a) | check(v[k].b, from.b);
  };
  auto off = is_off(1, sources | parameter);
  if (floors.watch_state) {
    if (floors.weight_decay) sources = sources | parameter;
#pragma GCC unroll 8
    for (int k = 2; k < kCount; ++k) off = off | is_off(k, sources);
  }
  return !any(off < 0);
}

// Updates the pairs whose bits are set in `chosen`. Not inlined, so that it stays on its side
// of the change of mode.
template <int kCount, class T, class Formula>
[[gnu::flatten, gnu::noinline]] void update_in_float64(T* const* arrays, int64_t length,
                                                       std::uint64_t chosen,
                                                       const Formula formula) {
  const hn::Rebind<T, Tag<double>> stored;
  T* data[kCount];
  std::copy_n(arrays, kCount, data);
  const auto update = [&](const auto& load, const auto& store) {
    Vec<double> v[kMaxArrays] = {0, 0, 0, 0, 0};
#pragma GCC unroll 8
    for (int k = 0; k < kCount; ++k) {
      if constexpr (std::is_same_v<T, float>) {
        v[k] = hn::PromoteTo(Tag<double>(), load(data[k]));
      } else {
        v[k] = load(data[k]);
      }
    }
    formula(v, kCount);
#pragma GCC unroll 8
    for (int k = 1; k < kCount; ++k) {
      if constexpr (std::is_same_v<T, float>) {
        store(hn::DemoteTo(stored, v[k].raw), data[k]);
      } else {
        store(v[k].raw, data[k]);
      }
    }
  };
  for (; chosen != 0; chosen &= chosen - 1) {
    int64_t i = std::countr_zero(chosen) * Pair<T>::kSize;
    const int64_t end = std::min(length, i + Pair<T>::kSize);
    for (; i + kLanes<double> <= end; i += kLanes<double>) {
      update([&](T* from) { return hn::LoadU(stored, from + i); },
             [&](auto value, T* to) { hn::StoreU(value, stored, to + i); });
    }
    if (i == end) continue;
    update([&](T* from) { return load_first(stored, from + i, end - i); },
           [&](auto value, T* to) { store_first(value, stored, to + i, end - i); });
  }
}

// Updates all but the grad. `make_wide` gives `formula` in float64.
template <int kCount, class T, class Formula, class MakeWide>
[[gnu::flatten]] void update_vectors(T* const* arrays, int64_t length, const Floors<T> floors,
                                     const Formula formula, const MakeWide& make_wide) {
  constexpr int64_t kHalf = kLanes<T>, kSize = Pair<T>::kSize;
  constexpr int64_t kBlock = 16 * kSize;  // what is deferred is still in the nearest cache
  T* data[kCount];
  std::copy_n(arrays, kCount, data);
  for (int64_t start = 0; start < length; start += kBlock) {
    const int64_t end = std::min(length, start + kBlock);
    std::uint64_t deferred = 0;
    int64_t i = start;
    const auto update = [&](const auto& load, const auto& store) {
      Pair<T> v[kMaxArrays] = {0, 0, 0, 0, 0};
#pragma GCC unroll 8
      for (int k = 0; k < kCount; ++k) v[k] = {load(data[k], i), load(data[k], i + kHalf)};
      if (!update_flushed<kCount>(v, floors, formula)) [[unlikely]] {
        deferred |= std::uint64_t{1} << (static_cast<std::uint64_t>(i - start) / kSize);
        return;
      }
#pragma GCC unroll 8
      for (int k = 1; k < kCount; ++k) {
        store(v[k].a, data[k], i);
        store(v[k].b, data[k], i + kHalf);
      }
    };
    for (; i + kSize <= end; i += kSize) {
      update([](T* from, int64_t at) { return Vec<T>::load(from + at); },
             [](Vec<T> value, T* to, int64_t at) { value.store(to + at); });
    }
    if (i < end) {
      update(
          [end](T* from, int64_t at) {
            return at < end ? Vec<T>::load_first(from + at, std::min(+kHalf, end - at)) : Vec<T>(0);
          },
          [end](Vec<T> value, T* to, int64_t at) {
            if (at < end) value.store_first(to + at, std::min(+kHalf, end - at));
          });
    }
    if (deferred == 0) continue;
    T* block[kCount];
    for (int k = 0; k < kCount; ++k) block[k] = data[k] + start;
    const auto wide = make_wide();
    const FlushScope exact(false);
    update_in_float64<kCount>(block, end - start, deferred, wide);
  }
}

}  // namespace steppe::detail::cpu::STEPPE_SIMD

#pragma once

#include <algorithm>

#include "steppe/backend/cpu/kernels/simd/vec.h"
#include "steppe/backend/cpu/runtime/parallel.h"

// Ways to lay vectors over the slices that softmax and logsumexp reduce.
namespace steppe::detail::cpu::STEPPE_SIMD::slicing {

// One vector's place in the operands, and which vector of statistics belongs to it.
template <class T, bool kWhole>
struct Place {
  int64_t offset, slot, count;

  HWY_INLINE Vec<T> load(const T* base) const {
    return kWhole ? Vec<T>::load(base + offset) : Vec<T>::load_first(base + offset, count);
  }
  HWY_INLINE Vec<T> store(Vec<T> value, T* base) const {
    kWhole ? value.store(base + offset) : value.store_first(base + offset, count);
    return value;
  }
};

template <class T>
struct Total {
  static constexpr T kIdentity = 0;
  static HWY_INLINE Vec<T> combine(Vec<T> a, Vec<T> b) { return a + b; }
  static HWY_INLINE Vec<T> of_lanes(Vec<T> a) { return hn::SumOfLanes(Tag<T>(), a.raw); }
  // Kahan's sum, so that the error does not grow with the length.
  static HWY_INLINE void add_block(Vec<T>& total, Vec<T>& excess, Vec<T> block) {
    const Vec<T> term = block - excess, sum = total + term;
    excess = select(isfinite(sum), (sum - total) - term, 0);
    total = sum;
  }
};

// One slice of adjacent elements. Its statistics fill every lane.
template <class T>
struct Row {
  static constexpr int64_t kMaxSlots = 1;
  int64_t length;

  static int64_t slots() { return 1; }
  int64_t size() const { return length; }

  template <class F>
  HWY_INLINE void each(const F& f) const {
    int64_t i = 0;
    for (; i + kLanes<T> <= length; i += kLanes<T>) f(Place<T, true>{i, 0, kLanes<T>});
    if (i < length) f(Place<T, false>{i, 0, length - i});
  }

  template <class Op, class F>
  HWY_INLINE void reduce(Vec<T>* result, const F& f) const {
    constexpr int64_t kBlock = 32 * kLanes<T>;
    const int64_t whole = length - length % kLanes<T>;
    Vec<T> total = Op::kIdentity, excess = 0;
    for (int64_t i = 0; i < whole;) {
      Vec<T> block = Op::kIdentity;
      for (const int64_t end = std::min(whole, i + kBlock); i < end; i += kLanes<T>) {
        block = Op::combine(block, f(Place<T, true>{i, 0, kLanes<T>}));
      }
      if (whole <= kBlock) {
        total = block;
      } else {
        Op::add_block(total, excess, block);
      }
    }
    if (whole < length) {
      const Mask<T> live{hn::FirstN(Tag<T>(), length - whole)};
      const Vec<T> tail = f(Place<T, false>{whole, 0, length - whole});
      total = Op::combine(total, select(live, tail, Op::kIdentity));
    }
    *result = Op::of_lanes(total);
  }
};

// Adjacent slices, one in each lane.
template <class T>
struct Columns {
  static constexpr int64_t kMaxWidth = 1024 / sizeof(T);
  static constexpr int64_t kMaxSlots = kMaxWidth / kLanes<T>;
  static constexpr int64_t kBlockRows = 8;
  int64_t length, width, stride, origin = 0;

  int64_t slots() const { return ceil_div(width, kLanes<T>); }
  int64_t size() const { return length * width; }

  // f(first place, rows) for each column of vectors in each block of rows.
  template <class F>
  HWY_INLINE void each_strip(const F& f) const {
    const int64_t whole = width / kLanes<T>, rest = width % kLanes<T>;
    for (int64_t row = 0; row < length; row += kBlockRows) {
      const int64_t rows = std::min(kBlockRows, length - row), start = origin + row * stride;
      for (int64_t slot = 0; slot < whole; ++slot) {
        f(Place<T, true>{start + slot * kLanes<T>, slot, kLanes<T>}, rows);
      }
      if (rest > 0) f(Place<T, false>{start + whole * kLanes<T>, whole, rest}, rows);
    }
  }

  template <class F>
  HWY_INLINE void each(const F& f) const {
    each_strip([&](auto at, int64_t rows) {
      for (; rows > 0; --rows, at.offset += stride) f(at);
    });
  }

  template <class Op, class F>
  HWY_INLINE void reduce(Vec<T>* result, const F& f) const {
    Vec<T> excess[kMaxSlots];
    each_strip([&](auto at, int64_t rows) {
      const bool first = at.offset < origin + width;
      Vec<T> block = Op::kIdentity;
      for (; rows > 0; --rows, at.offset += stride) block = Op::combine(block, f(at));
      if (!first) return Op::add_block(result[at.slot], excess[at.slot], block);
      result[at.slot] = block;
      excess[at.slot] = 0;
    });
  }
};

[[gnu::noinline]] inline void for_each_part(int64_t parts, FunctionRef<void(int64_t)> body) {
  parallel_for(parts, 2, [&](int64_t begin, int64_t end) {
    for (int64_t part = begin; part < end; ++part) body(part);
  });
}

// Columns so long that threads share their rows. Narrow rows are laid side by side, a power of two
// of them, so columns that are `period` apart belong to one slice.
template <class T>
struct TallColumns {
  static constexpr int64_t kMaxSlots = Columns<T>::kMaxSlots;
  static constexpr int64_t kMostParts = 32, kPartElements = 8192;

  TallColumns(Columns<T> whole_rows, int64_t last_row, int64_t slice_count)
      : body(whole_rows),
        tail(last_row),
        period(slice_count),
        parts(std::clamp<int64_t>(body.length * body.width / kPartElements, 1, kMostParts)) {}

  // For a dense plane with fewer columns than a vector has lanes.
  static TallColumns folded(int64_t length, int64_t inner) {
    const int64_t width = kLanes<T> * inner;
    return {{length / kLanes<T>, width, width}, length % kLanes<T> * inner, inner};
  }

  int64_t slots() const { return body.slots(); }
  int64_t size() const { return body.size(); }

  template <class F>
  HWY_INLINE void each(const F& f) const {
    for_each_part(
        all_parts(), [&](int64_t i) __attribute__((flatten)) { part(i).each(f); });
  }

  template <class Op, class F>
  HWY_INLINE void reduce(Vec<T>* result, const F& f) const {
    Vec<T> partial[kMostParts + 1][kMaxSlots + 1];
    for_each_part(
        all_parts(), [&](int64_t i)
                         __attribute__((flatten)) { part(i).template reduce<Op>(partial[i], f); });
    const auto lanes_of = [&](int64_t i) { return reinterpret_cast<T*>(partial[i]); };
    const auto merge = [](T* into, const T* from, int64_t count) {
      for (int64_t i = 0; i < count; i += kLanes<T>) {
        Op::combine(Vec<T>::load(into + i), Vec<T>::load(from + i)).store(into + i);
      }
    };
    T* totals = lanes_of(0);
    if (tail > 0) std::fill(lanes_of(parts) + tail, lanes_of(parts) + body.width, Op::kIdentity);
    for (int64_t i = 1; i < all_parts(); ++i) merge(totals, lanes_of(i), body.width);
    partial[0][slots()] = Op::kIdentity;
    for (int64_t half = body.width / 2; half >= period; half /= 2) {
      merge(totals, totals + half, half);
    }
    for (int64_t i = period; i < body.width; ++i) totals[i] = totals[i - period];
    std::copy_n(partial[0], slots(), result);
  }

  int64_t all_parts() const { return parts + (tail > 0); }
  Columns<T> part(int64_t i) const {
    const int64_t first = i * body.length / parts, stop = (i + 1) * body.length / parts;
    if (i == parts) return {1, tail, body.stride, first * body.stride};
    return {stop - first, body.width, body.stride, first * body.stride};
  }

  Columns<T> body;
  int64_t tail, period, parts;
};

}  // namespace steppe::detail::cpu::STEPPE_SIMD::slicing

#include "steppe/backend/cpu/kernels/reduce/reduce_blocks.h"

#include <algorithm>
#include <bit>
#include <utility>

#include "steppe/backend/cpu/kernels/loops/move.h"
#include "steppe/backend/cpu/kernels/simd/vec.h"

namespace steppe::detail::cpu::STEPPE_SIMD {
namespace {

// A rule turns each element into a term, and merges terms.
template <class T>
struct Rule {
  using Element = T;
  using V = Vec<T>;
  static constexpr bool kCentred = false;
  static constexpr bool kCountsPlaces = false;
  static constexpr bool kMergesPairs = true;
  static HWY_INLINE V term(V x, V /*centre*/, V /*place*/) { return x; }
};

template <class T>
struct Sum : Rule<T> {
  static constexpr T kIdentity = 0;
  static HWY_INLINE Vec<T> merge(Vec<T> a, Vec<T> b) { return a + b; }
};

template <class T>
struct NanSum : Sum<T> {
  static HWY_INLINE Vec<T> term(Vec<T> x, Vec<T> /*centre*/, Vec<T> /*place*/) {
    return select(x == x, x, 0);
  }
};

template <class T>
struct Product : Rule<T> {
  // The product of two factors near 1 rounds down more often than up. A running product soon
  // leaves 1, and then its errors cancel.
  static constexpr bool kMergesPairs = !Vec<T>::kFloating;
  static constexpr T kIdentity = 1;
  static HWY_INLINE Vec<T> merge(Vec<T> a, Vec<T> b) { return a * b; }
};

template <class T>
struct SquaredDeviation : Sum<T> {
  static constexpr bool kCentred = true;
  static HWY_INLINE Vec<T> term(Vec<T> x, Vec<T> centre, Vec<T> /*place*/) {
    return (x - centre) * (x - centre);
  }
};

template <class T>
struct SumOfSquares : Sum<T> {
  static HWY_INLINE Vec<T> term(Vec<T> x, Vec<T> /*centre*/, Vec<T> /*place*/) { return x * x; }
};

// Whether the target's own max and min give their second operand when either is a NaN.
template <class T>
constexpr bool kPrefersSecond = HWY_ARCH_X86&& Vec<T>::kFloating;

template <class T>
struct Max : Rule<T> {
  static constexpr T kIdentity = Vec<T>::kFloating ? -kInfinity<T> : std::numeric_limits<T>::min();
  static HWY_INLINE Vec<T> merge(Vec<T> a, Vec<T> b) {
    if constexpr (kPrefersSecond<T>) return select(a == a, max_of_numbers(a, b), a);
    return max_or_nan(a, b);
  }
};

template <class T>
struct Min : Rule<T> {
  static constexpr T kIdentity = Vec<T>::kFloating ? kInfinity<T> : std::numeric_limits<T>::max();
  static HWY_INLINE Vec<T> merge(Vec<T> a, Vec<T> b) {
    if constexpr (kPrefersSecond<T>) return select(a == a, min_of_numbers(a, b), a);
    return min_or_nan(a, b);
  }
};

template <class T>
struct FirstMatch : Rule<T> {
  static constexpr bool kCentred = true;
  static constexpr bool kCountsPlaces = true;
  static constexpr T kIdentity = kNoMatch;
  static HWY_INLINE Vec<T> term(Vec<T> x, Vec<T> centre, Vec<T> place) {
    if constexpr (Vec<T>::kFloating) {
      // A centre is NaN whenever an element is, and then matches nothing else.
      return select((x == centre) | Mask<T>{hn::IsNaN(x.raw)}, place, kIdentity);
    } else {
      return select(x == centre, place, kIdentity);
    }
  }
  static HWY_INLINE Vec<T> merge(Vec<T> a, Vec<T> b) { return min_of_numbers(a, b); }
};

template <int kDistance, class T, int... kLane>
HWY_INLINE Vec<T> swap_lanes(Vec<T> v, std::integer_sequence<int, kLane...> /*lanes*/) {
  const auto lanes = Pack<T, kLanes<T>>::load(&v);
  Pack<T, kLanes<T>>::store(&v, __builtin_shufflevector(lanes, lanes, (kLane ^ kDistance)...));
  return v;
}

// The lanes of `a`, but those of `b` where the lane's number has the bit kDistance.
template <int kDistance, class T, int... kLane>
HWY_INLINE Vec<T> mix_lanes(Vec<T> a, Vec<T> b, std::integer_sequence<int, kLane...> /*lanes*/) {
  using P = Pack<T, kLanes<T>>;
  P::store(&a, __builtin_shufflevector(P::load(&a), P::load(&b),
                                       (kLane + ((kLane & kDistance) != 0 ? kLanes<T> : 0))...));
  return a;
}

template <class R, class T, int kDistance = 1>
HWY_INLINE T merge_lanes(Vec<T> v) {
  if constexpr (kDistance == kLanes<T>) {
    return hn::GetLane(v.raw);
  } else {
    const Vec<T> swapped = swap_lanes<kDistance>(v, std::make_integer_sequence<int, kLanes<T>>());
    return merge_lanes<R, T, 2 * kDistance>(R::merge(v, swapped));
  }
}

// `a` and `b` each have the terms of kDistance rows, which take turns in their lanes. The result
// has those of a's rows and then b's, half as many of each.
template <class R, int kDistance, class T>
HWY_INLINE Vec<T> merge_side_by_side(Vec<T> a, Vec<T> b) {
  constexpr std::make_integer_sequence<int, kLanes<T>> kAll;
  return R::merge(mix_lanes<kDistance>(a, b, kAll),
                  swap_lanes<kDistance>(mix_lanes<kDistance>(b, a, kAll), kAll));
}

constexpr int kMostMergedVectors = 8;

// The terms of kRows rows from `first` in one vector. terms(r) gives those of kPacked rows.
template <class R, int kRows, int kPacked, class Terms>
HWY_INLINE auto merge_rows(int64_t first, const Terms& terms) {
  if constexpr (kRows == kPacked) {
    return terms(first);
  } else {
    constexpr int kHalf = kRows / 2;
    return merge_side_by_side<R, kHalf>(merge_rows<R, kHalf, kPacked>(first, terms),
                                        merge_rows<R, kHalf, kPacked>(first + kHalf, terms));
  }
}

// merge_lanes for many vectors, at one merge each. A vector starts with the terms of `packed` rows,
// which take turns in its lanes, and each round doubles that. In the end `v` is the rows' results.
template <class R, class T, int kDistance = 1>
HWY_INLINE void merge_lanes_of_all(Vec<T>* v, int64_t count, int64_t packed) {
  if constexpr (kDistance < kLanes<T>) {
    if (kDistance >= packed) {
      v[count] = v[count - 1];
      count = (count + 1) / 2;
      for (int64_t i = 0; i < count; ++i) {
        v[i] = merge_side_by_side<R, kDistance>(v[2 * i], v[2 * i + 1]);
      }
    }
    merge_lanes_of_all<R, T, 2 * kDistance>(v, count, packed);
  }
}

// A vector from `x`, or as much of one as lies before `end`.
template <class T>
HWY_INLINE Vec<T> load_before(const T* x, const T* end) {
  return HWY_LIKELY(end - x >= kLanes<T>) ? Vec<T>::load(x) : Vec<T>::load_first(x, end - x);
}

template <class T>
HWY_INLINE void store_before(Vec<T> value, T* x, const T* end) {
  HWY_LIKELY(end - x >= kLanes<T>) ? value.store(x) : value.store_first(x, end - x);
}

template <class T, class F>
HWY_INLINE Vec<T> tabulate(const F& of_lane) {
  T lanes[kLanes<T>];
  for (int lane = 0; lane < kLanes<T>; ++lane) lanes[lane] = static_cast<T>(of_lane(lane));
  return Vec<T>::load(lanes);
}

// Bytes have no such instruction, so their rows are never packed.
template <class T>
constexpr bool kPermutes = sizeof(T) > 1;

template <class T>
HWY_INLINE Vec<T> permute(Vec<T> v, Vec<hwy::MakeSigned<T>> from) {
  if constexpr (kPermutes<T>) {
    return hn::TableLookupLanes(v.raw, hn::IndicesFromVec(Tag<T>(), from.raw));
  } else {
    return v;
  }
}

// Merges a row's terms into the lanes of one vector.
template <class R, class T>
class RowTerms {
 public:
  using V = Vec<T>;

  HWY_INLINE explicit RowTerms(const Rows& rows)
      : span_(rows.span()),
        whole_((span_ - 1) & -kStep),
        end_(static_cast<const T*>(rows.data) + rows.extent()),
        has_gaps_(rows.step > 1),
        in_last_{hn::FirstN(Tag<T>(), span_ - whole_)},
        first_places_(has_gaps_ ? tabulate<T>([](int lane) { return lane / 2; })
                                : V(hn::Iota(Tag<T>(), 0))),
        place_step_(static_cast<T>(has_gaps_ ? kStep / 2 : kStep)) {}

  HWY_INLINE V operator()(const T* row, V centre) const {
    V place = first_places_;
    const auto next_term = [&](V x) {
      const V term = R::term(x, centre, place);
      if constexpr (R::kCountsPlaces) place = place + place_step_;
      return term;
    };
    V total = R::kIdentity;
    int64_t i = 0;
    if (whole_ >= 4 * kStep) {
      V second = total, third = total, fourth = total;
      for (; i + 4 * kStep <= whole_; i += 4 * kStep) {
        total = R::merge(total, next_term(V::load(row + i)));
        second = R::merge(second, next_term(V::load(row + i + kStep)));
        third = R::merge(third, next_term(V::load(row + i + 2 * kStep)));
        fourth = R::merge(fourth, next_term(V::load(row + i + 3 * kStep)));
      }
      total = R::merge(R::merge(total, second), R::merge(third, fourth));
    }
    for (; i < whole_; i += kStep) total = R::merge(total, next_term(V::load(row + i)));
    total = R::merge(total, select(in_last_, next_term(load_before(row + i, end_)), R::kIdentity));
    if (!has_gaps_) return total;
    return mix_lanes<1>(total, V(R::kIdentity), std::make_integer_sequence<int, kStep>());
  }

 private:
  static constexpr int64_t kStep = kLanes<T>;

  int64_t span_, whole_;  // the latter leaves out the last vector
  const T* end_;
  bool has_gaps_;
  Mask<T> in_last_;
  V first_places_, place_step_;
};

// Turns every `packed` rows, whose first is terms(first), into a vector, and merges its lanes.
template <class R, class T, class Terms>
HWY_INLINE void merge_in_batches(T* out, int64_t count, int64_t packed, const Terms& terms) {
  constexpr int64_t kBatch = 64;
  Vec<T> vectors[kBatch + 1];
  for (int64_t first = 0; first < count; first += kBatch * packed) {
    const int64_t stop = std::min(count, first + kBatch * packed);
    int64_t filled = 0;
    for (int64_t r = first; r < stop; r += packed) vectors[filled++] = terms(r);
    merge_lanes_of_all<R>(vectors, filled, packed);
    for (int64_t r = first, i = 0; r < stop; r += kLanes<T>) {
      store_before(vectors[i++], out + r, out + stop);
    }
  }
}

// For rows so short and close that one load takes `packed` of them.
template <class R, class T>
[[gnu::noinline]] void along_packed_rows(T* out, const Rows rows, const T* centres,
                                         int64_t packed) {
  using Index = hwy::MakeSigned<T>;
  const T *data = static_cast<const T*>(rows.data), *end = data + rows.extent();
  const Vec<Index> lane = hn::Iota(Tag<Index>(), 0), row = lane & Index(packed - 1);
  const int shift = std::countr_zero(static_cast<std::uint64_t>(packed));
  const Vec<Index> column = hn::ShiftRightSame(lane.raw, shift);
  const Vec<Index> from =
      (row * Index(rows.stride) + column * Index(rows.step)) & Index(kLanes<T> - 1);
  const Vec<T> place = permute(Vec<T>(hn::Iota(Tag<T>(), 0)), column);
  const Mask<T> inside{hn::FirstN(Tag<T>(), rows.length * packed)};
  const auto terms_of = [&](int64_t r, Vec<T> loaded) __attribute__((always_inline)) {
    const Vec<T> x = permute(loaded, from);
    const Vec<T> centre =
        R::kCentred ? permute(load_before(centres + r, centres + rows.count), row) : x;
    return select(inside, R::term(x, centre, place), R::kIdentity);
  };
  // Short rows have many merges for each load, so those stay in registers.
  const auto terms = [&](int64_t r) __attribute__((always_inline)) {
    return terms_of(r, Vec<T>::load(data + r * rows.stride));
  };
  const int64_t unread = rows.stride > 0 ? ceil_div(kLanes<T>, rows.stride) : rows.count;
  int64_t done = 0;
  const auto merge_with = [&]<int kPacked>() __attribute__((always_inline)) {
    if constexpr (kPacked >= 1) {
      for (; packed == kPacked && done + unread + kLanes<T> <= rows.count; done += kLanes<T>) {
        merge_rows<R, kLanes<T>, kPacked>(done, terms).store(out + done);
      }
    }
  };
  merge_with.template operator()<kLanes<T> / 2>();
  merge_with.template operator()<kLanes<T> / 4>();
  merge_with.template operator()<kLanes<T> / kMostMergedVectors>();
  merge_in_batches<R>(out + done, rows.count - done, packed, [&](int64_t r) {
    return terms_of(done + r, load_before(data + (done + r) * rows.stride, end));
  });
}

template <class R, class T = typename R::Element>
[[gnu::flatten]] void along_rows(void* totals, const Rows& rows, const void* centre_data) {
  T* out = static_cast<T*>(totals);
  const T *data = static_cast<const T*>(rows.data), *centres = static_cast<const T*>(centre_data);
  const int64_t count = rows.count, stride = rows.stride;
  if (rows.length == 0) return void(std::fill_n(out, count, R::kIdentity));
  if constexpr (kPermutes<T>) {
    int64_t packed = 1;
    while (2 * packed * rows.length <= kLanes<T> &&
           (2 * packed - 1) * stride + rows.span() <= kLanes<T>) {
      packed *= 2;
    }
    const bool fits = packed > 1 || (kLanes<T> <= kMostMergedVectors && rows.span() <= kLanes<T>);
    if (fits && count > 1) return along_packed_rows<R>(out, rows, centres, packed);
  }
  const RowTerms<R, T> row_terms(rows);
  const auto terms = [&](int64_t r) {
    return row_terms(data + r * stride, R::kCentred ? centres[r] : T(0));
  };
  if (count == 1) return void(*out = merge_lanes<R>(terms(0)));
  merge_in_batches<R>(out, count, 1, terms);
}

template <class R, class T = typename R::Element>
void combine(void* out, const void* a, const void* b, int64_t count) {
  using V = Vec<T>;
  T* to = static_cast<T*>(out);
  const T *x = static_cast<const T*>(a), *y = static_cast<const T*>(b);
  int64_t i = 0;
  for (; i + kLanes<T> <= count; i += kLanes<T>) {
    R::merge(V::load(x + i), V::load(y + i)).store(to + i);
  }
  if (const int64_t rest = count - i; rest > 0) {
    R::merge(V::load_first(x + i, rest), V::load_first(y + i, rest)).store_first(to + i, rest);
  }
}

// Merges term(0) to term(count - 1), one to four of them, into `total`.
template <class R, class T, class Term>
HWY_INLINE Vec<T> merge_terms(Vec<T> total, int64_t count, const Term& term) {
  if (count == 4) {
    if constexpr (R::kMergesPairs) {
      return R::merge(total, R::merge(R::merge(term(0), term(1)), R::merge(term(2), term(3))));
    } else {
      return R::merge(R::merge(R::merge(R::merge(total, term(0)), term(1)), term(2)), term(3));
    }
  }
  total = R::merge(total, term(0));
  if (count > 1) total = R::merge(total, term(1));
  return count > 2 ? R::merge(total, term(2)) : total;
}

// Sweeps four rows at a time from end to end, which the prefetchers can follow.
template <class R, class T>
[[gnu::noinline, gnu::flatten]] void sweep_columns(T* out, const Rows rows, const T* centres,
                                                   int64_t first_place) {
  using V = Vec<T>;
  const T* data = static_cast<const T*>(rows.data);
  const int64_t rest = rows.length % kLanes<T>, whole = rows.length - rest;
  for (int64_t plane = 0; plane < rows.planes; ++plane) {
    V rest_total = R::kIdentity;
    for (int64_t r = 0; r < rows.count; r += 4) {
      const int64_t count = std::min<int64_t>(4, rows.count - r);
      const T* row = data + plane * rows.plane_stride + r * rows.stride;
      const V place = static_cast<T>(first_place + r);
      const auto merged = [&](V total, int64_t c, const auto& load) {
        const V centre = R::kCentred ? load(centres + c) : V(T(0));
        return merge_terms<R>(total, count, [&](int i) {
          return R::term(load(row + c + i * rows.stride), centre, place + T(i));
        });
      };
      for (int64_t c = 0; c < whole; c += kLanes<T>) {
        const V total = r == 0 ? V(R::kIdentity) : V::load(out + c);
        merged(total, c, [](const T* x) { return V::load(x); }).store(out + c);
      }
      if (rest == 0) continue;
      rest_total = merged(rest_total, whole, [rest](const T* x) { return V::load_first(x, rest); });
    }
    if (rest > 0) rest_total.store_first(out + whole, rest);
    out += rows.length;
    if constexpr (R::kCentred) centres += rows.length;
  }
}

// For rows that fit one vector. Each load takes as many as it can, and they are merged in the end.
template <class R, class T>
[[gnu::noinline, gnu::flatten]] void sweep_packed(T* out, const Rows rows, const T* centres) {
  using V = Vec<T>;
  using Index = hwy::MakeSigned<T>;
  const T *data = static_cast<const T*>(rows.data), *end = data + rows.extent();
  const int64_t stride = rows.stride, results = rows.planes * rows.length;
  int64_t packed = 1, loads = rows.count;
  while (kPermutes<T> && loads >= 4 && stride >= rows.length &&
         (2 * packed - 1) * stride + rows.length <= kLanes<T>) {
    packed *= 2;
    loads /= 2;
  }
  const int64_t rest = rows.count - loads * packed, load_stride = packed * stride;
  const Mask<T> in_rest{hn::FirstN(Tag<T>(), rest * stride)};
  const Vec<Index> lane = hn::Iota(Tag<Index>(), 0);
  Vec<Index> column = lane;
  V first_places = T(0);
  for (int64_t half = packed / 2; R::kCentred && half > 0; half /= 2) {
    const auto is_before = column < Index(half * stride);
    column = select(is_before, column, column - Index(half * stride));
    first_places = select(is_before.template as<T>(), first_places, first_places + T(half));
  }

  for (int64_t at = 0; at < results; at += rows.length, data += rows.plane_stride) {
    const V centre =
        R::kCentred ? permute(load_before(centres + at, centres + results), column) : V(T(0));
    const auto term = [&](int64_t load) {
      V place = first_places;
      if constexpr (R::kCountsPlaces) place = place + static_cast<T>(load * packed);
      return R::term(load_before(data + load * load_stride, end), centre, place);
    };
    V total = R::kIdentity;
    for (int64_t first = 0; first < loads; first += 4) {
      total = merge_terms<R>(total, std::min<int64_t>(4, loads - first),
                             [&](int i) { return term(first + i); });
    }
    if (rest > 0) total = R::merge(total, select(in_rest, term(loads), R::kIdentity));
    for (int64_t half = packed / 2; half > 0; half /= 2) {
      total = R::merge(total, permute(total, (lane + Index(half * stride)) & Index(kLanes<T> - 1)));
    }
    store_before(total, out + at, out + results);
  }
}

// Treats each `fold` dense rows as one long row, and then merges that row's parts.
template <class R, class T>
void sweep_folded(T* out, const Rows& rows, const T* centres, int64_t fold) {
  constexpr int64_t kLongest = kNarrowRow * 16;
  alignas(64) T totals[kLongest], repeated[kLongest];
  const int64_t length = rows.length, long_length = length * fold, long_rows = rows.count / fold;
  if constexpr (R::kCentred) {
    Box box;
    box.add(length, 1, 1);
    box.add(fold, length, 0);
    move_box(repeated, centres, box, sizeof(T));
  }
  sweep_columns<R>(totals, {rows.data, long_length, long_rows, long_length},
                   R::kCentred ? repeated : nullptr, 0);
  if constexpr (R::kCountsPlaces) {
    for (int64_t part = 0, i = 0; part < fold; ++part) {
      for (int64_t c = 0; c < length; ++c, ++i) totals[i] = totals[i] * T(fold) + T(part);
    }
  }
  for (int64_t half = long_length / 2; half > length; half /= 2) {
    combine<R>(totals, totals, totals + half, half);
  }
  combine<R>(out, totals, totals + length, length);
  if (const int64_t done = long_rows * fold; done < rows.count) {
    const T* rest = static_cast<const T*>(rows.data) + done * length;
    sweep_columns<R>(totals, {rest, length, rows.count - done, length}, centres, done);
    combine<R>(out, out, totals, length);
  }
}

template <class R, class T = typename R::Element>
void down_columns(void* totals, const Rows& rows, const void* centre_data) {
  T* out = static_cast<T*>(totals);
  const T* centres = static_cast<const T*>(centre_data);
  // Rows that pack with no lane to spare need more loads than this to repay folding.
  const bool packs =
      kPermutes<T> && kLanes<T> % rows.length == 0 && rows.count * rows.length <= 256 * kLanes<T>;
  if (rows.stride != rows.length || rows.length >= kNarrowRow || rows.count < 256 || packs) {
    if (rows.length <= kLanes<T>) return sweep_packed<R>(out, rows, centres);
    return sweep_columns<R>(out, rows, centres, 0);
  }
  const int64_t fold = rows.length >= 8 ? 16 : rows.length >= 4 ? 32 : 64;
  for (int64_t plane = 0; plane < rows.planes; ++plane) {
    const T* data = static_cast<const T*>(rows.data) + plane * rows.plane_stride;
    sweep_folded<R>(out + plane * rows.length, {data, rows.stride, rows.count, rows.length},
                    R::kCentred ? centres + plane * rows.length : nullptr, fold);
  }
}

template <class R>
constexpr Reducer kReducer = {dtype_of<typename R::Element>, along_rows<R>, down_columns<R>,
                              combine<R>};

template <template <class> class R>
const Reducer& float_reducer(DType type) {
  return type == DType::Float32 ? kReducer<R<float>> : kReducer<R<double>>;
}

template <template <class> class R>
const Reducer& number_reducer(DType type) {
  return type == DType::Int64 ? kReducer<R<int64_t>> : float_reducer<R>(type);
}

template <template <class> class R>
const Reducer& any_reducer(DType type) {
  return type == DType::UInt8 ? kReducer<R<std::uint8_t>> : number_reducer<R>(type);
}

}  // namespace

const Reducer& reducer_for(Reduction reduction, DType type) {
  switch (reduction) {
    case Reduction::Sum: return number_reducer<Sum>(type);
    case Reduction::NanSum: return float_reducer<NanSum>(type);
    case Reduction::Product: return number_reducer<Product>(type);
    case Reduction::SquaredDeviation: return float_reducer<SquaredDeviation>(type);
    case Reduction::Norm: return float_reducer<SumOfSquares>(type);
    case Reduction::Max: return any_reducer<Max>(type);
    default: return any_reducer<Min>(type);
  }
}

const Reducer& first_match_reducer(DType type) { return number_reducer<FirstMatch>(type); }

}  // namespace steppe::detail::cpu::STEPPE_SIMD

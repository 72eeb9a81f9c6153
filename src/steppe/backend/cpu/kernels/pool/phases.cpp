#include "steppe/backend/cpu/kernels/pool/phases.h"

#include <algorithm>

#include <bit>
#include <utility>

#include "steppe/backend/cpu/kernels/loops/convert.h"
#include "steppe/backend/cpu/kernels/loops/move.h"

namespace steppe::detail::cpu::STEPPE_SIMD::pooling {
namespace {

#define STEPPE_FOR_EACH_PHASE(p) _Pragma("GCC unroll 4") for (int p = 0; p < kStride; ++p)

template <class T, class Body>
HWY_INLINE void for_each_row(const Pixels<T> target, const Pixels<const T> source,
                             const RowShape shape, const Body& body) {
  for (int64_t group = 0; group < shape.rows[0]; ++group) {
    for (int64_t z = 0; z < shape.rows[1]; ++z) {
      T* to = target.data + group * target.stride[0] + z * target.stride[1];
      const T* from = source.data + group * source.stride[0] + z * source.stride[1];
      for (int64_t y = 0; y < shape.rows[2]; ++y) {
        body(to, from);
        to += target.stride[2];
        from += source.stride[2];
      }
    }
  }
}

// Of kStride vectors laid end to end, the element that lane `lane` of result `result` takes.
template <int kStride, bool kSplits>
constexpr int origin_of(int result, int lane, int lanes) {
  const int column = result * lanes + lane;
  return kSplits ? lane * kStride + result : column % kStride * lanes + column / kStride;
}

// Builds one result by merging in the vectors from `kNext` on, with a shuffle each. Highway's own
// interleaved loads and stores take two to three times as many.
template <int kStride, bool kSplits, int kResult, int kNext, class V, int... kLane>
HWY_INLINE V shuffled(V so_far, const V* vectors, std::integer_sequence<int, kLane...> lanes) {
  if constexpr (kNext == kStride) {
    return so_far;
  } else {
    constexpr int kCount = sizeof...(kLane);
    constexpr auto pick = [](int lane) {
      const int origin = origin_of<kStride, kSplits>(kResult, lane, kCount);
      if (origin / kCount == kNext) return kCount + origin % kCount;
      return kNext == 1 ? origin % kCount : lane;
    };
    const V merged = __builtin_shufflevector(so_far, vectors[kNext], pick(kLane)...);
    return shuffled<kStride, kSplits, kResult, kNext + 1>(merged, vectors, lanes);
  }
}

// Loads kStride vectors, `step` apart, and splits them into phases or joins them into a row.
template <int kStride, bool kSplits, class T>
HWY_INLINE void load_shuffled(const T* source, int64_t step, Native<T>* results) {
  using Lanes = Pack<T, kLanes<T>>;
  using V [[gnu::vector_size(sizeof(Native<T>))]] = T;
  V vectors[kStride];
  STEPPE_FOR_EACH_PHASE(p) vectors[p] = Lanes::load(source + p * step);
  [&]<int... kResult>(std::integer_sequence<int, kResult...>) __attribute__((always_inline)) {
    constexpr std::make_integer_sequence<int, kLanes<T>> kAll;
    ((results[kResult] = std::bit_cast<Native<T>>(
          shuffled<kStride, kSplits, kResult, 1>(vectors[0], vectors, kAll))),
     ...);
  }
  (std::make_integer_sequence<int, kStride>());
}

template <int kStride, class T>
[[gnu::flatten]] bool split_short(const Pixels<T>& phases, const Pixels<const T>& rows,
                                  const RowShape& shape, T padding) {
  const Tag<T> d;
  const int64_t pitch = phases.stride[3];
  const int64_t last = (shape.width - 1) / (kStride * kLanes<T>)*kLanes<T>;
  const Native<T> filler = hn::Set(d, padding);
  hn::Mask<Tag<T>> live[kStride];
  STEPPE_FOR_EACH_PHASE(p) live[p] = hn::FirstN(d, ceil_div(shape.width - p, kStride) - last);
  Vec<T> probe = T{0};  // a sum, which any NaN spoils
  for_each_row(phases, rows, shape, [&](T* to, const T* row) {
    Native<T> v[kStride];
    const auto store = [&](int64_t i) {
      STEPPE_FOR_EACH_PHASE(p) hn::StoreU(v[p], d, to + p * pitch + i);
      STEPPE_FOR_EACH_PHASE(p) v[0] = p > 0 ? hn::Add(v[0], v[p]) : v[0];
      probe = probe + v[0];
    };
    for (int64_t i = 0; i < last; i += kLanes<T>) {
      load_shuffled<kStride, true>(row + i * kStride, kLanes<T>, v);
      store(i);
    }
    load_shuffled<kStride, true>(row + last * kStride, kLanes<T>, v);
    STEPPE_FOR_EACH_PHASE(p) v[p] = hn::IfThenElse(live[p], v[p], filler);
    store(last);
  });
  return !any(isnan(probe));
}

template <int kStride, class T>
void join_short(const Pixels<T>& rows, const Pixels<const T>& phases, const RowShape& shape) {
  const int64_t pitch = phases.stride[3];
  const int64_t whole = shape.width / (kStride * kLanes<T>)*kLanes<T>;
  const int64_t rest = shape.width - whole * kStride;
  for_each_row(rows, phases, shape, [&](T* row, const T* from) {
    Native<T> v[kStride];
    for (int64_t i = 0; i < whole; i += kLanes<T>, row += kStride * kLanes<T>) {
      load_shuffled<kStride, false>(from + i, pitch, v);
      STEPPE_FOR_EACH_PHASE(p) Vec<T>(v[p]).store(row + p * kLanes<T>);
    }
    if (rest == 0) return;
    load_shuffled<kStride, false>(from + whole, pitch, v);
    STEPPE_FOR_EACH_PHASE(p) {
      const int64_t count = std::min(rest - p * kLanes<T>, kLanes<T>);
      if (count > 0) Vec<T>(v[p]).store_first(row + p * kLanes<T>, count);
    }
  });
}

#undef STEPPE_FOR_EACH_PHASE

}  // namespace

template <class T>
bool split_phases(const Pixels<T>& phases, const Pixels<const T>& rows, const RowShape& shape,
                  T padding) {
  const int64_t stride = shape.stride;
  if (stride == 1) return split_short<1>(phases, rows, shape, padding);
  if (stride == 2) return split_short<2>(phases, rows, shape, padding);
  if (stride == 3) return split_short<3>(phases, rows, shape, padding);
  if (stride == 4) return split_short<4>(phases, rows, shape, padding);
  const int64_t pitch = phases.stride[3];
  const int64_t whole = shape.width / stride;
  const int64_t rest = shape.width % stride;
  for_each_row(phases, rows, shape, [&](T* to, const T* row) {
    if (whole > 0) transpose(to, pitch, row, stride, whole, stride, sizeof(T));
    for (int64_t p = 0; p < rest; ++p) to[p * pitch + whole] = row[whole * stride + p];
  });
  return false;
}

template <class T>
void join_phases(const Pixels<T>& rows, const Pixels<const T>& phases, const RowShape& shape) {
  const int64_t stride = shape.stride;
  if (stride == 2) return join_short<2>(rows, phases, shape);
  if (stride == 3) return join_short<3>(rows, phases, shape);
  if (stride == 4) return join_short<4>(rows, phases, shape);
  const int64_t pitch = phases.stride[3];
  const int64_t whole = shape.width / stride;
  const int64_t rest = shape.width % stride;
  for_each_row(rows, phases, shape, [&](T* row, const T* from) {
    if (whole > 0) transpose(row, stride, from, pitch, stride, whole, sizeof(T));
    for (int64_t p = 0; p < rest; ++p) row[whole * stride + p] = from[p * pitch + whole];
  });
}

template bool split_phases(const Pixels<float>&, const Pixels<const float>&, const RowShape&,
                           float);
template bool split_phases(const Pixels<double>&, const Pixels<const double>&, const RowShape&,
                           double);
template void join_phases(const Pixels<float>&, const Pixels<const float>&, const RowShape&);
template void join_phases(const Pixels<double>&, const Pixels<const double>&, const RowShape&);

}  // namespace steppe::detail::cpu::STEPPE_SIMD::pooling

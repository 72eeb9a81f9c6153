// Each line is combined in order, one element after another, so a running sum of values that are
// not negative never falls. Vectors and threads work on neighbouring lines.

#include "steppe/backend/calls/scan.h"

#include <algorithm>
#include <optional>

#include "steppe/backend/cpu/kernels/loops/blocks.h"
#include "steppe/backend/cpu/kernels/loops/dense_copy.h"
#include "steppe/backend/cpu/kernels/simd/vec.h"
#include "steppe/backend/cpu/runtime/parallel.h"

namespace steppe::detail::cpu::STEPPE_SIMD {
namespace {

// An array of shape (slabs, length, width), scanned along its middle axis. Strides count elements.
struct Array {
  std::byte* data = nullptr;
  DType dtype = DType::Float32;
  int64_t strides[3] = {};

  Array from(int64_t slab, int64_t position, int64_t column) const {
    Array part = *this;
    const int64_t offset = slab * strides[0] + position * strides[1] + column * strides[2];
    if (data) part.data += offset * element_size(dtype);
    return part;
  }
  Operand shaped(const int64_t (&sizes)[3]) const {
    return {data, sizes, strides, sizes[0] * sizes[1] * sizes[2], 3, dtype};
  }
  template <class T>
  HWY_INLINE T* at(int64_t slab, int64_t position) const {
    return reinterpret_cast<T*>(data) + slab * strides[0] + position * strides[1];
  }
};

// A stretch of some lines. All but the source have adjacent columns.
struct Piece {
  Array result, source, links, positions;
  int64_t sizes[3];
  int64_t start;  // where the stretch starts in its lines. The links count from the lines' start.
  bool reversed;
  bool continues;  // whether an earlier stretch has left its state
};

constexpr int64_t kStripWidth = 512;
// Lines that are fewer side by side go through scalars.
constexpr int64_t kLeastVectorWidth = 4;

template <class T>
using Wide = std::conditional_t<std::is_floating_point_v<T>, double, int64_t>;

// Of each line in a strip, or of the rows that go together.
template <class T>
struct State {
  alignas(64) Wide<T> running[kStripWidth];
  alignas(64) int64_t positions[kStripWidth];
};

template <Scan kScan>
constexpr bool kIsExtreme = kScan == Scan::Max || kScan == Scan::Min;

// What leaves the first element of a line as it is.
template <Scan kScan, class T>
constexpr T neutral() {
  using Limits = std::numeric_limits<T>;
  if (kScan == Scan::Max) return Limits::has_infinity ? -Limits::infinity() : Limits::lowest();
  if (kScan == Scan::Min) return Limits::has_infinity ? Limits::infinity() : Limits::max();
  return static_cast<T>(kScan == Scan::Product ? 1.0 : -0.0);
}

template <Scan kScan, class V>
HWY_INLINE auto is_new_extreme(V previous, V x) {
  if constexpr (std::is_arithmetic_v<V>) {
    // Only a NaN or a new extreme passes the first test.
    return !(kScan == Scan::Max ? x < previous : x > previous) && (previous == previous || x != x);
  } else {
    return (kScan == Scan::Max ? x >= previous : x <= previous) | isnan(x);
  }
}

template <Scan kScan, class V>
HWY_INLINE V scan_step(V previous, V x, V link) {
  if constexpr (std::is_integral_v<V>) {
    const auto a = static_cast<std::uint64_t>(previous), b = static_cast<std::uint64_t>(x);
    return static_cast<V>(kScan == Scan::Sum ? a + b : a * b);
  } else if constexpr (kScan == Scan::Recurrence) {
    return x + link * previous;
  } else {
    return kScan == Scan::Sum ? previous + x : previous * x;
  }
}

template <class T>
HWY_INLINE Vec<Wide<T>> load_wide(const T* source, int64_t count) {
  const hn::Rebind<T, Tag<Wide<T>>> d;
  const auto lanes = count >= kLanes<Wide<T>> ? hn::LoadU(d, source) : load_first(d, source, count);
  if constexpr (sizeof(T) == 4) {
    return hn::PromoteTo(Tag<double>(), lanes);
  } else {
    return lanes;
  }
}

template <class T>
HWY_INLINE void store_narrow(Vec<Wide<T>> value, T* target, int64_t count) {
  const hn::Rebind<T, Tag<Wide<T>>> d;
  hn::Vec<decltype(d)> lanes;
  if constexpr (sizeof(T) == 4) {
    lanes = hn::DemoteTo(d, value.raw);
  } else {
    lanes = value.raw;
  }
  count >= kLanes<Wide<T>> ? hn::StoreU(lanes, d, target) : store_first(lanes, d, target, count);
}

// The links that lead to a position. The first that a scan meets has none.
template <class T>
HWY_INLINE const T* links_into(const Piece& piece, int64_t slab, int64_t position) {
  return piece.links.at<T>(slab, piece.start + position - !piece.reversed);
}

// kCount lines at once, whose chains of dependent instructions overlap. They are the columns of one
// slab, or else consecutive slabs.
template <class T, Scan kScan, int kCount>
HWY_INLINE void scan_together(const Piece& piece, int64_t slab, State<T>& state) {
  using Running = std::conditional_t<kIsExtreme<kScan>, T, Wide<T>>;
  const int64_t length = piece.sizes[1], direction = piece.reversed ? -1 : 1;
  const int64_t first = piece.reversed ? length - 1 : 0;
  const int axis = piece.sizes[2] > 1 ? 2 : 0;
  const int64_t source_gap = piece.source.strides[axis], result_gap = piece.result.strides[axis];
  const int64_t source_step = direction * piece.source.strides[1];
  const int64_t step = direction * piece.sizes[2];
  const T* source = piece.source.at<T>(slab, first);
  T* result = piece.result.at<T>(slab, first);
  int64_t* positions = piece.positions.data ? piece.positions.at<int64_t>(slab, first) : nullptr;
  const int64_t positions_gap = piece.positions.strides[axis];
  Running running[kCount];
  int64_t best[kCount], place = piece.start + first;
#pragma GCC unroll 4
  for (int r = 0; r < kCount; ++r) {
    running[r] =
        piece.continues ? static_cast<Running>(state.running[r]) : neutral<kScan, Running>();
    best[r] = piece.continues ? state.positions[r] : 0;
  }
  for (int64_t i = 0; i < length; ++i, source += source_step, result += step, place += direction) {
#pragma GCC unroll 4
    for (int r = 0; r < kCount; ++r) {
      const Running x = source[r * source_gap];
      if constexpr (kIsExtreme<kScan>) {
        if (is_new_extreme<kScan>(running[r], x)) running[r] = x, best[r] = place;
        if (positions) positions[i * step + r * positions_gap] = best[r];
      } else {
        Running link = 0;
        if (kScan == Scan::Recurrence && (i > 0 || piece.continues)) {
          link = links_into<T>(piece, slab, first)[i * step + r * piece.links.strides[axis]];
        }
        running[r] = scan_step<kScan, Running>(running[r], x, link);
      }
      result[r * result_gap] = static_cast<T>(running[r]);
    }
  }
#pragma GCC unroll 4
  for (int r = 0; r < kCount; ++r) state.running[r] = running[r], state.positions[r] = best[r];
}

template <class T, Scan kScan>
HWY_INLINE void scan_strip(const Piece& piece, int64_t slab, State<T>& state) {
  using V = Vec<Wide<T>>;
  constexpr int64_t kWidth = kLanes<Wide<T>>;
  const int64_t length = piece.sizes[1], width = piece.sizes[2];
  for (int64_t i = 0; i < length; ++i) {
    const int64_t at = piece.reversed ? length - 1 - i : i;
    const bool is_first = i == 0 && !piece.continues;
    const T* source = piece.source.at<T>(slab, at);
    T* result = piece.result.at<T>(slab, at);
    for (int64_t c = 0; c < width; c += kWidth) {
      V x = load_wide(source + c, width - c);
      if constexpr (kIsExtreme<kScan>) {
        Vec<int64_t> best = piece.start + at;
        if (!is_first) {
          const V previous = V::load(state.running + c);
          const auto is_new = is_new_extreme<kScan>(previous, x);
          x = select(is_new, x, previous);
          best =
              select(is_new.template as<int64_t>(), best, Vec<int64_t>::load(state.positions + c));
        }
        best.store(state.positions + c);
        if (piece.positions.data) {
          store_narrow(best, piece.positions.at<int64_t>(slab, at) + c, width - c);
        }
      } else if (!is_first) {
        const V link = kScan == Scan::Recurrence
                           ? load_wide(links_into<T>(piece, slab, at) + c, width - c)
                           : x;
        x = scan_step<kScan>(V::load(state.running + c), x, link);
      }
      x.store(state.running + c);
      store_narrow(x, result + c, width - c);
    }
  }
}

// The state holds one slab, or two of single lines. So only such pieces can be continued.
template <class T, Scan kScan>
void scan_piece(const Piece& shared, State<T>& state) {
  const Piece piece = shared;  // a store could change the original
  const int64_t slabs = piece.sizes[0], width = piece.sizes[2];
  int64_t slab = 0;
  if (width == 1) {
    for (; slab + 2 <= slabs; slab += 2) scan_together<T, kScan, 2>(piece, slab, state);
    if (slab < slabs) scan_together<T, kScan, 1>(piece, slab, state);
  } else if (width == 2) {
    for (; slab < slabs; ++slab) scan_together<T, kScan, 2>(piece, slab, state);
  } else if (width < kLeastVectorWidth) {
    for (; slab < slabs; ++slab) scan_together<T, kScan, 3>(piece, slab, state);
  } else {
    for (; slab < slabs; ++slab) scan_strip<T, kScan>(piece, slab, state);
  }
}

template <class T>
auto piece_scanner(Scan scan) {
  if constexpr (std::is_floating_point_v<T>) {
    if (scan == Scan::Recurrence) return scan_piece<T, Scan::Recurrence>;
  }
  if (scan == Scan::Max) return scan_piece<T, Scan::Max>;
  if (scan == Scan::Min) return scan_piece<T, Scan::Min>;
  return scan == Scan::Sum ? scan_piece<T, Scan::Sum> : scan_piece<T, Scan::Product>;
}

// A source or a result that the loops cannot take as it is passes through a block of this size.
constexpr int64_t kScanBlockElements = 4096;

// Scans some slabs of one strip, a stretch at a time. `dtype` is T's.
template <class T>
void scan_group(Scan scan, DType dtype, const Piece& group, int64_t stretch, bool stages_source) {
  State<T> state;
  alignas(64) T block[kScanBlockElements];
  const int64_t length = group.sizes[1], width = group.sizes[2];
  const bool stages_result = group.result.dtype != dtype;
  for (int64_t done = 0; done < length; done += stretch) {
    Piece piece = group;
    const int64_t count = piece.sizes[1] = std::min(stretch, length - done);
    piece.start = group.reversed ? length - done - count : done;
    piece.continues = done > 0;
    const Array source = group.source.from(0, piece.start, 0);
    const Array result = group.result.from(0, piece.start, 0);
    const Array staged{reinterpret_cast<std::byte*>(block), dtype, {count * width, width, 1}};
    piece.source = stages_source ? staged : source;
    piece.result = stages_result ? staged : result;
    piece.positions = group.positions.from(0, piece.start, 0);
    if (stages_source) copy_operand(staged.shaped(piece.sizes), source.shaped(piece.sizes));
    piece_scanner<T>(scan)(piece, state);
    if (stages_result) copy_operand(result.shaped(piece.sizes), staged.shaped(piece.sizes));
  }
}

template <class T>
void scan_all(Scan scan, DType dtype, const Piece& all) {
  const int64_t slabs = all.sizes[0], length = all.sizes[1], inner = all.sizes[2];
  // Strips are about equally wide, so the last is not left to the scalar loops.
  const int64_t strips = ceil_div(inner, kStripWidth), vectors = ceil_div(inner, kLanes<float>);
  const auto edge = [&](int64_t strip) {
    return std::min(inner, strip * vectors / strips * kLanes<float>);
  };
  const int64_t width = std::min(inner, kStripWidth);
  const bool stages_source =
      all.source.dtype != dtype || (inner >= kLeastVectorWidth && all.source.strides[2] != 1);
  const bool stages = stages_source || all.result.dtype != dtype;
  const int64_t least = inner == 1 ? 2 : 1;
  const int64_t together = std::max(least, kScanBlockElements / (length * width) / least * least);
  const int64_t stretch =
      stages ? kScanBlockElements / (std::min(together, slabs) * width) : length;
  const int64_t line_cost = length * ceil_div(inner, strips) * least;
  parallel_for(slabs * strips, grain_for(line_cost), [&](int64_t i, int64_t end) {
    while (i < end) {
      const int64_t slab = i / strips, strip = i % strips, column = edge(strip);
      const int64_t count = strips > 1 ? 1 : std::min(together, end - i);
      const Piece group{all.result.from(slab, 0, column),
                        all.source.from(slab, 0, column),
                        all.links.from(slab, 0, column),
                        all.positions.from(slab, 0, column),
                        {count, length, edge(strip + 1) - column},
                        0,
                        all.reversed,
                        false};
      scan_group<T>(scan, dtype, group, stretch, stages_source);
      i += count;
    }
  });
}

// The operand as an array, if the dimensions on each side of `dim` merge, and if its strides fall
// from first to last, so that a piece is compact in it.
std::optional<Array> as_array(const Operand& operand, int dim) {
  Array array{operand.as<std::byte>(), operand.dtype, {0, 0, 1}};
  int last_axis = -1;
  int64_t continuation = 0, least = 0;
  for (int d = operand.ndim - 1; d >= 0; --d) {
    if (operand.sizes[d] == 1) continue;
    const int axis = d > dim ? 2 : d == dim ? 1 : 0;
    const int64_t stride = operand.strides[d];
    if (axis == last_axis ? stride != continuation : stride != 0 && stride < least) return {};
    if (axis != std::exchange(last_axis, axis)) array.strides[axis] = stride;
    continuation = stride * operand.sizes[d];
    least = std::max(least, stride);
  }
  return array;
}

// For a row-major operand, which may be absent or empty.
Array dense_array(const Operand& operand, int dim, int64_t inner) {
  if (!operand.present() || operand.numel == 0) return {};
  return {operand.as<std::byte>(), operand.dtype, {operand.sizes[dim] * inner, inner, 1}};
}

}  // namespace

void scan(const CallOf<kernel::Scan>& call) {
  const auto& params = call.params;
  const Operand &result = call.out.result, &source = call.in.source;
  if (result.numel == 0) return;
  const int dim = params.dim;
  const DType dtype = compute_type(result.dtype);
  int64_t slabs = 1, inner = 1;
  for (int d = 0; d < result.ndim; ++d) {
    if (d != dim) (d < dim ? slabs : inner) *= result.sizes[d];
  }
  std::optional<DenseCopy> dense_source, dense_links;
  std::optional<Array> terms = as_array(source, dim);
  if (!terms && source.dtype == result.dtype) {
    copy_operand(result, source);
    terms = dense_array(result, dim, inner);
  } else if (!terms) {
    terms = dense_array(dense_source.emplace(source, source.dtype).read(), dim, inner);
  }
  Operand links = call.in.links;
  if (links.numel > 0 && (links.dtype != dtype || !is_row_major(links))) {
    links = dense_links.emplace(links, dtype).read();
  }
  const Piece all{dense_array(result, dim, inner),
                  *terms,
                  dense_array(links, dim, inner),
                  dense_array(call.out.positions, dim, inner),
                  {slabs, result.sizes[dim], inner},
                  0,
                  params.reversed,
                  false};
  if (dtype == DType::Float32) scan_all<float>(params.scan, dtype, all);
  if (dtype == DType::Float64) scan_all<double>(params.scan, dtype, all);
  if (dtype == DType::Int64) scan_all<int64_t>(params.scan, dtype, all);
}

}  // namespace steppe::detail::cpu::STEPPE_SIMD

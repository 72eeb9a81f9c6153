#include "steppe/backend/cpu/kernels/loops/move.h"

#include <algorithm>
#include <utility>

#include "steppe/backend/cpu/kernels/loops/box_walk.h"
#include "steppe/backend/cpu/kernels/loops/convert.h"
#include "steppe/backend/cpu/kernels/simd/memory_traffic.h"

namespace steppe::detail::cpu::STEPPE_SIMD {
namespace {

using Axis = Box::Axis;

constexpr int64_t kVectorBytes = kLanes<std::uint8_t>;
// From here the C library's string instructions, which need not read the target, are faster.
constexpr int64_t kLibraryBytes = 16384;

// N elements that lie kStep apart, which is -1, 1 or 2. Reads nothing outside their span.
template <int kStep, class T, int... kLane>
HWY_INLINE auto read_pack(const T* source, std::integer_sequence<int, kLane...> /*lanes*/) {
  constexpr int N = sizeof...(kLane);
  using P = Pack<T, N>;
  if constexpr (kStep == 1 || N == 1) {
    return P::load(source);
  } else if constexpr (kStep == -1) {
    const typename P::Lanes forward = P::load(source - (N - 1));
    return __builtin_shufflevector(forward, forward, (N - 1 - kLane)...);
  } else {
    return __builtin_shufflevector(P::load(source), P::load(source + N - 1),
                                   (2 * kLane + (2 * kLane >= N))...);
  }
}

// Not every target shuffles narrow lanes across a whole vector.
template <class T, int kStep>
constexpr int kWidestPack = sizeof(T) >= 4 || kStep == 0 || kStep == 1
                                ? kLanes<T>
                                : std::min<int64_t>(kVectorBytes, 32) / sizeof(T);

// Rows of at least N elements, which lie kStep apart in the source. The last pack of a row overlaps
// the one before it, so no row needs a mask or a scalar tail.
template <class T, int kStep, int N = kWidestPack<T, kStep>>
HWY_INLINE void write_rows(T* target, const T* source, int64_t length, const Axis rows) {
  if constexpr (N > 1) {
    if (length < N) return write_rows<T, kStep, N / 2>(target, source, length, rows);
  }
  using P = Pack<T, N>;
  const int64_t last = length - N;
  for (int64_t row = 0; row < rows.size; ++row) {
    const T* from = source + row * rows.source_stride;
    T* to = target + row * rows.target_stride;
    const T first = *from;
    const auto read = [&](int64_t i) -> typename P::Lanes {
      if constexpr (kStep == 0) {
        return typename P::Lanes{} + first;
      } else {
        return read_pack<kStep>(from + i * kStep, std::make_integer_sequence<int, N>());
      }
    };
    const typename P::Lanes tail = read(last);
    if constexpr (N == kWidestPack<T, kStep>) {
      for (int64_t i = 0; i < last; i += N) P::store(to + i, read(i));
    } else if constexpr (N > 1) {
      P::store(to, read(0));
    }
    P::store(to + last, tail);
  }
}

// Beyond L2, the string instructions keep too few cache lines in flight.
void copy_far(std::uint8_t* target, const std::uint8_t* source, int64_t bytes) {
  constexpr int64_t kAhead = 4096, kBeyondL2 = int64_t{1} << 20;
  const int64_t in_vectors = HWY_ARCH_X86 && bytes >= kBeyondL2 ? bytes - kAhead : 0;
  const bool prefetches = streams_need_prefetch();
  int64_t done = 0;
  for (; done < in_vectors; done += kCacheLine) {
    if (prefetches) {
      __builtin_prefetch(source + done + kAhead);
      __builtin_prefetch(target + done + kAhead);
    }
    for (int64_t i = 0; i < kCacheLine; i += kVectorBytes) {
      using P = Pack<std::uint8_t, kVectorBytes>;
      P::store(target + done + i, P::load(source + done + i));
    }
  }
  std::memcpy(target + done, source + done, bytes - done);
}

void copy_rows(void* target, const void* source, int64_t length, Axis rows, int64_t element_bytes) {
  auto* to = static_cast<std::uint8_t*>(target);
  const auto* from = static_cast<const std::uint8_t*>(source);
  const int64_t bytes = length * element_bytes;
  rows.target_stride *= element_bytes;
  rows.source_stride *= element_bytes;
  if (bytes < kLibraryBytes) {
    return write_rows<std::uint8_t, 1>(to, from, bytes, rows);
  }
  for (int64_t row = 0; row < rows.size; ++row) {
    copy_far(to + row * rows.target_stride, from + row * rows.source_stride, bytes);
  }
}

template <class T>
HWY_INLINE void move_strided(T* target, int64_t target_stride, const T* source,
                             int64_t source_stride, int64_t count) {
  const Tag<T> d;
  int64_t i = 0;
  if (target_stride == 1 && (source_stride == 3 || source_stride == 4)) {
    // The last element is left over, since the gap after it may lie outside the buffer.
    for (; i + kLanes<T> < count; i += kLanes<T>) {
      Native<T> wanted, second, third, fourth;
      const T* from = source + i * source_stride;
      if (source_stride == 3) {
        hn::LoadInterleaved3(d, from, wanted, second, third);
      } else {
        hn::LoadInterleaved4(d, from, wanted, second, third, fourth);
      }
      hn::StoreU(wanted, d, target + i);
    }
  }
  // Plain loads and stores: gather and scatter instructions are no faster, and often slower.
#pragma GCC unroll 4
  for (; i < count; ++i) target[i * target_stride] = source[i * source_stride];
}

// For any plane but one of contiguous rows. A source stride may be negative.
template <class T>
void move_rows(T* target, const T* source, Axis columns, Axis rows) {
  if (columns.target_stride == 1) {
    if (columns.source_stride == 0) return write_rows<T, 0>(target, source, columns.size, rows);
    if (columns.source_stride == 2) return write_rows<T, 2>(target, source, columns.size, rows);
    if (columns.source_stride == -1) return write_rows<T, -1>(target, source, columns.size, rows);
  }
  if (columns.size < 16 && rows.size > columns.size) std::swap(columns, rows);
  for (int64_t row = 0; row < rows.size; ++row) {
    move_strided(target + row * rows.target_stride, columns.target_stride,
                 source + row * rows.source_stride, columns.source_stride, columns.size);
  }
}

// `columns` is the axis along which the target is densest.
void move_plane(std::byte* target, const std::byte* source, Axis columns, Axis rows,
                int64_t element_bytes) {
  if (columns.target_stride == 1) {
    if (columns.source_stride == 1) {
      return copy_rows(target, source, columns.size, rows, element_bytes);
    }
    const bool interleaves = columns.size <= 4 && rows.target_stride == columns.size;
    if (rows.source_stride == 1 && (columns.source_stride != 0 || interleaves)) {
      return transpose(target, rows.target_stride, source, columns.source_stride, columns.size,
                       rows.size, element_bytes);
    }
  }
  with_bits_of(element_bytes, [&]<class T>(T) {
    move_rows(reinterpret_cast<T*>(target), reinterpret_cast<const T*>(source), columns, rows);
  });
}

// For boxes of many short axes: the inner ones become one loop over a table of offsets.
void move_by_table(void* target, const void* source, const Box& box, int64_t element_bytes) {
  constexpr int64_t kEntries = 64;
  int inner = 0;
  for (int64_t n = 1; inner < box.rank && n * box.axes[inner].size <= kEntries; ++inner) {
    n *= box.axes[inner].size;
  }
  int64_t targets[kEntries], sources[kEntries], count = 0;
  for_each_position(box.axes, inner, [&](int64_t to, int64_t from) {
    targets[count] = to;
    sources[count++] = from;
  });
  with_bits_of(element_bytes, [&, count]<class T>(T) {
    for_each_position(box.axes + inner, box.rank - inner, [&](int64_t to, int64_t from) {
      T* out = static_cast<T*>(target) + to;
      const T* in = static_cast<const T*>(source) + from;
      for (int64_t i = 0; i < count; ++i) out[targets[i]] = in[sources[i]];
    });
  });
}

}  // namespace

void fill(void* target, const void* element, int64_t count, int64_t element_bytes) {
  with_bits_of(element_bytes, [&]<class T>(T) {
    T value;
    std::memcpy(&value, element, sizeof(T));
    if (count * element_bytes >= kLibraryBytes && (value == 0 || sizeof(T) == 1)) {
      std::memset(target, static_cast<int>(value), count * sizeof(T));
    } else if (count > 0) {
      write_rows<T, 0>(static_cast<T*>(target), &value, count, {1, 0, 0});
    }
  });
}

void move_line(void* target, int64_t target_stride, const void* source, int64_t source_stride,
               int64_t count, int64_t element_bytes) {
  if (count <= 0) return;
  if (target_stride == 1 && source_stride == 1) {
    return copy_rows(target, source, count, {1, 0, 0}, element_bytes);
  }
  if (target_stride == 1 && source_stride == 0) return fill(target, source, count, element_bytes);
  with_bits_of(element_bytes, [&]<class T>(T) {
    move_rows(static_cast<T*>(target), static_cast<const T*>(source),
              {count, target_stride, source_stride}, {1, 0, 0});
  });
}

void move_box(void* target, const void* source, const Box& box, int64_t element_bytes) {
  auto* to = static_cast<std::byte*>(target);
  const auto* from = static_cast<const std::byte*>(source);
  const Axis* axes = box.axes;
  if (box.rank <= 1) {
    const Axis line = box.rank == 1 ? axes[0] : Axis{1, 1, 1};
    return move_line(to, line.target_stride, from, line.source_stride, line.size, element_bytes);
  }
  if (shuffle_short_rows(target, source, box, element_bytes)) return;
  int columns = 0;
  for (int axis = 1; axis < box.rank; ++axis) {
    if (axes[axis].target_stride < axes[columns].target_stride) columns = axis;
  }
  if (box.rank == 2) return move_plane(to, from, axes[columns], axes[1 - columns], element_bytes);
  if (transpose_runs(target, source, box, element_bytes)) return;

  // The plane's other axis is the one that makes it a transpose, or else the longest.
  constexpr int64_t kWorthACall = 32;
  int rows = -1;
  for (int axis = 0; axis < box.rank; ++axis) {
    if (axis == columns) continue;
    if (rows < 0 || axes[axis].size > axes[rows].size) rows = axis;
    if (axes[axis].source_stride == 1 && axes[columns].source_stride > 1 &&
        axes[axis].size * axes[columns].size >= kWorthACall) {
      rows = axis;
      break;
    }
  }
  if (axes[rows].size * axes[columns].size < kWorthACall) {
    return move_by_table(target, source, box, element_bytes);
  }
  Axis others[kMaxDims];
  int other_count = 0;
  for (int axis = 0; axis < box.rank; ++axis) {
    if (axis != columns && axis != rows) others[other_count++] = axes[axis];
  }
  for_each_position(others, other_count, [&](int64_t target_offset, int64_t source_offset) {
    move_plane(to + target_offset * element_bytes, from + source_offset * element_bytes,
               axes[columns], axes[rows], element_bytes);
  });
}

}  // namespace steppe::detail::cpu::STEPPE_SIMD

#include <algorithm>
#include <bit>
#include <utility>

#include "steppe/backend/cpu/kernels/loops/box_walk.h"
#include "steppe/backend/cpu/kernels/loops/convert.h"
#include "steppe/backend/cpu/kernels/loops/zip.h"
#include "steppe/backend/cpu/kernels/simd/memory_traffic.h"
#include "steppe/backend/cpu/runtime/allocator.h"

namespace steppe::detail::cpu::STEPPE_SIMD {
namespace {

// target[c * target_stride + r] = source[r * source_stride + c]
template <class T>
struct Plane {
  T* target;
  int64_t target_stride;
  const T* source;
  int64_t source_stride;
  int64_t rows, columns;
};

// `next_target` and `next_source` give the rows' addresses in turn.
template <class T, int N, bool kStream, class Targets, class Sources>
HWY_INLINE void transpose_square(Targets next_target, Sources next_source) {
  using P = Pack<T, N>;
  typename P::Lanes rows[N];
#pragma GCC unroll 16
  for (int i = 0; i < N; ++i) rows[i] = P::load(next_source());
  transpose_registers<T, N>(rows);
#pragma GCC unroll 16
  for (int i = 0; i < N; ++i) {
    if constexpr (kStream) {
      hn::Stream(std::bit_cast<Native<T>>(rows[i]), Tag<T>(), next_target());
    } else {
      P::store(next_target(), rows[i]);
    }
  }
}

constexpr int64_t kAhead = 4 * kCacheLine;

// Steps through evenly spaced rows. With kFetch it asks for what lies `ahead` bytes past each: the
// rows are too many and too short for the hardware's prefetchers.
template <class T, bool kFetch>
struct EvenRows {
  T* row;
  int64_t stride, ahead;

  HWY_INLINE T* operator()() {
    if constexpr (kFetch) prefetch_ahead(row, ahead);
    return std::exchange(row, row + stride);
  }
};

// Both sides are at least N. Squares at the edges overlap their neighbours.
template <class T, int N>
void transpose_squares(const Plane<T> p) {
  constexpr int64_t kBand = 64;  // source rows that are read together
  constexpr bool kFetch = N * sizeof(T) >= kCacheLine / 2;
  // A tile is followed by the one below it.
  const int64_t source_ahead = std::min(p.rows, kBand) * p.source_stride * int64_t{sizeof(T)};
  for (int64_t band = 0; band < p.rows; band += kBand) {
    const int64_t band_end = std::min(band + kBand, p.rows);
    for (int64_t column = 0; column < p.columns; column += N) {
      const int64_t c = std::min(column, p.columns - N);
      for (int64_t row = band; row < band_end; row += N) {
        const int64_t r = std::min(row, p.rows - N);
        transpose_square<T, N, false>(
            EvenRows<T, kFetch>{p.target + c * p.target_stride + r, p.target_stride, kAhead},
            EvenRows<const T, kFetch>{p.source + r * p.source_stride + c, p.source_stride,
                                      source_ahead});
      }
    }
  }
}

// The rows make whole cache lines of the target. Each line is stored at one go, because one that
// leaves the core in parts costs many times as much.
template <class T>
void stream_squares(const Plane<T> p) {
  constexpr int N = kLanes<T>;
  constexpr int64_t kLine = kCacheLine / sizeof(T);
  for (int64_t column = 0; column < p.columns; column += N) {
    const int64_t c = std::min(column, p.columns - N);
    for (int64_t row = 0; row < p.rows; row += kLine) {
      const auto sources = [&](int64_t r) {
        return EvenRows<const T, true>{p.source + r * p.source_stride + c, p.source_stride, kAhead};
      };
      T* target = p.target + c * p.target_stride + row;
      if constexpr (N == kLine) {
        transpose_square<T, N, true>(EvenRows<T, false>{target, p.target_stride, 0}, sources(row));
      } else {
        alignas(64) T lines[N * kLine];
        for (int64_t r = 0; r < kLine; r += N) {
          transpose_square<T, N, false>(EvenRows<T, false>{lines + r, kLine, 0}, sources(row + r));
        }
        for (const T* line = lines; line < lines + N * kLine; line += kLine) {
          for (int64_t r = 0; r < kLine; r += N) {
            hn::Stream(hn::Load(Tag<T>(), line + r), Tag<T>(), target + r);
          }
          target += p.target_stride;
        }
      }
    }
  }
}

// The sides of the squares, which are powers of two.
template <class T>
constexpr int kWidestSquare = sizeof(T) >= 4 ? kLanes<T> : 16 / sizeof(T);
template <class T>
constexpr int kNarrowestSquare = sizeof(T) == 8 ? 2 : 4;

// Calls body.template operator()<N>() with the widest square that fits.
template <class T, int N = kWidestSquare<T>, class Body>
HWY_INLINE void with_square(int64_t shorter, const Body& body) {
  if constexpr (N > kNarrowestSquare<T>) {
    if (shorter < N) return with_square<T, N / 2>(shorter, body);
  }
  body.template operator()<N>();
}

// Two to four source rows, of at least a vector each, into a dense target.
template <class T>
void interleave(const Plane<T> p) {
  const Tag<T> d;
  for (int64_t column = 0; column < p.columns; column += kLanes<T>) {
    const int64_t c = std::min(column, p.columns - kLanes<T>);
    const auto row = [&](int64_t r) { return hn::LoadU(d, p.source + r * p.source_stride + c); };
    T* target = p.target + c * p.rows;
    if (p.rows == 2) {
      hn::StoreInterleaved2(row(0), row(1), d, target);
    } else if (p.rows == 3) {
      hn::StoreInterleaved3(row(0), row(1), row(2), d, target);
    } else {
      hn::StoreInterleaved4(row(0), row(1), row(2), row(3), d, target);
    }
  }
}

// A dense source of two to four columns, each at least a vector long.
template <class T>
void deinterleave(const Plane<T> p) {
  const Tag<T> d;
  for (int64_t row = 0; row < p.rows; row += kLanes<T>) {
    const int64_t r = std::min(row, p.rows - kLanes<T>);
    const auto put = [&](int64_t c, Native<T> column) {
      hn::StoreU(column, d, p.target + c * p.target_stride + r);
    };
    const T* source = p.source + r * p.columns;
    Native<T> first, second, third, fourth;
    if (p.columns == 2) {
      hn::LoadInterleaved2(d, source, first, second);
    } else if (p.columns == 3) {
      hn::LoadInterleaved3(d, source, first, second, third);
      put(2, third);
    } else {
      hn::LoadInterleaved4(d, source, first, second, third, fourth);
      put(2, third);
      put(3, fourth);
    }
    put(0, first);
    put(1, second);
  }
}

template <class T>
void transpose_plane(const Plane<T>& p) {
  const int64_t shorter = std::min(p.rows, p.columns);
  if (shorter >= 2 && shorter <= 4 && shorter < kWidestSquare<T>) {
    if (p.columns >= kLanes<T> && p.target_stride == p.rows) return interleave(p);
    if (p.rows >= kLanes<T> && p.source_stride == p.columns) return deinterleave(p);
  }
  if (shorter >= kNarrowestSquare<T>) {
    return with_square<T>(shorter, [&]<int N> { transpose_squares<T, N>(p); });
  }
  for (int64_t i = 0; i < shorter; ++i) {
    if (p.rows == shorter) {
      move_line(p.target + i, p.target_stride, p.source + i * p.source_stride, 1, p.columns,
                sizeof(T));
    } else {
      move_line(p.target + i * p.target_stride, 1, p.source + i, p.source_stride, p.rows,
                sizeof(T));
    }
  }
}

// Axes along which one side of a box is contiguous, innermost first.
struct Run {
  int64_t Box::Axis::*stride;
  Box::Axis axes[5] = {};  // each at least doubles the length, and 16 is enough
  int rank = 0;
  int64_t length = 1;

  // Takes the axis that continues the run out of `rest`, if there is one.
  bool grow(Box& rest) {
    for (Box::Axis* axis = rest.axes; axis < rest.axes + rest.rank; ++axis) {
      if (axis->*stride != length) continue;
      axes[rank++] = *axis;
      length *= axis->size;
      std::copy(axis + 1, rest.axes + rest.rank--, axis);
      return true;
    }
    return false;
  }

  // Where each of its elements lies on the other side.
  void list(int64_t* offsets, int64_t Box::Axis::*other_stride) const {
    offsets[0] = 0;
    int64_t count = 1;
    for (int axis = 0; axis < rank; count *= axes[axis++].size) {
      const int64_t step = axes[axis].*other_stride;
      for (int64_t j = 0; j < count; ++j) {
        for (int64_t i = 1, offset = offsets[j]; i < axes[axis].size; ++i) {
          offsets[i * count + j] = offset += step;
        }
      }
    }
  }
};

template <class T>
bool transpose_runs(T* target, const T* source, const Box& box) {
  Box rest;
  rest.rank = box.rank;
  std::copy_n(box.axes, box.rank, rest.axes);
  Run rows{&Box::Axis::target_stride}, columns{&Box::Axis::source_stride};
  if (!rows.grow(rest) || rows.axes[0].source_stride == 1 || !columns.grow(rest)) return false;
  const auto grow = [&](Run& run) { return run.length < kWidestSquare<T> && run.grow(rest); };
  while (rows.length < columns.length ? grow(rows) || grow(columns) : grow(columns) || grow(rows)) {
  }
  const int64_t shorter = std::min(rows.length, columns.length);
  if (rows.rank + columns.rank == 2 || shorter < kNarrowestSquare<T>) return false;

  const Scratch<int64_t, 8192> offsets(rows.length + columns.length);
  int64_t *source_rows = offsets.data(), *target_rows = source_rows + rows.length;
  rows.list(source_rows, columns.stride);
  columns.list(target_rows, rows.stride);
  with_square<T>(shorter, [&, height = rows.length, width = columns.length]<int N> {
    for_each_position(rest.axes, rest.rank, [&](int64_t to, int64_t from) {
      for (int64_t row = 0; row < height; row += N) {
        for (int64_t column = 0; column < width; column += N) {
          const int64_t r = std::min(row, height - N), c = std::min(column, width - N);
          transpose_square<T, N, false>(
              [base = target + to + r, next = target_rows + c]() mutable { return base + *next++; },
              [base = source + from + c, next = source_rows + r]() mutable {
                return base + *next++;
              });
        }
      }
    });
  });
  return true;
}

}  // namespace

bool transpose_runs(void* target, const void* source, const Box& box, int64_t element_bytes) {
  bool done = false;
  with_bits_of(element_bytes, [&]<class T>(T) {
    done = transpose_runs(static_cast<T*>(target), static_cast<const T*>(source), box);
  });
  return done;
}

void transpose(void* target, int64_t target_stride, const void* source, int64_t source_stride,
               int64_t rows, int64_t columns, int64_t element_bytes) {
  with_bits_of(element_bytes, [&]<class T>(T) {
    transpose_plane(Plane<T>{static_cast<T*>(target), target_stride, static_cast<const T*>(source),
                             source_stride, rows, columns});
  });
}

void stream_transposed(void* target, int64_t target_stride, const void* source,
                       int64_t source_stride, int64_t rows, int64_t columns,
                       int64_t element_bytes) {
  with_bits_of(element_bytes, [&]<class T>(T) {
    if constexpr (sizeof(T) >= 4) {
      stream_squares<T>({static_cast<T*>(target), target_stride, static_cast<const T*>(source),
                         source_stride, rows, columns});
    }
  });
}

}  // namespace steppe::detail::cpu::STEPPE_SIMD

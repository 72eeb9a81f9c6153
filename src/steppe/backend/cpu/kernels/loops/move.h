#pragma once

#include <cstddef>

#include "steppe/backend/cpu/kernels/simd/simd.h"

// Rearranges elements of one size, bit for bit. Source and target do not overlap.
namespace steppe::detail::cpu::STEPPE_SIMD {

// N elements in one register, at any alignment. Unlike a Highway vector it comes in every width.
template <class T, int N>
struct Pack {
  using Lanes [[gnu::vector_size(N * sizeof(T)), gnu::aligned(1), gnu::may_alias]] = T;

  static Lanes load(const void* source) { return *static_cast<const Lanes*>(source); }
  static void store(void* target, Lanes value) { *static_cast<Lanes*>(target) = value; }
};

// Calls body(T()) with the unsigned integer type of that size.
template <class Body>
HWY_INLINE void with_bits_of(int64_t element_bytes, const Body& body) {
  if (element_bytes == 4) return body(std::uint32_t());
  if (element_bytes == 8) return body(std::uint64_t());
  if (element_bytes == 2) return body(std::uint16_t());
  return body(std::uint8_t());
}

// The geometry of a copy, innermost axis first. Strides count elements.
struct Box {
  struct Axis {
    int64_t size, target_stride, source_stride;
  };

  // Adds an axis outside the others, merging it with the last one where the strides allow.
  void add(int64_t size, int64_t target_stride, int64_t source_stride) {
    if (size == 1) return;
    count *= size;
    if (rank > 0) {
      Axis& last = axes[rank - 1];
      if (target_stride == last.size * last.target_stride &&
          source_stride == last.size * last.source_stride) {
        last.size *= size;
        return;
      }
    }
    axes[rank++] = {size, target_stride, source_stride};
  }

  int rank = 0;
  int64_t count = 1;
  Axis axes[kMaxDims];
};

// For boxes that fit the cache, or whose two sides agree on the order of the axes.
void move_box(void* target, const void* source, const Box& box, int64_t element_bytes);

// Writes `count` contiguous copies of one element.
void fill(void* target, const void* element, int64_t count, int64_t element_bytes);

// Moves `count` elements along one axis.
void move_line(void* target, int64_t target_stride, const void* source, int64_t source_stride,
               int64_t count, int64_t element_bytes);

// `transpose` for elements of 4 or 8 bytes, storing around the cache. The target's rows are whole
// cache lines, and there are at least 16 of them. The caller ends with hwy::FlushStream.
void stream_transposed(void* target, int64_t target_stride, const void* source,
                       int64_t source_stride, int64_t rows, int64_t columns, int64_t element_bytes);

}  // namespace steppe::detail::cpu::STEPPE_SIMD

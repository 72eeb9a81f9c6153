#pragma once

#include "steppe/backend/cpu/kernels/simd/simd.h"

// Winograd's transforms for square tiles of 2 or 4 outputs a side. A tile's patch of input, two
// larger a side, becomes as many points, at each of which the convolution is one product. Vectors
// run along channels, whose count is a whole number of them.
namespace steppe::detail::cpu::STEPPE_SIMD {

inline constexpr int kMostPoints = 36;

// One tile's pixels in a staged block, in row-major order.
template <class T>
struct TilePixels {
  T* operator[](int i) const { return staged + index[i] * stride; }

  T* staged;
  int64_t stride;
  const int* index;
};

// One row of values for each point.
template <class T>
struct PointRows {
  PointRows operator+(int64_t offset) const { return {data + offset, stride}; }
  T* operator[](int point) const { return data + point * stride; }

  T* data;
  int64_t stride;
};

// 3x3 filters whose output channels are contiguous.
template <class T>
struct PackedFilters {
  T* data;
  int64_t depth, width;  // input and output channels
  int64_t depth_stride, tap_stride;
};

template <class T>
void transform_input(int tile, TilePixels<T> patch, int64_t channels, PointRows<T> points);
template <class T>
void transform_gradient(int tile, TilePixels<T> pixels, int64_t channels, PointRows<T> points);
template <class T>
void restore_output(int tile, PointRows<T> points, int64_t channels, const T* bias,
                    TilePixels<T> pixels);

// At each point the filters are a dense matrix of depth by width.
template <class T>
void transform_filters(int tile, const PackedFilters<T>& filters, PointRows<T> points);
template <class T>
void restore_filters(int tile, PointRows<T> points, const PackedFilters<T>& filters, bool add);

}  // namespace steppe::detail::cpu::STEPPE_SIMD

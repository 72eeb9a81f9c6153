#pragma once

#include "steppe/backend/cpu/kernels/simd/simd.h"

namespace steppe::detail::cpu::STEPPE_SIMD {

// A strided matrix of any dtype. Its user knows the sizes.
struct Matrix {
  Matrix() = default;
  Matrix(void* first, DType type, int64_t rows_apart, int64_t columns_apart)
      : data(static_cast<std::byte*>(first)),
        row_stride(rows_apart),
        column_stride(columns_apart),
        dtype(type),
        element_bytes(static_cast<int>(element_size(type))) {}
  // Row-major working memory.
  template <class T>
  Matrix(T* first, int64_t rows_apart) : Matrix(first, dtype_of<T>, rows_apart, 1) {}

  Matrix shifted(int64_t elements) const {
    Matrix result = *this;
    result.data += elements * element_bytes;
    return result;
  }
  Matrix from(int64_t row, int64_t column) const {
    return shifted(row * row_stride + column * column_stride);
  }
  Matrix with_strides(int64_t rows_apart, int64_t columns_apart) const {
    Matrix result = *this;
    result.row_stride = rows_apart;
    result.column_stride = columns_apart;
    return result;
  }
  Matrix transposed() const { return with_strides(column_stride, row_stride); }

  template <class T>
  T* as() const {
    return reinterpret_cast<T*>(data);
  }
  // Whether its rows can be read and written as vectors of T.
  template <class T>
  bool has_rows_of() const {
    return dtype == dtype_of<T> && column_stride == 1;
  }

  std::byte* data = nullptr;
  int64_t row_stride = 0;
  int64_t column_stride = 0;
  DType dtype = DType::Float32;
  int element_bytes = 0;
};

// Copies between any strides and dtypes.
void copy_matrix(const Matrix& target, const Matrix& source, int64_t rows, int64_t columns);

// Copies `count` matrices, none of them empty. Each side has its own step from one to the next.
void copy_items(const Matrix& target, int64_t target_step, const Matrix& source,
                int64_t source_step, int64_t rows, int64_t columns, int64_t count);

// Copies into rows that are padded with zeros to whole vectors, and returns their stride.
template <class T>
int64_t pack_panel(T* panel, const Matrix& source, int64_t rows, int64_t columns) {
  const int64_t stride = round_up(columns, kLanes<T>);
  if (stride != columns) {
    for (int64_t row = 1; row <= rows; ++row) {
      hn::StoreU(hn::Zero(Tag<T>()), Tag<T>(), panel + row * stride - kLanes<T>);
    }
  }
  // Long columns come from far memory, and the prefetchers follow only so many of them at once.
  constexpr int64_t kStreams = 16;
  const bool streams = source.column_stride > 1 && source.row_stride == 1 && rows >= 256;
  const int64_t band = streams ? kStreams : columns;
  for (int64_t j = 0; j < columns; j += band) {
    copy_matrix(Matrix(panel + j, stride), source.from(0, j), rows,
                band < columns - j ? band : columns - j);
  }
  return stride;
}

// pack_panel for every kPanelColumns columns in turn, into aligned memory. Where the rows of `b`
// are contiguous it reads them whole, as the prefetchers like.
template <class T>
void pack_panels(T* panels, const Matrix& b, int64_t depth, int64_t columns);

// A stride of at least `count` elements whose multiples do not crowd into a few cache sets.
template <class T>
constexpr int64_t spread_stride(int64_t count) {
  constexpr int64_t kLine = 64 / sizeof(T);
  return count < 8 * kLine ? count : (ceil_div(count, kLine) | 1) * kLine;
}

}  // namespace steppe::detail::cpu::STEPPE_SIMD

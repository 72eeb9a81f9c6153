#include "steppe/backend/cpu/kernels/gemm/matrix.h"

#include <algorithm>

#include "steppe/backend/cpu/kernels/gemm/panel.h"
#include "steppe/backend/cpu/kernels/loops/convert.h"
#include "steppe/backend/cpu/kernels/loops/move.h"

namespace steppe::detail::cpu::STEPPE_SIMD {

void copy_matrix(const Matrix& target, const Matrix& source, int64_t rows, int64_t columns) {
  if (rows == 0 || columns == 0) return;
  if (target.dtype == source.dtype) {
    Box box;
    box.add(columns, target.column_stride, source.column_stride);
    box.add(rows, target.row_stride, source.row_stride);
    return move_box(target.data, source.data, box, target.element_bytes);
  }
  const bool has_rows = target.column_stride == 1 && source.column_stride == 1;
  if (has_rows && target.row_stride == columns && source.row_stride == columns) {
    return convert(target.data, target.dtype, source.data, source.dtype, rows * columns);
  }
  if (has_rows && columns >= 2 * kLanes<float>) {
    for (int64_t row = 0; row < rows; ++row) {
      convert(target.from(row, 0).data, target.dtype, 1, source.from(row, 0).data, source.dtype, 1,
              columns);
    }
    return;
  }
  const int64_t sizes[] = {rows, columns};
  const int64_t target_strides[] = {target.row_stride, target.column_stride};
  const int64_t source_strides[] = {source.row_stride, source.column_stride};
  copy_operand({target.data, sizes, target_strides, rows * columns, 2, target.dtype},
               {source.data, sizes, source_strides, rows * columns, 2, source.dtype});
}

void copy_items(const Matrix& target, int64_t target_step, const Matrix& source,
                int64_t source_step, int64_t rows, int64_t columns, int64_t count) {
  if (target.dtype == source.dtype) {
    Box box;
    box.add(columns, target.column_stride, source.column_stride);
    box.add(rows, target.row_stride, source.row_stride);
    box.add(count, target_step, source_step);
    return move_box(target.data, source.data, box, target.element_bytes);
  }
  const int64_t sizes[] = {count, rows, columns};
  const int64_t target_strides[] = {target_step, target.row_stride, target.column_stride};
  const int64_t source_strides[] = {source_step, source.row_stride, source.column_stride};
  const int64_t numel = count * rows * columns;
  copy_operand({target.data, sizes, target_strides, numel, 3, target.dtype},
               {source.data, sizes, source_strides, numel, 3, source.dtype});
}

template <class T>
void pack_panels(T* panels, const Matrix& b, int64_t depth, int64_t columns) {
  constexpr int64_t kWidth = kPanelColumns<T>;
  const int64_t whole = b.has_rows_of<T>() ? columns - columns % kWidth : 0;
  constexpr int64_t kRowsAhead = 8;
  for (int64_t k = 0; k < depth; ++k) {
    const T* row = b.as<T>() + k * b.row_stride;
    for (int64_t j = 0; j < whole; j += kWidth) {
      for (int64_t i = 0; i < kWidth; i += kLanes<T>) {
        __builtin_prefetch(row + kRowsAhead * b.row_stride + j + i);
        hn::Store(hn::LoadU(Tag<T>(), row + j + i), Tag<T>(), panels + j * depth + k * kWidth + i);
      }
    }
  }
  for (int64_t j = whole; j < columns; j += kWidth) {
    pack_panel(panels + j * depth, b.from(0, j), depth, std::min(kWidth, columns - j));
  }
}

template void pack_panels(float*, const Matrix&, int64_t, int64_t);
template void pack_panels(double*, const Matrix&, int64_t, int64_t);
template void pack_panels(std::int32_t*, const Matrix&, int64_t, int64_t);
template void pack_panels(int64_t*, const Matrix&, int64_t, int64_t);

}  // namespace steppe::detail::cpu::STEPPE_SIMD

#include "steppe/backend/cpu/kernels/linalg/triangular.h"

#include "steppe/backend/calls/linalg.h"
#include "steppe/backend/cpu/kernels/gemm/gemm.h"
#include "steppe/backend/cpu/kernels/linalg/batch.h"

namespace steppe::detail::cpu::STEPPE_SIMD {
namespace {

// Forward or back substitution on kWidth vectors a row. a(i, j) and x(i, v) give vectors.
template <int kWidth, class T, class Coefficients, class Unknowns>
HWY_INLINE void substitute(const Coefficients& a, TriangleParams triangle, int64_t n,
                           const Unknowns& x) {
  const int64_t first = triangle.upper ? n - 1 : 0, step = triangle.upper ? -1 : 1;
  for (int64_t done = 0, i = first; done < n; ++done, i += step) {
    Vec<T> sums[kWidth];
#pragma GCC unroll 8
    for (int v = 0; v < kWidth; ++v) sums[v] = x(i, v);
    for (int64_t j = first; j != i; j += step) {
      const Vec<T> coefficient = a(i, j);
#pragma GCC unroll 8
      for (int v = 0; v < kWidth; ++v) sums[v] = fnma(coefficient, x(j, v), sums[v]);
    }
#pragma GCC unroll 8
    for (int v = 0; v < kWidth; ++v) x(i, v) = triangle.unit_diagonal ? sums[v] : sums[v] / a(i, i);
  }
}

// Vectors run along the rows of x, a strip of which is staged in L1.
template <class T>
void solve_leaf(const Matrix& a, TriangleParams triangle, const Matrix& x, int64_t n,
                int64_t columns) {
  constexpr int kWidth = 4;
  constexpr int64_t kVectors = 2 * kLeafOrder * kWidth;
  const int64_t strip = kVectors / n / kWidth * kWidth * kLanes<T>;
  const auto coefficient = [data = a.as<T>(), down = a.row_stride, across = a.column_stride](
                               int64_t i, int64_t j) {
    return Vec<T>(data[i * down + j * across]);
  };
  const int64_t grain = grain_for(strip * n * (n + 16) / 16);
  parallel_for(ceil_div(columns, strip), grain, [&](int64_t index, int64_t end) {
    Vec<T> staged[kVectors];
    T* const elements = reinterpret_cast<T*>(staged);
    for (; index < end; ++index) {
      const Matrix part = x.from(0, index * strip);
      const int64_t width = std::min(strip, columns - index * strip);
      const int64_t vectors = pack_panel(elements, part, n, width) / kLanes<T>;
      int64_t at = 0;
      const auto unknown = [&](int64_t i, int v) -> Vec<T>& {
        return staged[i * vectors + at + v];
      };
      for (; at + kWidth <= vectors; at += kWidth) {
        substitute<kWidth, T>(coefficient, triangle, n, unknown);
      }
      for (; at < vectors; ++at) substitute<1, T>(coefficient, triangle, n, unknown);
      copy_matrix(part, Matrix(elements, vectors * kLanes<T>), n, width);
    }
  });
}

template <class T>
void solve_interleaved(const Operand& a, TriangleParams triangle, const Operand& x) {
  const int64_t n = x.sizes[1], columns = x.sizes[2];
  for_each_group<T>(x.sizes[0], n * n * (columns + 2), [&](int64_t first, int64_t count) {
    const Interleaved<T> coefficients(a), unknowns(x);
    coefficients.load(a, first, count);
    unknowns.load(x, first, count);
    for (int64_t column = 0; column < columns; ++column) {
      substitute<1, T>(coefficients, triangle, n,
                       [&](int64_t i, int /*v*/) -> Vec<T>& { return unknowns(i, column); });
    }
    unknowns.store(x, first, count);
  });
}

}  // namespace

void subtract_product(const Matrix& c, const Matrix& a, const Matrix& b, int64_t rows,
                      int64_t columns, int64_t depth) {
  if (rows == 0 || columns == 0) return;
  Product product{c, a, b, c, rows, columns, depth, -1, 1};
  BatchAxes none;
  gemm(product, none);
}

void solve_in_place(const Matrix& a, TriangleParams triangle, const Matrix& x, int64_t n,
                    int64_t columns) {
  if (n <= kLeafOrder) {
    return (a.dtype == DType::Float64 ? solve_leaf<double> : solve_leaf<float>)(a, triangle, x, n,
                                                                                columns);
  }
  struct Rows {
    int64_t start, count;
  };
  Rows early{0, first_half(n)}, late{early.count, n - early.count};
  if (triangle.upper) std::swap(early, late);
  const Matrix known = x.from(early.start, 0), rest = x.from(late.start, 0);
  solve_in_place(a.from(early.start, early.start), triangle, known, early.count, columns);
  subtract_product(rest, a.from(late.start, early.start), known, late.count, columns, early.count);
  solve_in_place(a.from(late.start, late.start), triangle, rest, late.count, columns);
}

void solve_triangular(const CallOf<kernel::SolveTriangular>& call) {
  const auto triangle = call.params;
  const Operand &a = call.in.a, &x = call.out.x;
  if (x.numel == 0) return;
  const int64_t count = x.sizes[0], n = x.sizes[1], columns = x.sizes[2];
  if (suits_interleaving(count, n) && columns <= std::min<int64_t>(count, 16)) {
    return (a.dtype == DType::Float64 ? solve_interleaved<double>
                                      : solve_interleaved<float>)(a, triangle, x);
  }
  for_each_matrix(count, n * n * (columns + 8), [&](int64_t i) {
    solve_in_place(matrix_at(a, i), triangle, matrix_at(x, i), n, columns);
  });
}

}  // namespace steppe::detail::cpu::STEPPE_SIMD

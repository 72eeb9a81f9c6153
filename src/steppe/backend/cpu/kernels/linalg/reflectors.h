#pragma once

#include "steppe/backend/cpu/kernels/gemm/gemm.h"
#include "steppe/backend/cpu/kernels/linalg/lapack.h"

namespace steppe::detail::cpu::STEPPE_SIMD {

// Householder QR in panels, which leaves nearly all the work to matrix products. LAPACK takes the
// last 128 columns one at a time, and those may be all that a tall matrix has. Matrices are
// column-major with m rows, and the reflectors are stored as by geqrf.
template <class T>
class BlockReflectors {
 public:
  static constexpr int kPanel = 16;
  static bool suits(int64_t m, int64_t n) { return std::min(m, n) >= 3 * kPanel && m * n >= 16384; }

  // `columns` is the most that any operand has.
  BlockReflectors(int m, int columns)
      : m_(m), v_(int64_t{m} * kPanel), products_(int64_t{2} * kPanel * columns) {}

  void factorize(T* a, int n, T* tau) {
    static const Routine<T> geqrf("geqrf");
    for (int first = 0, k = std::min(m_, n); first < k; first += kPanel) {
      const int width = std::min(kPanel, k - first), next = first + width;
      workspace_([&](T* work, int length) {
        return geqrf(m_ - first, width, at(a, first, first), m_, tau + first, work, length);
      });
      reflect(a, tau, first, width, true, at(a, first, next), n - next);
    }
  }

  // c = q @ c, where q is the product of the first k reflectors. If c starts as the identity, each
  // panel leaves the columns before its own as they are.
  void multiply(const T* a, const T* tau, int k, T* c, int columns, bool is_identity) {
    for (int first = (k - 1) / kPanel * kPanel; first >= 0; first -= kPanel) {
      const int skipped = is_identity ? first : 0;
      reflect(a, tau, first, std::min(kPanel, k - first), false, at(c, first, skipped),
              columns - skipped);
    }
  }

 private:
  template <class Element>
  Element* at(Element* matrix, int64_t row, int64_t column) const {
    return matrix + column * m_ + row;
  }

  static void run(Product product) {
    BatchAxes none;
    gemm(product, none);
  }

  // A panel's product is I - v @ t @ v.T, with t upper triangular. Here each Matrix is the
  // transpose, and so row-major.
  void reflect(const T* a, const T* tau, int first, int width, bool transposed, T* c, int columns) {
    if (columns == 0) return;
    const int rows = m_ - first;
    for (int j = 0; j < width; ++j) {
      T* const vector = at(v_.data(), 0, j);
      std::fill_n(vector, j, T{0});
      vector[j] = 1;
      std::copy_n(at(a, first + j + 1, first + j), rows - j - 1, vector + j + 1);
    }
    const Matrix v(v_.data(), m_), target(c, m_), w(products_.data(), kPanel);
    T gram[kPanel][kPanel], t[kPanel][kPanel] = {};
    run({Matrix(gram[0], kPanel), v, v.transposed(), {}, width, width, rows});
    for (int j = 0; j < width; ++j) {
      t[j][j] = tau[first + j];
      for (int i = 0; i < j; ++i) {
        for (int l = i; l < j; ++l) t[i][j] -= t[i][l] * gram[l][j];
        t[i][j] *= t[j][j];
      }
    }
    const Matrix triangle(t[0], kPanel), scaled = w.from(columns, 0);
    run({w, target, v.transposed(), {}, columns, width, rows});
    run({scaled, w, transposed ? triangle : triangle.transposed(), {}, columns, width, width});
    run({target, scaled, v, target, columns, rows, width, -1, 1});
  }

  int m_;
  Scratch<T> v_, products_;
  Workspace<T> workspace_;
};

}  // namespace steppe::detail::cpu::STEPPE_SIMD

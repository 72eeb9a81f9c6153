// Singular values and eigenvalues, by LAPACK.

#include "steppe/backend/calls/linalg.h"
#include "steppe/backend/cpu/kernels/linalg/lapack.h"
#include "steppe/backend/cpu/kernels/linalg/reflectors.h"

namespace steppe::detail::cpu::STEPPE_SIMD {
namespace {

template <class T>
void symmetric_eigenvalues(const CallOf<kernel::Eigenvalues>& call, int64_t i, int64_t end) {
  static const Routine<T> syevd("syevd");
  const Operand &input = call.in.a, &vectors = call.out.vectors;
  const LapackShape shape(input, vectors.present() ? 2 : 0);
  const int n = shape.n, integer_count = 3 + 5 * n;
  const bool lower = call.params.symmetry == Symmetry::FromLower;
  const Scratch<T> own(vectors.present() ? 0 : shape.size);
  const Scratch<int> integers(integer_count);
  Workspace<T> workspace;
  for (; i < end; ++i) {
    T* const a = vectors.present() ? vectors.as<T>() + i * shape.size : own.data();
    load_columns(a, n, input, i);
    for (int64_t j = 0; j < n; ++j) {
      require_finite(call.params.op, a + j * n + (lower ? j : 0), lower ? n - j : j + 1, input, i);
    }
    const int info = workspace([&](T* work, int length) {
      return syevd(vectors.present() ? 'V' : 'N', lower ? 'L' : 'U', n, a, n,
                   call.out.values.as<T>() + i * n, work, length, integers.data(), integer_count);
    });
    if (info != 0) fail_in_batch(call.params.op, kNoConvergence, input, i);
  }
}

// LAPACK keeps a conjugate pair of vectors as two columns, of real and of imaginary parts.
template <class T>
void unpack_eigenvectors(T* target, const T* packed, const T* imaginary, int64_t n) {
  for (int64_t j = 0; j < n; ++j) {
    const T side = (imaginary[j] > 0) - (imaginary[j] < 0);
    const T* const first = packed + (side < 0 ? j - 1 : j) * n;
    for (int64_t row = 0; row < n; ++row) {
      *target++ = first[row];
      *target++ = side == 0 ? 0 : side * first[n + row];
    }
  }
}

template <class T>
void general_eigenvalues(const CallOf<kernel::Eigenvalues>& call, int64_t i, int64_t end) {
  static const Routine<T> geev("geev");
  const Operand &input = call.in.a, &vectors = call.out.vectors;
  const LapackShape shape(input);
  const int n = shape.n;
  const Scratch<T> a(shape.size), packed(vectors.present() ? shape.size : 1), real(n), imaginary(n);
  Workspace<T> workspace;
  for (; i < end; ++i) {
    require_finite(call.params.op, load_columns(a.data(), n, input, i), shape.size, input, i);
    const int info = workspace([&](T* work, int length) {
      return geev('N', vectors.present() ? 'V' : 'N', n, a.data(), n, real.data(), imaginary.data(),
                  packed.data(), 1, packed.data(), n, work, length);
    });
    if (info != 0) fail_in_batch(call.params.op, kNoConvergence, input, i);
    T* const values = call.out.values.as<T>() + 2 * i * n;
    for (int64_t j = 0; j < n; ++j) {
      values[2 * j] = real[j];
      values[2 * j + 1] = imaginary[j];
    }
    if (!vectors.present()) continue;
    unpack_eigenvectors(vectors.as<T>() + 2 * i * shape.size, packed.data(), imaginary.data(), n);
  }
}

// A long matrix is q @ r, or the transpose of that, and the small r has its singular values. This
// declines a matrix whose scale could have cost r its digits, which gesdd rescales first.
template <class T>
bool decompose_through_qr(const CallOf<kernel::SingularValues>& call, int64_t i) {
  static const Routine<T> gesdd("gesdd");
  const Operand &input = call.in.a, &u = call.out.u, &vh = call.out.vh;
  const LapackShape shape(input);
  const bool is_wide = shape.m < shape.n;
  const int m = std::max(shape.m, shape.n), k = shape.k;
  const int64_t square = int64_t{k} * k;
  const auto upright = [is_wide](const Matrix& x) { return is_wide ? x.transposed() : x; };
  const Scratch<T> a(shape.size), tau(k), r(square);
  copy_matrix(Matrix(a.data(), m), upright(matrix_at(input, i)).transposed(), k, m);
  require_finite(call.params.op, a.data(), shape.size, input, i);
  BlockReflectors<T> blocks(m, k);
  blocks.factorize(a.data(), k, tau.data());
  double squares = 0;
  for (int64_t j = 0; j < k; ++j) {
    std::fill_n(std::copy_n(a.data() + j * m, j + 1, r.data() + j * k), k - j - 1, T{0});
    for (int64_t row = 0; row <= j; ++row) squares += double{r[j * k + row]} * r[j * k + row];
  }
  if (!(squares > std::numeric_limits<T>::min() && squares < std::numeric_limits<T>::max())) {
    return false;
  }

  const Scratch<T> left(u.present() ? shape.size : 1), right(square);
  const Scratch<int> integers(int64_t{8} * k);
  if (u.present()) std::fill_n(left.data(), shape.size, T{0});
  const int info = Workspace<T>()([&](T* work, int length) {
    return gesdd(u.present() ? 'S' : 'N', k, k, r.data(), k, call.out.s.as<T>() + i * k,
                 left.data(), m, right.data(), k, work, length, integers.data());
  });
  if (info != 0) fail_in_batch(call.params.op, kNoConvergence, input, i);
  if (!u.present()) return true;
  blocks.multiply(a.data(), tau.data(), k, left.data(), k, false);
  const Matrix long_factor((is_wide ? vh : u).as<T>() + i * shape.size, shape.m);
  const Matrix short_factor((is_wide ? u : vh).as<T>() + i * square, k);
  copy_matrix(upright(long_factor), Matrix(left.data(), m), k, m);
  copy_matrix(upright(short_factor), Matrix(right.data(), k), k, k);
  return true;
}

}  // namespace

void singular_values(const CallOf<kernel::SingularValues>& call) {
  const Operand &input = call.in.a, &u = call.out.u, &vh = call.out.vh;
  share_batch(input, [&]<class T>(T, int64_t i, int64_t end) {
    static const Routine<T> gesdd("gesdd");
    const LapackShape shape(input, u.present() ? 5 : 0);
    const int m = shape.m, n = shape.n;
    const int u_columns = u.present() ? static_cast<int>(u.sizes[u.ndim - 1]) : 0;
    const int vh_rows = u.present() ? static_cast<int>(vh.sizes[vh.ndim - 2]) : 0;
    const char job = !u.present() ? 'N' : u_columns == m && vh_rows == n ? 'A' : 'S';
    const Scratch<T> a(shape.size);
    const Scratch<int> integers(int64_t{8} * shape.k);
    const bool is_long = job != 'A' && std::max(m, n) / 2 >= shape.k && shape.size >= 16384;
    Workspace<T> workspace;
    for (; i < end; ++i) {
      if (is_long && decompose_through_qr<T>(call, i)) continue;
      require_finite(call.params.op, load_columns(a.data(), m, input, i), shape.size, input, i);
      const int info = workspace([&](T* work, int length) {
        return gesdd(job, m, n, a.data(), m, call.out.s.as<T>() + i * shape.k,
                     u.as<T>() + i * m * u_columns, m, vh.as<T>() + i * vh_rows * n,
                     std::max(vh_rows, 1), work, length, integers.data());
      });
      if (info != 0) fail_in_batch(call.params.op, kNoConvergence, input, i);
    }
  });
}

void eigenvalues(const CallOf<kernel::Eigenvalues>& call) {
  share_batch(call.in.a, [&]<class T>(T, int64_t begin, int64_t end) {
    const bool is_general = call.params.symmetry == Symmetry::None;
    (is_general ? general_eigenvalues<T> : symmetric_eigenvalues<T>)(call, begin, end);
  });
}

}  // namespace steppe::detail::cpu::STEPPE_SIMD

// QR and least squares, by LAPACK.

#include "steppe/backend/calls/linalg.h"
#include "steppe/backend/cpu/kernels/linalg/lapack.h"
#include "steppe/backend/cpu/kernels/linalg/reflectors.h"

namespace steppe::detail::cpu::STEPPE_SIMD {
namespace {

template <class T>
void form_reflection(const CallOf<kernel::Reflect>& call, int64_t i, int64_t end) {
  static const Routine<T> orgqr("orgqr");
  const Operand &result = call.out.result, &tau = call.in.tau;
  const LapackShape shape(call.in.reflectors);
  const int m = shape.m, k = shape.n, columns = lapack_int(result.sizes[result.ndim - 1]);
  const Scratch<T> scales(k);
  if (BlockReflectors<T>::suits(m, k)) {
    BlockReflectors<T> blocks(m, columns);
    const Scratch<T> reflectors(shape.size);
    for (; i < end; ++i) {
      T* const q = result.as<T>() + i * m * columns;
      std::fill_n(q, int64_t{m} * columns, T{0});
      for (int64_t j = 0; j < columns; ++j) q[j * m + j] = 1;
      blocks.multiply(load_columns(reflectors.data(), m, call.in.reflectors, i),
                      load_columns(scales.data(), k, tau, i), k, q, columns, true);
    }
    return;
  }
  Workspace<T> workspace;
  for (; i < end; ++i) {
    T* const q = load_columns(result.as<T>() + i * m * columns, m, call.in.reflectors, i);
    load_columns(scales.data(), k, tau, i);
    workspace([&](T* work, int length) {
      return orgqr(m, columns, k, q, m, scales.data(), work, length);
    });
  }
}

template <class T>
void apply_reflection(const CallOf<kernel::Reflect>& call, int64_t i, int64_t end) {
  static const Routine<T> ormqr("ormqr");
  const LapackShape shape(call.in.reflectors), other(call.in.other);
  // LAPACK writes to the reflectors, and restores them.
  const Scratch<T> reflectors(shape.size), scales(shape.n);
  Workspace<T> workspace;
  for (; i < end; ++i) {
    T* const c = load_columns(call.out.result.as<T>() + i * other.size, other.m, call.in.other, i);
    load_columns(reflectors.data(), shape.m, call.in.reflectors, i);
    load_columns(scales.data(), shape.n, call.in.tau, i);
    workspace([&](T* work, int length) {
      return ormqr(call.params.left ? 'L' : 'R', call.params.transposed ? 'T' : 'N', other.m,
                   other.n, shape.n, reflectors.data(), shape.m, scales.data(), c, other.m, work,
                   length);
    });
  }
}

template <class T>
void fit_least_squares(const CallOf<kernel::LeastSquares>& call, int64_t i, int64_t end) {
  constexpr const char* kOp = "linalg.lstsq";
  static const Routine<T> gels("gels"), gelsy("gelsy"), gelsd("gelsd"), gelss("gelss");
  const LeastSquaresDriver driver = call.params.driver;
  const LapackShape shape(call.in.a, 2), sides(call.in.b);
  // The drivers would skip the factorisation for no right-hand side, and so find no rank.
  const int m = shape.m, n = shape.n, rows = std::max(m, n), columns = std::max(sides.n, 1);
  const auto rcond = static_cast<T>(call.params.rcond);
  const Scratch<T> a(shape.size), b(int64_t{rows} * columns);
  // gelsd needs 3 for each of up to 32 levels of halving, and 11 more, for each singular value.
  const Scratch<int> integers(driver == LeastSquaresDriver::Gelsd ? int64_t{107} * shape.k : n);
  Workspace<T> workspace;
  for (; i < end; ++i) {
    require_finite(kOp, load_columns(a.data(), m, call.in.a, i), shape.size, call.in.a, i);
    std::fill_n(b.data(), int64_t{rows} * columns, T{0});
    load_columns(b.data(), rows, call.in.b, i);
    require_finite(kOp, b.data(), int64_t{rows} * columns, call.in.a, i);
    T* const s = call.out.s.present() ? call.out.s.as<T>() + i * shape.k : nullptr;
    int rank = 0;
    const int info = workspace([&](T* work, int length) {
      switch (driver) {
        case LeastSquaresDriver::Gels:
          return gels('N', m, n, columns, a.data(), m, b.data(), rows, work, length);
        case LeastSquaresDriver::Gelsy:
          std::fill_n(integers.data(), n, 0);  // every column is free to move
          return gelsy(m, n, columns, a.data(), m, b.data(), rows, integers.data(), rcond, &rank,
                       work, length);
        case LeastSquaresDriver::Gelsd:
          return gelsd(m, n, columns, a.data(), m, b.data(), rows, s, rcond, &rank, work, length,
                       integers.data());
        default:
          return gelss(m, n, columns, a.data(), m, b.data(), rows, s, rcond, &rank, work, length);
      }
    });
    if (info != 0) {
      const bool is_gels = driver == LeastSquaresDriver::Gels;
      fail_in_batch(kOp, is_gels ? "the input does not have full rank" : kNoConvergence, call.in.a,
                    i);
    }
    if (call.out.rank.present()) call.out.rank.as<int64_t>()[i] = rank;
    for (int64_t j = 0; j < sides.n; ++j) {
      std::copy_n(b.data() + j * rows, n, call.out.x.as<T>() + (i * sides.n + j) * n);
    }
  }
}

}  // namespace

void householder(const CallOf<kernel::Householder>& call) {
  share_batch(call.in.a, [&]<class T>(T, int64_t i, int64_t end) {
    static const Routine<T> geqrf("geqrf");
    const LapackShape shape(call.in.a);
    Workspace<T> workspace;
    for (; i < end; ++i) {
      T* const a = load_columns(call.out.factors.as<T>() + i * shape.size, shape.m, call.in.a, i);
      T* const tau = call.out.tau.as<T>() + i * shape.k;
      if (BlockReflectors<T>::suits(shape.m, shape.n)) {
        BlockReflectors<T>(shape.m, shape.n).factorize(a, shape.n, tau);
        continue;
      }
      workspace([&](T* work, int length) {
        return geqrf(shape.m, shape.n, a, shape.m, tau, work, length);
      });
    }
  });
}

void reflect(const CallOf<kernel::Reflect>& call) {
  share_batch(call.in.reflectors, [&]<class T>(T, int64_t begin, int64_t end) {
    (call.in.other.present() ? apply_reflection<T> : form_reflection<T>)(call, begin, end);
  });
}

void least_squares(const CallOf<kernel::LeastSquares>& call) {
  share_batch(call.in.a, [&]<class T>(T, int64_t begin, int64_t end) {
    fit_least_squares<T>(call, begin, end);
  });
}

}  // namespace steppe::detail::cpu::STEPPE_SIMD

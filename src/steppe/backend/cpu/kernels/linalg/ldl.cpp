// The factorisation of symmetric matrices that may be indefinite, by LAPACK.

#include "steppe/backend/calls/linalg.h"
#include "steppe/backend/cpu/kernels/linalg/lapack.h"

namespace steppe::detail::cpu::STEPPE_SIMD {
namespace {

// LAPACK trusts them as indices. A 2x2 block has the same negative pivot twice.
void check_ldl_pivots(const int* pivots, int n) {
  for (int j = 0; j < n; ++j) {
    const int pivot = pivots[j];
    const bool is_paired = pivot > 0 || (++j < n && pivots[j] == pivot);
    if (is_paired && pivot != 0 && pivot >= -n && pivot <= n) continue;
    fail("linalg.ldl_solve: expected the pivots of ldl_factor, which lie from 1 to ", n,
         " or are negative and in equal pairs, but got ", pivot);
  }
}

}  // namespace

void ldl_factor(const CallOf<kernel::LdlFactor>& call) {
  share_batch(call.in.a, [&]<class T>(T, int64_t i, int64_t end) {
    static const Routine<T> sytrf("sytrf");
    const int n = LapackShape(call.in.a).n;
    Workspace<T> workspace;
    for (; i < end; ++i) {
      T* const a = load_columns(call.out.factors.as<T>() + i * n * n, n, call.in.a, i);
      for (int64_t j = 1; j < n; ++j) std::fill_n(a + j * n, j, T{0});
      require_finite("linalg.ldl_factor", a, int64_t{n} * n, call.in.a, i);
      const int info = call.out.info.as<int>()[i] = workspace([&](T* work, int length) {
        return sytrf('L', n, a, n, call.out.pivots.as<int>() + i * n, work, length);
      });
      if (info != 0 && call.params.op) {
        fail_in_batch(call.params.op, "the input is singular", call.in.a, i);
      }
    }
  });
}

void ldl_solve(const CallOf<kernel::LdlSolve>& call) {
  share_batch(call.in.factors, [&]<class T>(T, int64_t i, int64_t end) {
    static const Routine<T> sytrs("sytrs");
    const LapackShape sides(call.in.b);
    const int n = sides.m;
    const Scratch<T> factors(int64_t{n} * n);
    const Scratch<int> pivots(n);
    for (; i < end; ++i) {
      check_ldl_pivots(load_columns(pivots.data(), n, call.in.pivots, i), n);
      sytrs('L', n, sides.n, load_columns(factors.data(), n, call.in.factors, i), n, pivots.data(),
            load_columns(call.out.x.as<T>() + i * sides.size, n, call.in.b, i), n);
    }
  });
}

}  // namespace steppe::detail::cpu::STEPPE_SIMD

// Plain loops in place of cuBLAS and CUB. They refuse what those libraries' manuals forbid,
// so the code that prepares their arguments is checked too.
#include "steppe/backend/cuda/libraries/libraries.h"

#include <algorithm>
#include <numeric>
#include <vector>

#include "rules.h"
#include "steppe/backend/cuda/kernels/scan_job.h"

namespace steppe::detail::gpu {
namespace {

using emulation::require;

void enqueue(std::function<void()> work) {
  emulation::enqueue(launch_stream(),
                     {[work = std::move(work)](const emulation::Task&) { work(); }});
}

int64_t offset(const BlasMatrices& matrices, int64_t batch, int64_t row, int64_t column) {
  if (matrices.transposed) std::swap(row, column);
  return batch * matrices.batch_stride + column * matrices.leading_stride + row;
}

}  // namespace

void blas_multiply(const Gemm& g) {
  require(emulation::has_context(), "the thread has no context");
  require(g.a.leading_stride >= (g.a.transposed ? g.k : g.m), "lda is too small");
  require(g.b.leading_stride >= (g.b.transposed ? g.n : g.k), "ldb is too small");
  require(g.c.leading_stride >= g.m && !g.c.transposed, "ldc is too small");
  const auto elements = [&](const BlasMatrices& of) {
    return Elements({of.data, g.dtype, {}, {}});
  };
  const Elements a = elements(g.a), b = elements(g.b), c = elements(g.c);
  enqueue([=] {
    for (int64_t i = 0; i < g.batch * g.m * g.n; ++i) {
      const int64_t row = i % g.m, column = i / g.m % g.n, batch = i / (g.m * g.n);
      double sum = 0;
      for (int64_t k = 0; k < g.k; ++k) {
        sum += a.get<double>(offset(g.a, batch, row, k)) *
               b.get<double>(offset(g.b, batch, k, column));
      }
      const int64_t place = offset(g.c, batch, row, column);
      c.set(place, g.alpha * sum + (g.beta == 0 ? 0 : g.beta * c.get<double>(place)));
    }
  });
}

void sort_by_key(KeyedValues sorted, KeyedValues source, int64_t count, int key_bits) {
  const Buffer workspace(count);
  if (is_updating_graph()) return;
  enqueue([=] {
    const auto key = [&](int64_t i) { return source.keys[i] << (64 - key_bits); };
    std::vector<int64_t> order(count);
    std::iota(order.begin(), order.end(), 0);
    std::stable_sort(order.begin(), order.end(),
                     [&](int64_t a, int64_t b) { return key(a) < key(b); });
    for (int64_t i = 0; i < count; ++i) {
      sorted.keys[i] = source.keys[order[i]];
      sorted.values[i] = source.values[order[i]];
    }
  });
}

// By doubling, so that the rule has to be associative.
void scan_items(const ScanJob& job) {
  enqueue([job] {
    std::vector<ScanItem> totals(job.count);
    for (int64_t i = 0; i < job.count; ++i) totals[i] = job.read(i);
    for (int64_t step = 1; step < job.count; step *= 2) {
      for (int64_t i = job.count - 1; i >= step; --i)
        totals[i] = job.rule(totals[i - step], totals[i]);
    }
    for (int64_t i = 0; i < job.count; ++i) job.write(i, totals[i]);
  });
}

}  // namespace steppe::detail::gpu

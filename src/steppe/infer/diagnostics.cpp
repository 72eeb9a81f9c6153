// Each diagnostic derives a series from an entry's draws, such as their normal scores, and takes
// its split R-hat or its effective size. Entries go in batches, which bound the memory.

#include "steppe/infer/diagnostics.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>
#include <optional>
#include <vector>

#include "steppe/backend/cpu/runtime/parallel.h"
#include "steppe/dispatch/interrupt.h"
#include "steppe/dispatch/observer.h"
#include "steppe/ops/elementwise/complex.h"
#include "steppe/ops/elementwise/special.h"
#include "steppe/ops/fft/fft.h"
#include "steppe/ops/reduce/sort.h"
#include "steppe/ops/shape/copy.h"
#include "steppe/ops/shape/join.h"
#include "steppe/ops/shape/view.h"

namespace steppe::detail::diagnostics {
namespace {

using std::int64_t;

constexpr double kUndefined = std::numeric_limits<double>::quiet_NaN();
constexpr int64_t kFewestDraws = 4;
constexpr int64_t kBatchElements = int64_t{1} << 17;
// A chain that mixes needs a few lags. Beyond this many, a Fourier transform of all is cheaper.
constexpr int64_t kDirectLags = 128;

// One entry's chains, end to end, as halves that leave out the middle draw of an odd chain.
struct Halves {
  int64_t count() const { return 2 * chains; }
  int64_t length() const { return draws / 2; }
  int64_t start(int64_t half) const { return half / 2 * draws + half % 2 * (draws - length()); }
  bool covers(int64_t position) const { return draws % 2 == 0 || position % draws != length(); }
  int64_t covered() const { return count() * length(); }
  int64_t total() const { return chains * draws; }

  int64_t chains, draws;
};

// Separate sums let the compiler use vectors.
template <class Term>
double sum_of(int64_t count, const Term& term) {
  constexpr int kSums = 8;
  double sums[kSums] = {}, total = 0;
  int64_t i = 0;
  for (; i + kSums <= count; i += kSums) {
#pragma GCC unroll 8
    for (int k = 0; k < kSums; ++k) sums[k] += term(i + k);
  }
  for (; i < count; ++i) total += term(i);
  for (const double part : sums) total += part;
  return total;
}

// Subtracts the mean and returns it. A constant leaves exact zeros.
double centre(double* x, int64_t count) {
  const double first = x[0];
  const double mean = first + sum_of(count, [&](int64_t i) { return x[i] - first; }) / count;
  for (int64_t i = 0; i < count; ++i) x[i] -= mean;
  return mean;
}

double lagged_sum(const double* x, int64_t count, int64_t lag) {
  const double* later = x + lag;
  return sum_of(count - lag, [&](int64_t i) { return x[i] * later[i]; });
}

// Of centred halves, averaged over them.
double autocovariance(const double* series, Halves halves, int64_t lag) {
  double total = 0;
  for (int64_t half = 0; half < halves.count(); ++half) {
    total += lagged_sum(series + halves.start(half), halves.length(), lag);
  }
  return total / halves.covered();
}

// The same at every lag.
Tensor autocovariances(const Tensor& series, Halves halves) {
  const int64_t length = halves.length();
  const auto padded = static_cast<int64_t>(std::bit_ceil(static_cast<std::uint64_t>(2 * length)));
  const Tensor chains = view(series, {halves.chains, halves.draws});
  const Tensor spectra = fft::rfft(
      cat({narrow(chains, 1, 0, length), narrow(chains, 1, halves.start(1), length)}), padded);
  const Tensor power = sum(sum(square(view_as_real(spectra)), {0}), {1});
  return fft::irfft(power / halves.covered(), padded);
}

struct Variances {
  double within;  // the halves' own
  double pooled;  // with that of their means, which makes it too large until they have mixed
};

Variances centre_halves(double* series, Halves halves) {
  const int64_t count = halves.count(), length = halves.length();
  std::vector<double> means(count);
  for (int64_t half = 0; half < count; ++half) {
    means[half] = centre(series + halves.start(half), length);
  }
  centre(means.data(), count);
  const double biased = autocovariance(series, halves, 0);
  return {.within = biased * length / (length - 1),
          .pooled = biased + lagged_sum(means.data(), count, 0) / (count - 1)};
}

// Sums autocorrelations by Geyer's initial monotone sequence: in pairs, for as long as these are
// positive, and none above the one before. Gives up if that takes more than `most_lags`.
template <class Covariance>
std::optional<double> effective_size(Variances variances, Halves halves, int64_t most_lags,
                                     const Covariance& covariance) {
  const auto draws = static_cast<double>(halves.covered());
  if (variances.pooled == 0) return draws;
  if (!std::isfinite(variances.pooled)) return kUndefined;
  const auto correlation = [&](int64_t lag) {
    return 1 - (variances.within - covariance(lag)) / variances.pooled;
  };
  double even = 1, pair = even + correlation(1), ceiling = pair, time = -1;
  for (int64_t lag = 2; pair > 0 && lag + 2 < halves.length(); lag += 2) {
    if (lag >= most_lags) return std::nullopt;
    ceiling = std::min(ceiling, pair);
    time += 2 * ceiling;
    even = correlation(lag);
    pair = even + correlation(lag + 1);
  }
  // The last even lag and the floor both steady the estimate for antithetic chains.
  if (even > 0 || pair >= 0) time += even;
  return draws / std::max(time, 1 / std::log10(draws));
}

// The normal score of every rank, at steps of a half because ties share their mean rank.
Tensor normal_scores(int64_t count) {
  const Tensor ranks = arange(2, 2 * count + 1, 1, {.dtype = DType::Float64}) / 2;
  return ndtri((ranks - 0.375) / (static_cast<double>(count) + 0.25));
}

// A draw, or its distance from the median, and its place in the series.
struct Ranked {
  double value;
  int64_t position;
};

void write_scores(const std::vector<Ranked>& ascending, const double* scores, double* series) {
  const auto count = std::ssize(ascending);
  for (int64_t first = 0, last = 0; first < count; first = ++last) {
    while (last + 1 < count && ascending[last + 1].value == ascending[first].value) ++last;
    for (int64_t i = first; i <= last; ++i) series[ascending[i].position] = scores[first + last];
  }
}

// Distances rise on both sides of the median, so one merge sorts them.
std::vector<Ranked> fold(const std::vector<Ranked>& ascending) {
  const auto count = std::ssize(ascending);
  int64_t above = count / 2, below = above - 1;
  const double median = ascending[below].value / 2 + ascending[above].value / 2;
  const auto distance = [&](int64_t i) {
    return ascending[i].value == median ? 0 : std::abs(ascending[i].value - median);
  };
  std::vector<Ranked> folded(count);
  for (Ranked& next : folded) {
    const bool up = below < 0 || (above < count && distance(above) < distance(below));
    const int64_t taken = below + static_cast<int64_t>(up) * (above - below);
    next = {distance(taken), ascending[taken].position};
    above += static_cast<int64_t>(up);
    below -= static_cast<int64_t>(!up);
  }
  return folded;
}

// Some entries' draws, one entry to a row. Each diagnostic writes one number for each row.
class Batch {
 public:
  // `scores` is shared by the batches, and filled by the first that ranks.
  Batch(const Tensor& draws, Tensor& scores)
      : halves_{draws.size(0), draws.size(1)},
        rows_(draws.size(2)),
        draws_(empty({rows_, halves_.total()}, {.dtype = DType::Float64})),
        series_(empty_like(draws_)),
        scores_(scores) {
    copy_(view(draws_, {rows_, halves_.chains, halves_.draws}), permute(draws, {2, 0, 1}));
  }

  void rhat(double* result) {
    if (halves_.chains < 2) return;
    sort_once();
    for_rows([&](int64_t row) {
      if (has_nan(row)) return;
      const auto split_rhat = [&](const std::vector<Ranked>& order) {
        write_scores(order, row_of<double>(scores_, 0), series(row));
        const Variances variances = centre_halves(series(row), halves_);
        return std::sqrt(variances.pooled / variances.within);
      };
      const std::vector<Ranked> order = ascending(row);
      result[row] = std::fmax(split_rhat(order), split_rhat(fold(order)));
    });
  }

  void ess(infer::EssMethod method, double* result) {
    if (method == infer::EssMethod::Bulk) return bulk_ess(result);
    if (method == infer::EssMethod::Tail) return tail_ess(result);
    moment_ess(method == infer::EssMethod::Sd, result);
  }

  void mcse(infer::McseMethod method, double* result) {
    const std::vector<double> deviations = moment_ess(method == infer::McseMethod::Sd, result);
    for (int64_t row = 0; row < rows_; ++row)
      result[row] = deviations[row] / std::sqrt(result[row]);
  }

 private:
  template <class T>
  T* row_of(const Tensor& matrix, int64_t row) const {
    return reinterpret_cast<T*>(matrix.impl().data()) + row * halves_.total();
  }
  double* series(int64_t row) const { return row_of<double>(series_, row); }

  template <class Body>
  void for_rows(const Body& body) const {
    constexpr int64_t kPasses = 16;
    cpu::parallel_for(rows_, cpu::grain_for(kPasses * halves_.total()),
                      [&](int64_t row, int64_t end) {
                        for (; row < end; ++row) body(row);
                      });
  }

  void sort_once() {
    if (!sorted_.values.defined()) sorted_ = sort(draws_);
    if (!scores_.defined()) scores_ = normal_scores(halves_.covered());
  }
  bool has_nan(int64_t row) const {
    return std::isnan(row_of<double>(sorted_.values, row)[halves_.total() - 1]);
  }
  std::vector<Ranked> ascending(int64_t row) const {
    const auto* values = row_of<double>(sorted_.values, row);
    const auto* positions = row_of<int64_t>(sorted_.indices, row);
    std::vector<Ranked> order(halves_.covered());
    for (int64_t i = 0, kept = 0; i < halves_.total(); ++i) {
      if (halves_.covers(positions[i])) order[kept++] = {values[i], positions[i]};
    }
    return order;
  }

  // Of the series that `derive(row)` writes. It returns whether there is one.
  template <class Derive>
  void effective_sizes(double* result, const Derive& derive) {
    std::vector<std::optional<Variances>> slow(rows_);
    for_rows([&](int64_t row) {
      if (!derive(row)) return;
      const Variances variances = centre_halves(series(row), halves_);
      const auto direct = [&](int64_t lag) { return autocovariance(series(row), halves_, lag); };
      if (const auto size = effective_size(variances, halves_, kDirectLags, direct)) {
        result[row] = *size;
      } else {
        slow[row] = variances;
      }
    });
    for (int64_t row = 0; row < rows_; ++row) {
      const std::optional<Variances>& variances = slow[row];
      if (!variances) continue;
      const Tensor all = autocovariances(select(series_, 0, row), halves_);
      const auto stored = [&](int64_t lag) { return row_of<double>(all, 0)[lag]; };
      result[row] =
          effective_size(*variances, halves_, halves_.length(), stored).value_or(kUndefined);
    }
  }

  void bulk_ess(double* result) {
    sort_once();
    effective_sizes(result, [&](int64_t row) {
      if (has_nan(row)) return false;
      write_scores(ascending(row), row_of<double>(scores_, 0), series(row));
      return true;
    });
  }

  // Of the indicator that a draw is at most the quantile.
  void quantile_ess(int64_t percent, double* result) {
    const int64_t total = halves_.total();
    effective_sizes(result, [&](int64_t row) {
      const double bound = row_of<double>(sorted_.values, row)[(total - 1) * percent / 100];
      const auto* x = row_of<double>(draws_, row);
      std::transform(x, x + total, series(row), [&](double v) { return int{v <= bound}; });
      return !has_nan(row);
    });
  }

  void tail_ess(double* result) {
    sort_once();
    std::vector<double> upper(rows_, kUndefined);
    quantile_ess(5, result);
    quantile_ess(95, upper.data());
    for (int64_t row = 0; row < rows_; ++row) result[row] = std::min(result[row], upper[row]);
  }

  // Of the draws or of their squared deviations. Returns the error that one effective draw leaves
  // in the mean, or by the delta method, in the standard deviation.
  std::vector<double> moment_ess(bool squared, double* result) {
    const int64_t total = halves_.total();
    std::vector<double> errors(rows_, kUndefined);
    effective_sizes(result, [&](int64_t row) {
      double* x = series(row);
      std::copy_n(row_of<double>(draws_, row), total, x);
      if (!std::isfinite(centre(x, total))) return false;
      // Without a unit of their own, fourth powers would overflow or vanish.
      double unit = std::numeric_limits<double>::min();
      for (int64_t i = 0; i < total; ++i) unit = std::max(unit, std::abs(x[i]));
      for (int64_t i = 0; i < total; ++i) x[i] /= unit;
      if (!squared) {
        errors[row] = unit * std::sqrt(lagged_sum(x, total, 0) / (total - 1));
        return true;
      }
      for (int64_t i = 0; i < total; ++i) x[i] *= x[i];
      const double variance = centre(x, total);
      errors[row] = unit * std::sqrt(lagged_sum(x, total, 0) / total / variance) / 2;
      return true;
    });
    return errors;
  }

  Halves halves_;
  int64_t rows_;
  Tensor draws_, series_;
  Tensor& scores_;
  ValuesAndIndices sorted_;
};

// Calls `diagnose(batch, results, stride)`, which fills `count` results that are `stride` apart.
template <class Diagnose>
std::vector<Tensor> in_batches(const char* op, const Tensor& draws, int64_t count,
                               const Diagnose& diagnose) {
  if (draws.dim() < 2) {
    fail<ErrorKind::Value>(op, ": expected draws of shape (chains, draws, ...), but got ",
                           draws.sizes(), "; for a single chain, add a first dimension of size 1");
  }
  if (is_complex(draws.dtype())) fail(op, ": expected real draws, but got ", draws.dtype());
  note_read(draws);
  Dims sizes(draws.sizes().subspan(1));
  sizes[0] = count;
  const Tensor results = full(sizes, kUndefined, {.dtype = DType::Float64});
  const int64_t chains = draws.size(0), length = draws.size(1), entries = results.numel() / count;
  if (chains > 0 && length >= kFewestDraws) {
    const Tensor flat = reshape(to(detach(draws), Device{}), {chains, length, entries});
    const int64_t step = std::max<int64_t>(kBatchElements / (chains * length), cpu::thread_count());
    Tensor scores;
    for (int64_t first = 0; first < entries; first += step) {
      if (check_for_interrupt != nullptr) check_for_interrupt();
      Batch batch(narrow(flat, 2, first, std::min(step, entries - first)), scores);
      diagnose(batch, results.data<double>() + first, entries);
    }
  }
  return unbind(to(results, draws.device()));
}

}  // namespace
}  // namespace steppe::detail::diagnostics

namespace steppe::infer {

Tensor rhat(const Tensor& draws) {
  const auto diagnose = [](auto& batch, double* result, std::int64_t) { batch.rhat(result); };
  return detail::diagnostics::in_batches("rhat", draws, 1, diagnose)[0];
}

Tensor ess(const Tensor& draws, EssMethod method) {
  const auto diagnose = [&](auto& batch, double* result, std::int64_t) {
    batch.ess(method, result);
  };
  return detail::diagnostics::in_batches("ess", draws, 1, diagnose)[0];
}

Tensor mcse(const Tensor& draws, McseMethod method) {
  const auto diagnose = [&](auto& batch, double* result, std::int64_t) {
    batch.mcse(method, result);
  };
  return detail::diagnostics::in_batches("mcse", draws, 1, diagnose)[0];
}

Mixing mixing(const Tensor& draws) {
  const auto diagnose = [](auto& batch, double* results, std::int64_t stride) {
    batch.rhat(results);
    batch.ess(EssMethod::Bulk, results + stride);
    batch.ess(EssMethod::Tail, results + 2 * stride);
  };
  const std::vector<Tensor> parts = detail::diagnostics::in_batches("mixing", draws, 3, diagnose);
  return {parts[0], parts[1], parts[2]};
}

}  // namespace steppe::infer

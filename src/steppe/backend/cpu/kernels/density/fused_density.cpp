// Takes the matrix a strip of columns at a time, and each strip row by row. What follows from an
// input is worked out again only when that input has moved, so a parameter that repeats costs no
// logarithm, division or check for each element.
#include "steppe/backend/calls/fused_density.h"

#include <algorithm>
#include <bit>
#include <utility>

#include "steppe/backend/cpu/kernels/density/density_blocks.h"
#include "steppe/backend/cpu/kernels/loops/convert.h"
#include "steppe/backend/cpu/kernels/reduce/reduce_blocks.h"
#include "steppe/backend/cpu/runtime/allocator.h"
#include "steppe/backend/cpu/runtime/parallel.h"

namespace steppe::detail::cpu::STEPPE_SIMD {
namespace {

using Places = FusedDensityParams;
static_assert(Places::kGrad == kGradStream && Places::kInputs - Places::kTermsEach == kStreamCount);

constexpr int64_t kStripWidth = 512;
// Threads share strips, and bands of this many rows.
constexpr int64_t kBandRows = 64;

template <class Body>
HWY_INLINE void for_each_bit(unsigned bits, const Body& body) {
  for (; bits != 0; bits &= bits - 1) body(std::countr_zero(bits));
}

// One thread's way from the inputs of a block to its results.
template <class T>
class BlockEvaluator {
 public:
  // `wanted` has a bit for each result.
  BlockEvaluator(const CallOf<kernel::FusedDensity>& call, unsigned wanted)
      : params_(call.params),
        inputs_(call.in.operands.data()),
        forward_(density_block<T>(params_.density, false)),
        backward_(density_block<T>(params_.density, true)),
        wanted_(wanted) {
    // Parts of a density read some streams that they then do not use.
    hn::Store(hn::Zero(Tag<T>()), Tag<T>(), zeros_);
    for (int k = 0; k < Places::kInputs; ++k) {
      streams_[k] = {zeros_, 0};
      if (inputs_[k].present()) given_ |= 1U << k;
    }
    computed_ = params_.tabulated != 0 ? 1U << params_.tabulated : needed_terms() & ~given_;
  }

  void run(int64_t row, int64_t first, int64_t count, T* const* results) {
    unsigned moved = 0;
    for_each_bit(given_, [&](int k) { moved |= unsigned{move_to(k, row, first, count)} << k; });
    if (params_.checked != 0) validate(moved, count);
    for_each_bit(computed_, [&](int k) {
      if (!(moved >> term(k).a & 1) && !(moved >> term(k).b & 1)) return;
      compute(k, count);
      moved |= 1U << k;
    });
    if (params_.tabulated != 0) {
      std::copy_n(streams_[params_.tabulated].data, count, results[0]);
      return;
    }
    // A term that is the divisor has the same place among the slopes' terms.
    const bool is_of_slopes = forward_.divisor >= kFirstTermStream && !results[0];
    const int divisor = forward_.divisor + (is_of_slopes ? Places::kTermsEach : 0);
    if (divisor >= 0 && moved >> divisor & 1) invert(divisor, count);
    if (results[0]) evaluate(forward_, results, streams_, count);
    if (wanted_ >> 1 == 0) return;
    Stream<T> of_slopes[kStreamCount];
    for (int k = 0; k < kStreamCount; ++k) {
      of_slopes[k] = streams_[k < kFirstTermStream ? k : k + Places::kTermsEach];
    }
    evaluate(backward_, results + 1, of_slopes, count);
  }

 private:
  static constexpr DType kType = dtype_of<T>;
  // The odd cache line keeps the blocks from sharing cache sets.
  using Block = T[kStripWidth + 64 / sizeof(T)];

  const TermBlock<T>& term(int k) const {
    return k < Places::kFirstSlopeTerm ? forward_.terms[k - Places::kFirstTerm]
                                       : backward_.terms[k - Places::kFirstSlopeTerm];
  }

  unsigned needed_terms() const {
    unsigned needed = wanted_ & 1 ? ((1U << forward_.terms.size()) - 1) << Places::kFirstTerm : 0;
    for (std::size_t i = 0; i < backward_.terms.size(); ++i) {
      if (backward_.terms[i].slopes & wanted_ >> 1) needed |= 1U << (Places::kFirstSlopeTerm + i);
    }
    return needed;
  }

  // Returns whether the input's stream has changed. No block is longer than an earlier one.
  bool move_to(int k, int64_t row, int64_t first, int64_t count) {
    const Operand& input = inputs_[k];
    const int64_t step = input.strides[1], offset = row * input.strides[0] + first * step;
    if (std::exchange(ends_[k], offset + 1) == offset + 1) return false;
    streams_[k] = {blocks_[k], step == 0 ? 0 : -1};
    if (input.dtype == kType && step == 1) {
      streams_[k].data = input.as<T>() + offset;
    } else if (input.dtype == kType && step == 0) {
      hn::Store(hn::Set(Tag<T>(), input.as<T>()[offset]), Tag<T>(), blocks_[k]);
    } else {
      convert(blocks_[k], kType, 1, input.as<std::byte>() + offset * element_size(input.dtype),
              input.dtype, step, step == 0 ? kLanes<T> : count);
    }
    return true;
  }

  void validate(unsigned moved, int64_t count) const {
    const DensityInfo& info = info_of(params_.density);
    for (int k = 0; k < info.operand_count; ++k) {
      if (reads_parameters(info.operands[k].range)) moved |= 1U << k;
    }
    validate_block(params_.density, params_.checked & moved, streams_, count);
  }

  void compute(int k, int64_t count) {
    const TermBlock<T>& own = term(k);
    // The slopes share some terms with the log density.
    const int earlier = std::min(k, Places::kFirstSlopeTerm);
    for (int other = Places::kFirstTerm; other < earlier; ++other) {
      if (!((computed_ | given_) >> other & 1)) continue;
      if (term(other).run != own.run || term(other).a != own.a || term(other).b != own.b) continue;
      streams_[k] = streams_[other];
      return;
    }
    const bool repeats = streams_[own.a].repeats() && streams_[own.b].repeats();
    own.run(blocks_[k], streams_[own.a], streams_[own.b], repeats ? kLanes<T> : count);
    streams_[k] = {blocks_[k], repeats ? 0 : -1};
  }

  bool is_same_in_each_row(int k) const {
    if (k < kFirstTermStream) return params_.rows > 1 && inputs_[k].strides[0] == 0;
    return is_same_in_each_row(term(k).a) && is_same_in_each_row(term(k).b);
  }

  void invert(int k, int64_t count) {
    const Stream<T> divisor = streams_[k];
    const bool is_reused = divisor.repeats() || is_same_in_each_row(k);
    has_reciprocal_ =
        is_reused && find_reciprocal(high_, low_, divisor, divisor.repeats() ? kLanes<T> : count);
    reciprocal_ = {{high_, divisor.index_mask}, {low_, divisor.index_mask}};
  }

  void evaluate(const DensityBlock<T>& block, T* const* results, const Stream<T>* streams,
                int64_t count) const {
    if (!has_reciprocal_) return block.run(results, streams, count);
    block.run_by_reciprocal(results, streams, reciprocal_, count);
  }

  alignas(64) Block blocks_[Places::kInputs], high_, low_;
  alignas(64) T zeros_[kLanes<T>];
  const FusedDensityParams& params_;
  const Operand* inputs_;
  const DensityBlock<T>&forward_, &backward_;
  unsigned wanted_;
  unsigned given_ = 0, computed_ = 0;  // bits of inputs
  Stream<T> streams_[Places::kInputs];
  int64_t ends_[Places::kInputs] = {};  // one past the offset at which each stream starts
  Reciprocal<T> reciprocal_ = {};
  bool has_reciprocal_ = false;
};

// Each block, or each band for a sum of columns, has a partial sum of its own. So the order of the
// additions does not depend on the threads.
template <class T>
class FusedDensityRun {
 public:
  explicit FusedDensityRun(const CallOf<kernel::FusedDensity>& call)
      : call_(call),
        params_(call.params),
        results_(call.out.results.data()),
        sums_(results_ + Places::kResults),
        strips_(ceil_div(params_.length, kStripWidth)),
        bands_(ceil_div(params_.rows, kBandRows)),
        partials_(place_partials()) {}

  void run() const {
    // Of an element, in memory-bound passes.
    constexpr int64_t kCost = 4;
    const int64_t tasks = strips_ * bands_;
    const int64_t grain = grain_for(kCost * ceil_div(params_.rows * params_.length, tasks));
    parallel_for(tasks, grain, [&](int64_t begin, int64_t end) { run_tasks(begin, end); });
    for_each_bit(summed_, [&](int r) { finish_sum(r); });
  }

 private:
  bool sums_columns(int r) const { return sums_[r].sizes[1] > 1; }

  int64_t place_partials() {
    int64_t count = 0;
    for (int r = 0; r < Places::kResults; ++r) {
      if (results_[r].present()) stored_ |= 1U << r;
      if (!sums_[r].present()) continue;
      summed_ |= 1U << r;
      starts_[r] = count;
      count += sums_columns(r) ? bands_ * params_.length : params_.rows * strips_;
    }
    return count;
  }

  [[gnu::noinline]] void run_tasks(int64_t begin, int64_t end) const {
    BlockEvaluator<T> evaluator(call_, stored_ | summed_);
    alignas(64) T unstored[Places::kResults][kStripWidth + 64 / sizeof(T)];
    T* results[Places::kResults] = {};
    for_each_bit(summed_, [&](int r) { results[r] = unstored[r]; });
    for (int64_t task = begin; task < end; ++task) {
      const int64_t first = task / bands_ * kStripWidth, top = task % bands_ * kBandRows;
      const int64_t count = std::min(kStripWidth, params_.length - first);
      for (int64_t row = top; row < std::min(params_.rows, top + kBandRows); ++row) {
        for_each_bit(stored_, [&](int r) {
          results[r] = results_[r].template as<T>() + row * results_[r].strides[0] + first;
        });
        evaluator.run(row, first, count, results);
        for_each_bit(summed_, [&](int r) { add_block(r, results[r], row, first, count); });
      }
    }
  }

  void add_block(int r, const T* values, int64_t row, int64_t first, int64_t count) const {
    T* const partials = partials_.data() + starts_[r];
    if (!sums_columns(r)) {
      T* const partial = partials + row * strips_ + first / kStripWidth;
      return adder_.along_rows(partial, {values, count, 1, count}, nullptr);
    }
    T* const columns = partials + row / kBandRows * params_.length + first;
    if (row % kBandRows != 0) return adder_.combine(columns, columns, values, count);
    std::copy_n(values, count, columns);
  }

  void finish_sum(int r) const {
    const Operand& sum = sums_[r];
    const bool of_columns = sums_columns(r);
    const int64_t terms = of_columns ? bands_ : sum.numel > 1 ? strips_ : params_.rows * strips_;
    const int64_t step = of_columns ? params_.length : 1;
    for (int64_t i = 0; i < sum.numel; ++i) {
      const T* partials = partials_.data() + starts_[r] + (of_columns ? i : i * terms);
      double total = 0;
      for (int64_t t = 0; t < terms; ++t) total += partials[t * step];
      if (params_.divisors[r] != 1) total /= params_.divisors[r];
      sum.as<T>()[i * sum.strides[of_columns]] = static_cast<T>(total);
    }
  }

  const CallOf<kernel::FusedDensity>& call_;
  const FusedDensityParams& params_;
  const Reducer& adder_ = reducer_for(Reduction::Sum, dtype_of<T>);
  const Operand *results_, *sums_;
  int64_t strips_, bands_;
  unsigned stored_ = 0, summed_ = 0;  // bits of results
  int64_t starts_[Places::kResults] = {};
  Scratch<T, 16384> partials_;
};

}  // namespace

void fused_density(const CallOf<kernel::FusedDensity>& call) {
  if (call.params.dtype == DType::Float64) return FusedDensityRun<double>(call).run();
  FusedDensityRun<float>(call).run();
}

}  // namespace steppe::detail::cpu::STEPPE_SIMD

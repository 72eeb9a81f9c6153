#include "steppe/backend/cpu/kernels/bfloat16/blocked.h"

#include <mutex>
#include <utility>

#include "steppe/backend/cpu/kernels/gemm/panel.h"
#include "steppe/backend/cpu/kernels/loops/convert.h"
#include "steppe/backend/cpu/runtime/allocator.h"
#include "steppe/backend/cpu/runtime/features.h"
#include "steppe/backend/cpu/runtime/parallel.h"

namespace steppe::detail::cpu::STEPPE_SIMD {
namespace {

// Rows that are summed and finished together, within L1. Every tile's height divides it.
constexpr int64_t kStripRows = 96;

// Some columns of `b`, packed on threads.
struct PairPanels {
  PairPanels(const BlockedProduct& p, int64_t column, int64_t columns)
      : memory(pair_stride(columns) * p.layout.parts * p.layout.pairs) {
    const int64_t panel_size = kPairColumns * p.layout.parts * p.layout.pairs;
    std::mutex mutex;
    parallel_for(
        ceil_div(columns, kPairColumns), grain_for(panel_size), [&](int64_t i, int64_t end) {
          const Magnitudes own = p.pack_b(&memory[i * panel_size], column + i * kPairColumns,
                                          std::min(end * kPairColumns, columns) - i * kPairColumns);
          const std::scoped_lock lock(mutex);
          range.merge(own);
        });
  }

  Scratch<Pair> memory;
  Magnitudes range;
};

// Each thread packs a block of whole rows, and takes it across the panels.
class PairBlocks {
 public:
  explicit PairBlocks(const BlockedProduct& product)
      : p_(product),
        column_size_(p_.layout.parts * p_.layout.pairs),
        a_stride_(((ceil_div(column_size_, 16) + 1) | 1) * 16) {
    const int64_t cache_pairs = cache_sizes().l2 / int64_t{sizeof(Pair)};
    // Tall blocks repay fetching the panels, if those do not stay in L2 themselves.
    const bool b_stays = p_.columns * column_size_ <= cache_pairs / 2;
    const int64_t strips = b_stays ? 1 : cache_pairs / 4 / (kStripRows * a_stride_);
    row_block_ = kStripRows * std::max<int64_t>(strips, 1);
    if (p_.rows <= 3 * kStripRows) row_block_ = p_.rows;
    constexpr int64_t kMostPackedPairs = int64_t{4} << 20;
    const int64_t most_pairs = is_one_block() ? cache_pairs / 4 : kMostPackedPairs;
    group_ = std::max<int64_t>(most_pairs / (column_size_ * kPairColumns), 1) * kPairColumns;
    group_ = std::min(group_, round_up(p_.columns, kPairColumns));
    const int64_t products = p_.layout.parts * (p_.layout.parts + 1) / 2;
    row_cycles_ =
        product_cycles<float>(products, kPairColumns, p_.layout.depth) / p_.kernel.speedup;
  }

  PairRanges run() {
    if (p_.kept != nullptr) {
      KeptForms::Key key = p_.key;
      key.push_back(p_.layout.pairs);
      key.push_back(p_.layout.parts);
      const auto panels = p_.kept->get<PairPanels>(key, p_, int64_t{0}, p_.columns);
      is_one_block() ? share_columns(panels.get()) : share_rows(*panels, 0, p_.columns);
    } else if (is_one_block()) {
      share_columns(nullptr);
    } else {
      for (int64_t column = 0; column < p_.columns; column += group_) {
        const int64_t columns = std::min(group_, p_.columns - column);
        share_rows(PairPanels(p_, column, columns), column, columns);
      }
    }
    return ranges_;
  }

 private:
  // Then each panel is read once, so unless it is kept, the thread that needs it packs it.
  bool is_one_block() const {
    return p_.rows <= row_block_ && (p_.rows <= kStripRows || p_.columns >= p_.rows);
  }
  int64_t grain(int64_t rows) const {
    return static_cast<int64_t>(kCyclesPerThread / (row_cycles_ * static_cast<double>(rows))) + 1;
  }
  void report(const PairRanges& ranges) {
    const std::scoped_lock lock(mutex_);
    ranges_.merge(ranges);
  }

  void share_columns(const PairPanels* kept) {
    constexpr int64_t kPackingRows = 8;  // that cost as much as packing a panel
    const int64_t panel_count = ceil_div(p_.columns, kPairColumns);
    parallel_for(panel_count, grain(p_.rows + kPackingRows), [&](int64_t first, int64_t last) {
      const Scratch<Pair> a(p_.rows * a_stride_), fresh(kept ? 0 : group_ * column_size_);
      PairRanges ranges;
      ranges.a = p_.pack_a(a.data(), a_stride_, 0, p_.rows);
      const int64_t end = std::min(last * kPairColumns, p_.columns);
      for (int64_t column = first * kPairColumns; column < end; column += group_) {
        const int64_t columns = std::min(group_, end - column);
        ranges.b.merge(kept ? kept->range : p_.pack_b(fresh.data(), column, columns));
        multiply(a.data(), kept ? &kept->memory[column * column_size_] : fresh.data(),
                 {nullptr, 0, p_.rows, column, columns}, ranges);
      }
      report(ranges);
    });
  }

  void share_rows(const PairPanels& panels, int64_t column, int64_t columns) {
    ranges_.b.merge(panels.range);
    const int64_t panel_count = ceil_div(columns, kPairColumns);
    // Threads get equal rows, and split the columns too where that would leave them few each.
    const int64_t threads = thread_count();
    int64_t across = 1;
    while (threads % (2 * across) == 0 && 2 * across <= panel_count &&
           p_.rows * across < kStripRows * threads) {
      across *= 2;
    }
    const int64_t width = ceil_div(panel_count, across) * kPairColumns;
    const int64_t height = round_up(ceil_div(p_.rows, threads / across), 2);
    across = ceil_div(columns, width);
    const int64_t tasks = ceil_div(p_.rows, height) * across;
    parallel_for(tasks, grain(height * width / kPairColumns), [&](int64_t task, int64_t end) {
      const Scratch<Pair> a(std::min(round_up(row_block_, kStripRows), height) * a_stride_);
      PairRanges ranges;
      for (; task < end; ++task) {
        const int64_t first = task / across * height, last = std::min(first + height, p_.rows);
        const int64_t j = task % across * width;
        const int64_t step = round_up(even_block(last - first, row_block_), kStripRows / 4);
        for (int64_t row = first; row < last; row += step) {
          const int64_t rows = std::min(step, last - row);
          ranges.a.merge(p_.pack_a(a.data(), a_stride_, row, rows));
          multiply(a.data(), &panels.memory[j * column_size_],
                   {nullptr, row, rows, column + j, std::min(width, columns - j)}, ranges);
        }
      }
      report(ranges);
    });
  }

  void multiply(const Pair* a, const Pair* panels, const SumBlock& part, PairRanges& ranges) const {
    constexpr int64_t kMostPairs = 256;
    const int64_t pairs = p_.layout.pairs;
    const int64_t step = round_up(even_block(pairs, kMostPairs / p_.layout.parts), p_.kernel.step);
    alignas(64) float sums[kStripRows * kPairColumns];
    PairProduct job{.a_stride = a_stride_,
                    .c = sums,
                    .c_stride = kPairColumns,
                    .parts = p_.layout.parts,
                    .part_stride = pairs};
    for (int64_t j = 0; j < part.columns; j += kPairColumns) {
      job.columns = std::min(kPairColumns, part.columns - j);
      for (int64_t i = 0; i < part.rows; i += kStripRows) {
        job.rows = std::min(kStripRows, part.rows - i);
        for (int64_t k = 0; k < pairs; k += step) {
          job.pairs = std::min(step, pairs - k);
          job.a = a + i * a_stride_ + k;
          job.b = panels + j * column_size_ + k * pair_stride(job.columns);
          job.accumulates = k > 0;
          p_.kernel.multiply(job);
        }
        const SumBlock block{sums, part.row + i, job.rows, part.column + j, job.columns};
        ranges.least_sum = std::min(ranges.least_sum, scale_and_add(block));
        p_.store(block);
      }
    }
  }

  // Returns the least magnitude that the sums had.
  HWY_NOINLINE std::uint32_t scale_and_add(const SumBlock block) const {
    const Tag<float> d;
    const Tag<std::uint32_t> bits;
    const bool adds = p_.addend.data != nullptr;
    const int64_t step = p_.addend.row_stride != 0 ? kPairColumns : 0;
    alignas(64) float terms[kStripRows * kPairColumns];
    if (adds) {
      copy_matrix(Matrix(terms, kPairColumns), p_.addend.from(block.row, block.column),
                  step == 0 ? 1 : block.rows, block.columns);
    }
    const auto alpha = hn::Set(d, p_.alpha), beta = hn::Set(d, p_.beta);
    const auto none = hn::Set(bits, Magnitudes::kInfinite);
    auto least = none;
    for (int64_t j = 0; j < block.columns; j += kLanes<float>) {
      const int64_t lanes = std::min(kLanes<float>, block.columns - j);
      auto even = none, odd = none;  // two chains hide the latency
      float* sums = block.sums + j;
#pragma GCC unroll 2
      for (int64_t i = 0; i < block.rows; ++i, sums += kPairColumns) {
        auto sum = hn::Load(d, sums);
        even = std::exchange(odd, hn::Min(even, hn::BitCast(bits, hn::Abs(sum))));
        sum = hn::Mul(sum, alpha);
        if (adds) sum = hn::MulAdd(load_first(d, terms + i * step + j, lanes), beta, sum);
        hn::Store(sum, d, sums);
      }
      least = hn::Min(least, hn::IfThenElse(hn::FirstN(bits, lanes), hn::Min(even, odd), none));
    }
    return hn::GetLane(hn::MinOfLanes(bits, least));
  }

  const BlockedProduct& p_;
  int64_t column_size_, a_stride_;  // in pairs
  int64_t row_block_;
  int64_t group_;      // columns that are packed together
  double row_cycles_;  // for one row of a panel
  std::mutex mutex_;
  PairRanges ranges_;
};

// Returns how many rows it did. It stops at a subnormal, which the instruction would flush.
int64_t round_by_instruction([[maybe_unused]] const Matrix& target,
                             [[maybe_unused]] const float* sums, [[maybe_unused]] int64_t rows,
                             [[maybe_unused]] int64_t columns) {
  int64_t row = 0;
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX3
  if (bfloat16_unit() == Bfloat16Unit::AmxModel) return 0;
  constexpr int kSubnormal = 0x20, kRowsAhead = 8;
  const auto inside = _bzhi_u64(~0ULL, columns);
  const int64_t stride = target.row_stride;
  auto* to = target.as<std::uint16_t>();
  for (; row < rows; ++row, sums += kPairColumns, to += stride) {
    __m512 values[4];
    __m512i rounded[2];
    __mmask16 subnormal = 0;
#pragma GCC unroll 4
    for (int j = 0; j < 4; ++j) {
      values[j] = _mm512_maskz_load_ps(static_cast<__mmask16>(inside >> 16 * j), sums + 16 * j);
      subnormal = _kor_mask16(subnormal, _mm512_fpclass_ps_mask(values[j], kSubnormal));
    }
    if (subnormal != 0) break;
#pragma GCC unroll 2
    for (int j = 0; j < 2; ++j) {
      asm("vcvtne2ps2bf16 %2, %1, %0"
          : "=v"(rounded[j])
          : "v"(values[2 * j + 1]), "v"(values[2 * j]));
      __builtin_prefetch(to + kRowsAhead * stride + 32 * j, 1);
      _mm512_mask_storeu_epi16(to + 32 * j, static_cast<__mmask32>(inside >> 32 * j), rounded[j]);
    }
  }
#endif
  return row;
}

void round_sums(const Matrix& target, float* sums, int64_t rows, int64_t columns) {
  const Matrix source(sums, kPairColumns);
  if (target.dtype != DType::BFloat16) {
    return copy_matrix(target, source, rows, columns);
  }
  alignas(64) std::uint16_t memory[kStripRows * kPairColumns];
  const bool has_rows = target.column_stride == 1;
  const Matrix rounded = has_rows ? target : Matrix(memory, target.dtype, kPairColumns, 1);
  const int64_t done = round_by_instruction(rounded, sums, rows, columns);
  copy_matrix(rounded.from(done, 0), source.from(done, 0), rows - done, columns);
  if (!has_rows) copy_matrix(target, rounded, rows, columns);
}

}  // namespace

void PairRanges::merge(const PairRanges& other) {
  a.merge(other.a);
  b.merge(other.b);
  least_sum = std::min(least_sum, other.least_sum);
}

bool PairRanges::are_safe(DType source, int64_t depth) const {
  if (source == DType::BFloat16) return !flush_can_show(a, b, 8, depth, least_sum);
  // An infinity has no parts, and the largest numbers would round to one.
  constexpr std::uint32_t kLargestBfloat16 = 0x7F7F0000;
  return std::max(a.largest, b.largest) <= kLargestBfloat16 &&
         !flush_can_show(a, b, 24, depth, least_sum);
}

PairRanges multiply_blocked(const BlockedProduct& product) { return PairBlocks(product).run(); }

void store_sums(const Matrix& target, float* sums, int64_t rows, int64_t columns,
                const Epilogue* epilogue) {
  const bool applied =
      epilogue == nullptr || epilogue->apply_to_sums(sums, kPairColumns, target, rows, columns);
  round_sums(target, sums, rows, columns);
  if (!applied) epilogue->apply(target, rows, columns);
}

}  // namespace steppe::detail::cpu::STEPPE_SIMD

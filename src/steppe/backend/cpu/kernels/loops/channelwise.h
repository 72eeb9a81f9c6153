#pragma once

#include <algorithm>
#include <array>

#include "steppe/backend/cpu/kernels/loops/convert.h"
#include "steppe/backend/cpu/kernels/simd/vec_gradual.h"
#include "steppe/backend/cpu/runtime/allocator.h"
#include "steppe/core/function_ref.h"

// One pass over operands of one shape (N, C, ...), in any layouts and floating dtypes, that applies
// per-channel coefficients and gathers per-channel sums.
namespace steppe::detail::cpu::STEPPE_SIMD {

inline constexpr int kMaxChannelOperands = 4;
inline constexpr int kMaxChannelCoefficients = 6;
inline constexpr int kMaxChannelSums = 2;

// A 1-d operand as a dense array of T. It is copied only if it is not one already.
template <class T>
class ChannelValues {
 public:
  explicit ChannelValues(const Operand& source)
      : copy_(is_usable(source) ? 0 : source.numel),
        data_(is_usable(source) ? source.as<T>() : copy_.data()) {
    if (is_usable(source)) return;
    convert(copy_.data(), dtype_of<T>, 1, source.data, source.dtype, source.strides[0],
            source.numel);
  }

  const T* data() const { return data_; }
  T operator[](int64_t channel) const { return data_[channel]; }

 private:
  static bool is_usable(const Operand& source) {
    return source.numel == 0 ||
           (source.dtype == dtype_of<T> && (source.numel == 1 || source.strides[0] == 1));
  }

  Scratch<T> copy_;
  const T* data_;
};

// What the formula of a pass sees: one vector of everything. It sets `out` and `term`, and
// multiplies with `mul` and `fma`.
template <class T, class Math>
struct ChannelLanes : Math {
  Vec<T> in[kMaxChannelOperands];
  Vec<T> coefficient[kMaxChannelCoefficients];
  Vec<T> out[kMaxChannelOperands];
  Vec<T> term[kMaxChannelSums];  // is added to its channel's sum
};

template <class T>
struct ChannelJob {
  int64_t channels;
  std::span<const Operand* const> outputs;
  std::span<const Operand* const> inputs;
  std::span<const T* const> coefficients;
  std::span<double* const> sums;
};

// Rows of adjacent elements. Either each row lies in one channel, and coefficients and row_sums
// have an entry for each row; or all rows cross the same channels, and coefficients and column_sums
// have an entry for each column, padded to whole vectors.
template <class T>
struct ChannelBlock {
  bool channel_per_row;
  int64_t rows;
  int64_t columns;
  T* data[kMaxChannelOperands];  // the outputs, then the inputs
  int64_t row_stride[kMaxChannelOperands];
  const T* coefficients[kMaxChannelCoefficients];
  double* row_sums[kMaxChannelSums];
  T* column_sums[kMaxChannelSums];
};

// Cuts the job into blocks, on threads. Defined for float and double.
template <class T>
void for_each_channel_block(const ChannelJob<T>& job,
                            FunctionRef<void(const ChannelBlock<T>&)> body);

// f(0) to f(kCount - 1), unrolled, so that arrays of vectors stay in registers.
template <int kCount, class F>
HWY_INLINE void unrolled(const F& f) {
#pragma GCC unroll 16
  for (int i = 0; i < kCount; ++i) f(i);
}

template <class T, int kOutputs, int kInputs, int kCoefficients, int kSums>
struct ChannelLoops {
  static constexpr Tag<T> d{};
  static constexpr int kOperands = kOutputs + kInputs;
  // A lane adds up this many terms in T before they move to double.
  static constexpr int64_t kSumLength = 64;

  // Evaluates the `count` elements at `column` of the rows that `row` points at.
  template <bool kWhole, class Lanes, class Formula>
  static HWY_INLINE void evaluate(Lanes& v, T* const* row, int64_t column, int64_t count,
                                  const Formula& formula) {
    unrolled<kInputs>([&](int i) {
      const T* source = row[kOutputs + i] + column;
      v.in[i] = kWhole ? hn::LoadU(d, source) : load_first(d, source, count);
    });
    formula(v);
    unrolled<kOutputs>([&](int i) {
      if (kWhole) return v.out[i].store(row[i] + column);
      v.out[i].store_first(row[i] + column, count);
    });
    if constexpr (!kWhole) {
      const auto live = hn::FirstN(d, count);
      unrolled<kSums>([&](int i) { v.term[i] = hn::IfThenElseZero(live, v.term[i].raw); });
    }
  }

  template <class Math, class Formula>
  [[gnu::flatten, gnu::noinline]] static void by_row(const ChannelBlock<T> block, int64_t first,
                                                     int64_t last, const Formula formula) {
    ChannelLanes<T, Math> v;
    for (int64_t r = first; r < last; ++r) {
      T* row[kOperands];
      unrolled<kOperands>([&](int i) { row[i] = block.data[i] + r * block.row_stride[i]; });
      unrolled<kCoefficients>(
          [&](int i) { v.coefficient[i] = hn::Set(d, block.coefficients[i][r]); });
      for (int64_t c = 0; c < block.columns;) {
        const int64_t end =
            kSums > 0 ? std::min(block.columns, c + kSumLength * kLanes<T>) : block.columns;
        Vec<T> sum[kMaxChannelSums] = {hn::Zero(d), hn::Zero(d)};
        const auto add_terms = [&](int i) { sum[i] = sum[i] + v.term[i]; };
        for (; c + kLanes<T> <= end; c += kLanes<T>) {
          evaluate<true>(v, row, c, kLanes<T>, formula);
          unrolled<kSums>(add_terms);
        }
        if (c < end) {
          evaluate<false>(v, row, c, end - c, formula);
          unrolled<kSums>(add_terms);
          c = end;
        }
        unrolled<kSums>(
            [&](int i) { block.row_sums[i][r] += hn::GetLane(hn::SumOfLanes(d, sum[i].raw)); });
      }
    }
  }

  template <class Math, class Formula>
  [[gnu::flatten, gnu::noinline]] static void by_column(const ChannelBlock<T> block, int64_t first,
                                                        int64_t last, const Formula formula) {
    ChannelLanes<T, Math> v;
    for (int64_t r = first; r < last; ++r) {
      T* row[kOperands];
      unrolled<kOperands>([&](int i) { row[i] = block.data[i] + r * block.row_stride[i]; });
      int64_t c = 0;
      const auto load_coefficient = [&](int i) {
        v.coefficient[i] = hn::LoadU(d, block.coefficients[i] + c);
      };
      const auto add_terms = [&](int i) {
        T* sums = block.column_sums[i] + c;
        (Vec<T>::load(sums) + v.term[i]).store(sums);
      };
      for (; c + kLanes<T> <= block.columns; c += kLanes<T>) {
        unrolled<kCoefficients>(load_coefficient);
        evaluate<true>(v, row, c, kLanes<T>, formula);
        unrolled<kSums>(add_terms);
      }
      if (c < block.columns) {
        unrolled<kCoefficients>(load_coefficient);
        evaluate<false>(v, row, c, block.columns - c, formula);
        unrolled<kSums>(add_terms);
      }
    }
  }

  template <class Formula>
  static void run(const ChannelBlock<T>& block, const Formula& formula) {
    const int64_t step = subnormals_are_slow.load(std::memory_order_relaxed)
                             ? ceil_div(kWatchedStretch, block.columns)
                             : block.rows;
    for (int64_t first = 0; first < block.rows; first += step) {
      const int64_t last = std::min(block.rows, first + step);
      with_math<T>(should_widen(), [&]<class Math>(Math /*math*/) {
        if (block.channel_per_row) return by_row<Math>(block, first, last, formula);
        by_column<Math>(block, first, last, formula);
      });
    }
  }
};

// Runs `formula(ChannelLanes&)` on every element; T is float or double. `channels` is the size
// of dimension 1, or 1 to treat a tensor of any rank as one channel. Each coefficient and each sum
// is an array of `channels` values. The sums are overwritten, and do not depend on the number of
// threads. The first output, or else the first input, sets the order of the walk.
//
//   channelwise<T>(channels, std::array{&y}, std::array{&x}, std::array{scale}, kNoSums,
//                  [](auto& v) { v.out[0] = v.mul(v.in[0], v.coefficient[0]); });
template <class T, std::size_t kOutputs, std::size_t kInputs, class Coefficient,
          std::size_t kCoefficients, std::size_t kSums, class Formula>
void channelwise(int64_t channels, const std::array<const Operand*, kOutputs>& outputs,
                 const std::array<const Operand*, kInputs>& inputs,
                 const std::array<Coefficient*, kCoefficients>& coefficients,
                 const std::array<double*, kSums>& sums, const Formula& formula) {
  static_assert(kInputs > 0 && kOutputs + kInputs <= kMaxChannelOperands);
  static_assert(kCoefficients <= kMaxChannelCoefficients && kSums <= kMaxChannelSums);
  using Loops = ChannelLoops<T, kOutputs, kInputs, kCoefficients, kSums>;
  for_each_channel_block<T>({channels, outputs, inputs, coefficients, sums},
                            [&](const ChannelBlock<T>& block) { Loops::run(block, formula); });
}

inline constexpr std::array<const Operand*, 0> kNoOutputs{};
template <class T>
inline constexpr std::array<const T*, 0> kNoCoefficients{};
inline constexpr std::array<double*, 0> kNoSums{};

}  // namespace steppe::detail::cpu::STEPPE_SIMD

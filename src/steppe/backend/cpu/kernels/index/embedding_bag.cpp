#include "steppe/backend/calls/embedding_bag.h"

#include <algorithm>

#include "steppe/backend/cpu/kernels/loops/row_major.h"
#include "steppe/backend/cpu/kernels/simd/vec.h"
#include "steppe/backend/cpu/runtime/parallel.h"
#include "steppe/core/error.h"

namespace steppe::detail::cpu::STEPPE_SIMD {
namespace {

template <class T>
class Bags {
 public:
  explicit Bags(const CallOf<kernel::EmbeddingBag>& call)
      : params_(call.params),
        source_(call.in.source),
        count_(call.in.indices.numel),
        bags_(call.in.offsets.numel),
        width_(source_.sizes[1]),
        rows_((params_.transposed ? call.out.result : source_).sizes[0]),
        row_bytes_(source_.strides[0] * element_size(source_.dtype)),
        indices_(call.in.indices),
        offsets_(call.in.offsets),
        factors_(call.in.factors),
        result_(call.out.result),
        winners_(call.out.winners) {}

  void run() const {
    check();
    if (width_ == 0) return;
    const int64_t work = (count_ + bags_) * (width_ + 16);
    if (params_.transposed) {
      parallel_for(rows_, grain_for(width_ + work / std::max<int64_t>(rows_, 1)),
                   [&](int64_t begin, int64_t end) { spread(begin, end); });
    } else {
      parallel_for(bags_, grain_for(work / std::max<int64_t>(bags_, 1)),
                   [&](int64_t begin, int64_t end) { collect(begin, end); });
    }
    result_.finish();
    winners_.finish();
  }

 private:
  static constexpr int64_t kRowsAhead = 16;

  int64_t end_of(int64_t bag) const { return bag + 1 < bags_ ? offsets_[bag + 1] : count_; }

  void check() const {
    if (bags_ > 0 && offsets_[0] != 0) {
      fail("embedding_bag: expected the offsets to begin with 0, but got ", offsets_[0]);
    }
    for (int64_t bag = 0; bag < bags_; ++bag) {
      if (offsets_[bag] <= end_of(bag)) continue;
      fail("embedding_bag: expected offsets that rise to at most the input's length ", count_,
           ", but got ", offsets_[bag], " at position ", bag);
    }
    for (int64_t i = 0; i < count_; ++i) {
      if (static_cast<std::uint64_t>(indices_[i]) < static_cast<std::uint64_t>(rows_)) continue;
      fail("embedding_bag: index ", indices_[i], " is outside a weight of ", rows_, " rows");
    }
  }

  const std::byte* address(int64_t row) const { return source_.as<std::byte>() + row * row_bytes_; }

  const T* read(int64_t row, T* spare) const {
    if (source_.dtype == dtype_of<T> && (source_.strides[1] == 1 || width_ == 1)) {
      return source_.as<T>() + row * source_.strides[0];
    }
    convert(spare, dtype_of<T>, 1, address(row), source_.dtype, source_.strides[1], width_);
    return spare;
  }

  // What a bag's sum is divided by.
  T divisor(int64_t bag) const {
    if (params_.mode != BagParams::Mode::Mean) return 1;
    const int64_t *first = indices_.data() + offsets_[bag], *end = indices_.data() + end_of(bag);
    const int64_t left_out = params_.padding < 0 ? 0 : std::count(first, end, params_.padding);
    return static_cast<T>(std::max<int64_t>(end - first - left_out, 1));
  }

  HWY_INLINE void add(T* target, const T* row, T factor) const {
    const int64_t width = width_;
    int64_t at = 0;
    for (; at + kLanes<T> <= width; at += kLanes<T>) {
      fma(Vec<T>::load(row + at), factor, Vec<T>::load(target + at)).store(target + at);
    }
    for (; at < width; ++at) target[at] += row[at] * factor;
  }

  void keep_larger(T* target, int64_t* winners, const T* row, int64_t index) const {
    for (int64_t at = 0; at < width_; at += kLanes<T>) {
      const int64_t lanes = std::min(kLanes<T>, width_ - at);
      const Vec<T> best = Vec<T>::load_first(target + at, lanes);
      const Vec<T> value = Vec<T>::load_first(row + at, lanes);
      for (int64_t k = at; winners && k < at + lanes; ++k) {
        winners[k] += (index - winners[k]) * (row[k] > target[k]);
      }
      select(value > best, value, best).store_first(target + at, lanes);
    }
  }

  // Adds up so many vectors of each row in registers, from the element `at`.
  template <int kVectors>
  HWY_INLINE void sum_part(T* target, int64_t bag, int64_t at) const {
    const T* columns = source_.as<T>() + at;
    const int64_t stride = source_.strides[0], lanes = std::min(width_ - at, kLanes<T>);
    Vec<T> sums[kVectors];
    std::fill_n(sums, kVectors, Vec<T>(T{0}));
    for (int64_t i = offsets_[bag], stop = end_of(bag); i < stop; ++i) {
      const T* later = columns + indices_[std::min(i + kRowsAhead, count_ - 1)] * stride;
      if (indices_[i] == params_.padding) continue;
      const T* row = columns + indices_[i] * stride;
      const Vec<T> factor = factors_.data() ? factors_[i] : T{1};
#pragma GCC unroll 4
      for (int k = 0; k < kVectors; ++k) {
        __builtin_prefetch(later + k * kLanes<T>);
        sums[k] =
            fma(kVectors > 1 ? Vec<T>::load(row + k * kLanes<T>) : Vec<T>::load_first(row, lanes),
                factor, sums[k]);
      }
    }
    const T terms = divisor(bag);
#pragma GCC unroll 4
    for (int k = 0; k < kVectors; ++k) {
      (terms == 1 ? sums[k] : sums[k] / terms).store_first(target + at + k * kLanes<T>, lanes);
    }
  }

  // For rows that can be read as they lie.
  void sum_in_place(int64_t begin, int64_t end) const {
    for (int64_t bag = begin; bag < end; ++bag) {
      T* target = &result_[bag * width_];
      int64_t at = 0;
      for (; at + 4 * kLanes<T> <= width_; at += 4 * kLanes<T>) sum_part<4>(target, bag, at);
      for (; at < width_; at += kLanes<T>) sum_part<1>(target, bag, at);
    }
  }

  void collect(int64_t begin, int64_t end) const {
    if (params_.mode != BagParams::Mode::Max && source_.dtype == dtype_of<T> &&
        source_.strides[1] == 1) {
      return sum_in_place(begin, end);
    }
    const int64_t ahead_bytes = std::min<int64_t>(width_ * element_size(source_.dtype), 512);
    const Scratch<T> spare(width_);
    for (int64_t bag = begin; bag < end; ++bag) {
      T* target = &result_[bag * width_];
      int64_t* winners = winners_.data() ? &winners_[bag * width_] : nullptr;
      std::fill_n(target, width_, 0);
      if (winners) std::fill_n(winners, width_, -1);
      bool is_first = true;
      for (int64_t i = offsets_[bag], stop = end_of(bag); i < stop; ++i) {
        const std::byte* later = address(indices_[std::min(i + kRowsAhead, count_ - 1)]);
        for (int64_t at = 0; at < ahead_bytes; at += 64) __builtin_prefetch(later + at);
        const int64_t index = indices_[i];
        if (index == params_.padding) continue;
        const T* row = read(index, spare.data());
        if (params_.mode != BagParams::Mode::Max) {
          add(target, row, factors_.data() ? factors_[i] : 1);
        } else if (std::exchange(is_first, false)) {
          std::copy_n(row, width_, target);
          if (winners) std::fill_n(winners, width_, index);
        } else {
          keep_larger(target, winners, row, index);
        }
      }
      const T terms = divisor(bag);
      for (int64_t at = 0; terms != 1 && at < width_; at += kLanes<T>) {
        const int64_t lanes = std::min(kLanes<T>, width_ - at);
        (Vec<T>::load_first(target + at, lanes) / terms).store_first(target + at, lanes);
      }
    }
  }

  // Each thread has rows of its own, so the sums have a fixed order.
  void spread(int64_t begin, int64_t end) const {
    const Scratch<T> spare(width_);
    std::fill(&result_[begin * width_], &result_[end * width_], 0);
    for (int64_t bag = 0; bag < bags_; ++bag) {
      const T* row = read(bag, spare.data());
      const T share = 1 / divisor(bag);
      for (int64_t i = offsets_[bag], stop = end_of(bag); i < stop; ++i) {
        const int64_t index = indices_[i];
        if (index < begin || index >= end || index == params_.padding) continue;
        add(&result_[index * width_], row, factors_.data() ? factors_[i] : share);
      }
    }
  }

  const BagParams& params_;
  const Operand& source_;
  int64_t count_, bags_, width_, rows_, row_bytes_;
  RowMajorInput<int64_t> indices_, offsets_;
  RowMajorInput<T> factors_;
  RowMajorOutput<T> result_;
  RowMajorOutput<int64_t> winners_;
};

}  // namespace

void embedding_bag(const CallOf<kernel::EmbeddingBag>& call) {
  call.out.result.dtype == DType::Float64 ? Bags<double>(call).run() : Bags<float>(call).run();
}

}  // namespace steppe::detail::cpu::STEPPE_SIMD

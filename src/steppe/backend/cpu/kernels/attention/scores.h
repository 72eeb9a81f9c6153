#pragma once

#include <utility>

#include "steppe/backend/cpu/kernels/attention/problem.h"
#include "steppe/backend/cpu/kernels/attention/weights.h"
#include "steppe/backend/cpu/runtime/allocator.h"

// The steps that both passes take on a panel and a block, in T.
//
// A "sheet" holds some columns for each row of a panel: its queries, say, or their results. It is
// (columns, width) for a wide panel, and (rows, columns) for a thin one.
namespace steppe::detail::cpu::STEPPE_SIMD::attention {

template <class T>
inline constexpr int64_t kWidest = kPanelBytes / sizeof(T);

// The sizes of the buffers that any panel and block of a problem fit in, in whole vectors.
template <class T>
struct Room {
  explicit Room(const Problem& problem)
      : line(std::min(round_up(problem.panel_heads * problem.queries, kLanes<T>), kWidest<T>)),
        keys(std::min(round_up(problem.seen_keys, kLanes<float>), kBlockKeys)),
        scores(line * keys) {}

  int64_t line, keys, scores;
};

// Hands out the parts of one piece of working memory.
template <class T>
class Parts {
 public:
  explicit Parts(int64_t count) : memory_(count), next_(memory_.data()) {}
  T* take(int64_t count) { return std::exchange(next_, next_ + count); }

 private:
  Scratch<T, 32768> memory_;
  T* next_;
};

template <class T>
Matrix as_matrix(T* sheet, const Panel& panel, int64_t columns) {
  return panel.is_thin() ? Matrix(sheet, columns) : Matrix(sheet, panel.width).transposed();
}

template <class T>
int64_t sheet_size(const Panel& panel, int64_t columns) {
  return round_up(panel.width * columns, kLanes<T>);
}

// The lines of a block's scores, with those that pad it to whole steps.
inline int64_t lines_of(const Panel& panel, const Block& block) {
  return round_up(panel.is_thin() ? ceil_div(block.keys, panel.keys_a_line) : block.keys,
                  kLinesInStep);
}

// Combines the lanes of a thin panel that belong to one row.
template <class T, class Combine>
HWY_INLINE Vec<T> across_keys(const Panel& panel, Vec<T> x, const Combine& combine) {
  using Index = hwy::MakeSigned<T>;
  for (int64_t distance = panel.width; distance < kLanes<T>; distance *= 2) {
    const Vec<Index> others = Vec<Index>(hn::Iota(Tag<Index>(), 0)) ^ static_cast<Index>(distance);
    x = combine(x, Vec<T>(hn::TableLookupLanes(x.raw, hn::IndicesFromVec(Tag<T>(), others.raw))));
  }
  return x;
}

// Copy a panel's rows from and to an operand.
void read_rows(const Matrix& target, const Heads& source, const Panel& panel, int64_t columns);
void write_rows(const Heads& target, const Matrix& source, const Panel& panel, int64_t columns);

// Lanes without a row get zeros.
template <class T>
void read_sheet(T* sheet, const Heads& source, const Panel& panel, int64_t columns);

// Multiplies whole vectors by `first` and then by `second`, and tells whether all were finite.
template <class T>
bool scale_values(T* values, int64_t count, T first, T second = 1);

// For contiguous rows of T.
template <class T>
bool are_finite(const Matrix& values, int64_t rows, int64_t columns);

// A block's rows of keys or values, in place if the products can read them there.
template <class T>
Matrix stage_block(T* room, const Matrix& all, const Panel& panel, const Block& block,
                   int64_t columns);

// products(key, row) = the dot product of the key's columns with the row's.
template <class T>
void multiply_keys(T* products, const Matrix& keys, const T* sheet, const Panel& panel,
                   const Block& block, int64_t columns);

// sheet(row, column) is set to, or gains, the sum of weights(key, row) * keys(key, column).
template <class T>
void sum_keys(T* sheet, bool adds, const Matrix& keys, const T* weights, const Panel& panel,
              const Block& block, int64_t columns);

// sums(key, column) gains the sum of weights(key, row) * rows(row, column). Both are row-major.
template <class T>
void add_to_keys(T* sums, const T* weights, const T* rows, const Panel& panel, const Block& block,
                 int64_t columns);

// Makes scores and dropout's factors. Both passes get the same bits.
template <class T>
class Scorer {
 public:
  static int64_t room_for(const Problem& problem);
  Scorer(const Problem& problem, Parts<T>& parts);

  void start(const Panel& panel);
  // For a caller that finds the scaled products itself, and needs only `hide`.
  void start_without_queries(const Panel& panel);

  // Comes first for each block. Tells whether the mask hides it from a panel of finite queries. It
  // can then be skipped, unless its keys or values have a NaN to pass on.
  bool load_mask(const Block& block);
  void score(T* scores, const Matrix& keys, const Block& block);
  // Adds the mask. What is hidden, and the padding of the last lines, becomes minus infinity.
  void hide(T* scores, const Block& block);
  // 0 for what is dropped and 1 / (1 - p) for the rest, until the next call of any function here.
  const T* dropout_factors(const Block& block);

 private:
  Vec<T> bias_at(int64_t index) const;
  void hide_later_keys(T* scores, const Block& block) const;

  const Problem& problem_;
  Panel panel_{};
  Heads mask_{};
  bool has_finite_queries_ = true;
  T *queries_, *staged_ = nullptr;
};

}  // namespace steppe::detail::cpu::STEPPE_SIMD::attention

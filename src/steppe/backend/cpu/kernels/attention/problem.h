#pragma once

#include <algorithm>

#include "steppe/backend/calls/attention.h"
#include "steppe/backend/cpu/kernels/gemm/matrix.h"

// How attention is cut up: into panels of queries, each of which meets the keys a block at a time.
// The cuts depend on the shapes alone.
namespace steppe::detail::cpu::STEPPE_SIMD::attention {

inline constexpr int64_t kPanelBytes = 256;  // of one key's scores
inline constexpr int64_t kBlockKeys = 128;

// Queries of one head, or all those of several heads that share their keys.
//
// Scores are laid out as (keys, width), so the softmax needs no sums across a vector. A wide panel
// has a lane for each query. A thin one has so few queries that a vector holds several keys.
struct Panel {
  int64_t item;  // of the batch
  int64_t head, heads, query, queries;
  int64_t rows;       // heads * queries
  int64_t first_row;  // among those of all items and heads
  int64_t width;      // rows, rounded up to whole vectors or to a power of two
  int64_t line;       // the width or one vector, whichever is more
  int64_t keys_a_line;

  bool is_thin() const { return width < line; }
};

struct Block {
  int64_t key, keys;
  int64_t first_lane;  // the queries before it see none of these keys
};

// The matrices of an operand's heads, from some head on.
struct Heads {
  Matrix matrix;
  int64_t step;
};

// Axes count from the last, which is 1. Those that are missing are broadcast.
inline int64_t size_at(const Operand& operand, int back) {
  return back <= operand.ndim ? operand.sizes[operand.ndim - back] : 1;
}
inline int64_t stride_at(const Operand& operand, int back) {
  return size_at(operand, back) == 1 ? 0 : operand.strides[operand.ndim - back];
}

struct Problem {
  template <class Inputs>
  Problem(const AttentionParams& given, const Inputs& in, const Operand& result)
      : params(given),
        query(in.query),
        key(in.key),
        value(in.value),
        mask(in.mask),
        state(in.state),
        output(result) {
    measure();
  }

  // Numbered from 0 to `panels`, within one of the `groups`.
  Panel panel(int64_t group, int64_t number) const;

  // Of an operand that has a row for each query, or for each key.
  Heads rows_of(const Operand& operand, const Panel& panel) const {
    return {matrix_at(operand, panel.item, panel.head, panel.query), stride_at(operand, 3)};
  }
  Matrix keys_of(const Operand& operand, int64_t group) const {
    return matrix_at(operand, group / key_heads, group % key_heads, 0);
  }

  // Calls body(block) for the keys in [begin, end) that the panel may see.
  template <class Body>
  void for_each_block(const Panel& panel, int64_t begin, int64_t end, const Body& body) const {
    int64_t corner = end;
    if (params.is_causal) {
      end = std::min(end, panel.query + panel.queries);
      if (panel.heads == 1) corner = panel.query + panel_rows / 2;
    }
    while (begin < end) {
      const bool is_past = begin >= corner;
      const int64_t stop =
          std::min({(begin / kBlockKeys + 1) * kBlockKeys, end, is_past ? end : corner});
      body(Block{begin, stop - begin, is_past ? panel_rows / 2 : 0});
      begin = stop;
    }
  }

  bool has_one_block(const Panel& panel) const {
    int blocks = 0;
    for_each_block(panel, 0, std::min(keys, kBlockKeys + 1), [&](const Block&) { ++blocks; });
    return blocks == 1;
  }

  // Causal work grows along a head, so items are taken from both of its ends in turn. Any range of
  // them then costs about the same.
  int64_t balanced(int64_t turn, int64_t count) const {
    if (!params.is_causal) return turn;
    return turn % 2 == 0 ? turn / 2 : count - 1 - turn / 2;
  }

  // The tasks that pay for waking a thread, if `tasks` of them share `products` matrix products.
  int64_t grain(int64_t tasks, int products) const;

  const AttentionParams& params;
  const Operand &query, &key, &value, &mask, &state, &output;
  int64_t heads = 0, key_heads = 0, group_heads = 0;
  int64_t groups = 0;  // the heads of keys in the whole batch
  int64_t queries = 0, keys = 0, depth = 0, value_depth = 0;
  int64_t seen_keys = 0;                    // by any query
  int64_t panel_rows = 0, panel_heads = 0;  // at most
  int64_t head_panels = 0, panels = 0;      // in a head, and in a group

 private:
  void measure();
  Matrix matrix_at(const Operand& operand, int64_t item, int64_t head, int64_t row) const {
    int64_t offset = head * stride_at(operand, 3) + row * stride_at(operand, 2);
    int back = 4;
    for (; back < output.ndim; item /= size_at(output, back++)) {
      offset += item % size_at(output, back) * stride_at(operand, back);
    }
    offset += item * stride_at(operand, back);
    return {operand.as<std::byte>() + offset * element_size(operand.dtype), operand.dtype,
            stride_at(operand, 2), stride_at(operand, 1)};
  }

  int64_t lanes_ = 0;
};

}  // namespace steppe::detail::cpu::STEPPE_SIMD::attention

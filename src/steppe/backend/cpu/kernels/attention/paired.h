#pragma once

#include "steppe/backend/cpu/kernels/attention/problem.h"
#include "steppe/backend/cpu/kernels/bfloat16/pairs.h"
#include "steppe/backend/cpu/runtime/allocator.h"

// The forward pass's two products on the micro-kernels for bfloat16. The weights are rounded to
// bfloat16 for the second, as in PyTorch. Operands that a flush or an overflow could spoil, and
// panels too small to repay the packing, are left to float32.
namespace steppe::detail::cpu::STEPPE_SIMD::attention {

// All the keys and values, packed once as left operands.
class PackedKeys {
 public:
  explicit PackedKeys(const Problem& problem);

 private:
  friend class PairedPanel;

  Pair* block_at(int64_t group, int64_t key) const {
    return memory_.data() + (group * blocks_ + key / kBlockKeys) * block_size_;
  }

  const Problem& problem_;
  const PairKernel* kernel_;  // null if nothing can be paired
  // A block has a row of key_pairs_ for each key, and then one of value_pairs_ for each column.
  int64_t key_pairs_, value_pairs_, keys_size_, block_size_, blocks_;
  Scratch<Pair, 64> memory_;
  float largest_key_ = 0;
};

// One thread's working memory for those products.
class PairedPanel {
 public:
  explicit PairedPanel(const PackedKeys& keys);

  // Tells whether the other functions can be used for this panel.
  bool start(int64_t group, const Panel& panel);
  // As multiply_keys, with the scale, and as sum_keys.
  void score(float* scores, const Block& block) const;
  void sum_values(float* sheet, bool adds, const float* weights, const Block& block) const;

 private:
  // A panel's rows are as long as it is wide, so the lanes past a causal corner have their own.
  Pair* queries(bool is_past_corner) const {
    return memory_.data() + (is_past_corner ? kPairColumns * keys_.key_pairs_ : 0);
  }
  Pair* spare() const { return memory_.data() + 2 * kPairColumns * keys_.key_pairs_; }

  const PackedKeys& keys_;
  Scratch<Pair, 64> memory_;
  int64_t group_ = 0, width_ = 0;
};

}  // namespace steppe::detail::cpu::STEPPE_SIMD::attention

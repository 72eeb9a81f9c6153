#include "steppe/backend/cpu/kernels/attention/paired.h"

#include <bit>
#include <cmath>
#include <mutex>

#include "steppe/backend/cpu/kernels/attention/scores.h"
#include "steppe/backend/cpu/kernels/loops/convert.h"
#include "steppe/backend/cpu/runtime/parallel.h"

namespace steppe::detail::cpu::STEPPE_SIMD::attention {
namespace {

static_assert(kWidest<float> == kPairColumns);

// Below this no sum overflows, and a flush changes no score by more than rounding.
constexpr float kLargestPaired = 0x1p30F;
// The backward pass finds the scores in float32. Below this, it finds the same weights from them.
constexpr double kLargestScore = 0x1p17;

const PairKernel* kernel_for(const Problem& problem) {
  constexpr int64_t kFewest = 32;
  const bool repays = problem.panel_heads * problem.queries >= kFewest &&
                      problem.seen_keys >= kFewest &&
                      std::abs(problem.params.scale) < kLargestPaired;
  return problem.query.dtype == DType::BFloat16 && repays ? pair_kernel() : nullptr;
}

// A NaN if there is one.
float largest_in(const Magnitudes& range) { return std::bit_cast<float>(range.largest); }

}  // namespace

PackedKeys::PackedKeys(const Problem& problem)
    : problem_(problem),
      kernel_(kernel_for(problem)),
      key_pairs_(kernel_ ? kernel_->pairs_for(problem.depth) : 0),
      value_pairs_(kernel_ ? kernel_->pairs_for(std::min(problem.seen_keys, kBlockKeys)) : 0),
      keys_size_(2 * value_pairs_ * key_pairs_),
      block_size_(keys_size_ + problem.value_depth * value_pairs_),
      blocks_(ceil_div(problem.seen_keys, kBlockKeys)),
      memory_(problem.groups * blocks_ * block_size_) {
  if (kernel_ == nullptr) return;
  const Problem& p = problem;
  Magnitudes keys, values;
  std::mutex mutex;
  parallel_for(p.groups * blocks_, grain_for(2 * block_size_), [&](int64_t task, int64_t end) {
    Magnitudes own_keys, own_values;
    for (; task < end; ++task) {
      const int64_t group = task / blocks_, first = task % blocks_ * kBlockKeys;
      const int64_t count = std::min(kBlockKeys, p.seen_keys - first);
      Pair* block = block_at(group, first);
      own_keys.merge(pack_rows(block, key_pairs_, p.keys_of(p.key, group).from(first, 0), count,
                               {p.depth, key_pairs_}));
      // Pairs are transposed faster than their halves.
      for (int64_t column = 0; column < p.value_depth; column += kPairColumns) {
        alignas(64) Pair pairs[kBlockKeys / 2 * kPairColumns];
        const int64_t columns = std::min(kPairColumns, p.value_depth - column);
        own_values.merge(pack_columns(pairs, p.keys_of(p.value, group).from(first, column), columns,
                                      {count, value_pairs_}));
        transpose(block + keys_size_ + column * value_pairs_, value_pairs_, pairs,
                  pair_stride(columns), value_pairs_, columns, sizeof(Pair));
      }
    }
    const std::scoped_lock lock(mutex);
    keys.merge(own_keys);
    values.merge(own_values);
  });
  largest_key_ = largest_in(keys);
  // The weights are boosted, so a product with a normal value is flushed only if it cannot show.
  if (!(largest_key_ < kLargestPaired && largest_in(values) < kLargestPaired) ||
      values.least < bits_of(kSmallestNormal<float>)) {
    kernel_ = nullptr;
  }
}

PairedPanel::PairedPanel(const PackedKeys& keys)
    : keys_(keys),
      memory_(kPairColumns * (2 * keys.key_pairs_ + std::max(keys.key_pairs_, keys.value_pairs_))) {
}

bool PairedPanel::start(int64_t group, const Panel& panel) {
  if (keys_.kernel_ == nullptr || panel.is_thin()) return false;
  const Problem& p = keys_.problem_;
  group_ = group;
  width_ = panel.width;
  const Heads source = p.rows_of(p.query, panel);
  Matrix rows = source.matrix;
  if (panel.heads > 1) {
    rows = Matrix(spare(), DType::BFloat16, p.depth, 1);
    read_rows(rows, source, panel, p.depth);
  }
  const auto pack = [&](int64_t first) {
    return pack_columns(queries(first > 0), rows.from(first, 0).transposed(), panel.rows - first,
                        {p.depth, keys_.key_pairs_});
  };
  const double largest = largest_in(pack(0));
  if (p.params.is_causal && panel.heads == 1 && panel.rows > p.panel_rows / 2) {
    pack(p.panel_rows / 2);
  }
  const double reach = static_cast<double>(p.depth) * std::abs(p.params.scale) * keys_.largest_key_;
  return largest < kLargestPaired && largest * reach < kLargestScore;
}

void PairedPanel::score(float* scores, const Block& block) const {
  const int64_t pairs = keys_.key_pairs_, width = width_;
  keys_.kernel_->multiply({.rows = block.keys,
                           .columns = width - block.first_lane,
                           .pairs = pairs,
                           .a = keys_.block_at(group_, block.key) + block.key % kBlockKeys * pairs,
                           .a_stride = pairs,
                           .b = queries(block.first_lane > 0),
                           .c = scores + block.first_lane,
                           .c_stride = width});
  const Vec<float> scale = static_cast<float>(keys_.problem_.params.scale);
  for (int64_t lane = block.first_lane; lane < width; lane += kLanes<float>) {
    float* place = scores + lane;
#pragma GCC unroll 4
    for (int64_t left = block.keys; left > 0; --left, place += width) {
      (Vec<float>::load(place) * scale).store(place);
    }
  }
}

void PairedPanel::sum_values(float* sheet, bool adds, const float* weights,
                             const Block& block) const {
  const int64_t width = width_, columns = width - block.first_lane, keys = block.keys;
  const int64_t pairs = keys_.kernel_->pairs_for(keys), filled = ceil_div(keys, 2);
  Pair* const packed = spare();
  // An odd block's last pair ends in a line of padding, whose weights are zero.
  for (int64_t j = 0; j < columns; j += kLanes<float>) {
    const float* source = weights + block.first_lane + j;
    const auto rounded = [](const float* x) { return bits_of(Vec<float>::load(x)) + 0x8000; };
#pragma GCC unroll 2
    for (int64_t k = 0; k < filled; ++k, source += 2 * width) {
      const Vec<Pair> pair =
          shift_right<16>(rounded(source)) | (rounded(source + width) & 0xFFFF0000);
      pair.store(packed + k * columns + j);
    }
  }
  std::fill(packed + filled * columns, packed + pairs * columns, 0);
  const Pair* values = keys_.block_at(group_, block.key) + keys_.keys_size_;
  keys_.kernel_->multiply({.rows = keys_.problem_.value_depth,
                           .columns = columns,
                           .pairs = pairs,
                           .a = values + block.key % kBlockKeys / 2,
                           .a_stride = keys_.value_pairs_,
                           .b = packed,
                           .c = sheet + block.first_lane,
                           .c_stride = width,
                           .accumulates = adds});
}

}  // namespace steppe::detail::cpu::STEPPE_SIMD::attention

#pragma once

#include <atomic>

#include "steppe/backend/cpu/kernels/conv/winograd_outliers.h"

// Winograd's transforms round where a direct sum does not: on whole numbers and other values of few
// bits, and on terms that are zero. This finds such sums, so that they can be made directly.
namespace steppe::detail::cpu::STEPPE_SIMD {

// Sets a flag for each output channel of one group that needs direct sums, and returns their count.
int64_t find_exact_channels(const Convolution& conv, bool* exact);

// Whether the weight's gradient of one group needs them.
bool has_exact_gradient(const Convolution& conv);

// How many places of two volumes of one shape come before the first where neither is zero.
int64_t count_zero_terms(const Volume& a, const Volume& b);

// Clears the elements of a weight's gradient whose terms are all zero. They are among those small
// enough to be only rounding error, and any other of these soon shows a term.
template <class T>
class ZeroGradients {
 public:
  explicit ZeroGradients(const Convolution& conv);

  // Takes the magnitudes of all the tiles.
  void set_noise(const SpoiledChannels<T>& inputs, const SpoiledChannels<T>& outputs) const;
  void clear(const PackedFilters<T>& filters, int64_t first_depth, int64_t first_column) const;
  // Whether there were so many that the search was left for a direct product.
  bool gave_up() const { return gave_up_.load(std::memory_order_relaxed); }

 private:
  // The pixels of each operand that a tap pairs, in the first channels.
  struct Terms {
    Volume input, output;
  };

  Terms terms_of(int64_t tap) const;
  int64_t clear_if_zero(T& value, int64_t k, int64_t column, int tap) const;

  const Convolution& conv_;
  Scratch<T> input_noise_, output_noise_;  // an element's error is below the product of its two
  Scratch<Terms> terms_;
  mutable std::atomic<bool> gave_up_{false};
};

}  // namespace steppe::detail::cpu::STEPPE_SIMD

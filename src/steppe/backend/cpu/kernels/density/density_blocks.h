#pragma once

#include <span>

#include "steppe/backend/cpu/kernels/simd/simd.h"
#include "steppe/backend/math/density_list.h"
#include "steppe/backend/math/density_terms.h"

// The parts of each density as loops over contiguous blocks, of float or double.
namespace steppe::detail::cpu::STEPPE_SIMD {

// A block of elements, or one vector of equal ones that stands for a whole block.
template <class T>
struct Stream {
  const T* data;
  int64_t index_mask;  // all ones, or zero if the vector repeats

  bool repeats() const { return index_mask == 0; }
};

// A density reads its operands, then a gradient, then its terms, from these places in a list.
inline constexpr int kGradStream = kMaxDensityOperands;
inline constexpr int kFirstTermStream = kGradStream + 1;
inline constexpr int kStreamCount = kFirstTermStream + math::kMaxTerms;

template <class T>
struct TermBlock {
  // Writes whole vectors, so `out` needs room to the end of the last.
  void (*run)(T* out, Stream<T> a, Stream<T> b, int64_t count);
  int a, b;
  unsigned slopes;
};

// 1 / x as the sum of two positive numbers. A product with it is rounded as the quotient would be,
// unless that lies within about epsilon squared of a tie.
template <class T>
struct Reciprocal {
  Stream<T> high, low;
};

// Fills whole vectors of `high` and `low`. False if some x is too extreme, or is not positive.
template <class T>
bool find_reciprocal(T* high, T* low, Stream<T> x, int64_t count);

template <class T>
struct DensityBlock {
  // Skips the outputs that are null.
  void (*run)(T* const* outputs, const Stream<T>* streams, int64_t count);
  std::span<const TermBlock<T>> terms;
  // The stream that the family divides by, or -1, and `run` with that stream's reciprocal.
  int divisor;
  void (*run_by_reciprocal)(T* const* outputs, const Stream<T>* streams,
                            const Reciprocal<T>& reciprocal, int64_t count);
};

template <class T>
const DensityBlock<T>& density_block(Density density, bool backward);

// The place of the first element outside the range, or -1. It is passed the first two parameters.
template <class T>
int64_t find_outside(Range range, Stream<T> values, Stream<T> first, Stream<T> second,
                     int64_t count);

// Throws for an element that is outside its range. `checked` has a bit for each operand to look at.
template <class T>
void validate_block(Density density, unsigned checked, const Stream<T>* streams, int64_t count);

}  // namespace steppe::detail::cpu::STEPPE_SIMD

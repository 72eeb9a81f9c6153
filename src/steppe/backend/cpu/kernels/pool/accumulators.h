#pragma once

#include "steppe/backend/cpu/kernels/simd/vec.h"

// An accumulator combines the taps of one vector of windows, which it sees in row-major order.
namespace steppe::detail::cpu::STEPPE_SIMD::pooling {

// A winner, as wide as a lane of T.
template <class T>
using Winner = hwy::MakeSigned<T>;

// Adds up each row of the window apart, which keeps the error of large windows small.
template <class T>
struct Sum {
  static constexpr bool kHasWinner = false;
  static constexpr T kNeutral = 0;

  HWY_INLINE void take(Vec<T> tap, Vec<Winner<T>> /*name*/) { row = row + tap; }
  HWY_INLINE void end_row() {
    value = value + row;
    row = kNeutral;
  }

  Vec<T> value = kNeutral;
  Vec<T> row = kNeutral;
};

// Watching for NaN doubles the cost of a tap.
template <class T, bool kMayMeetNan = true>
struct Max {
  static constexpr bool kHasWinner = false;
  static constexpr T kNeutral = -kInfinity<T>;

  HWY_INLINE void take(Vec<T> tap, Vec<Winner<T>> /*name*/) {
    if constexpr (!kMayMeetNan) {
      value = max_of_numbers(tap, value);
    } else if constexpr (HWY_ARCH_X86) {
      // The instruction gives its second operand on a tie or a NaN.
      value = select(tap == tap, max_of_numbers(tap, value), tap);
    } else {
      value = max_or_nan(value, tap);
    }
  }
  HWY_INLINE void end_row() {}

  Vec<T> value = kNeutral;
};

// `winner` must start as the name of the first tap, which wins if all are -inf.
template <class T, bool kMayMeetNan = true>
struct MaxWithWinner : Max<T, kMayMeetNan> {
  static constexpr bool kHasWinner = true;

  HWY_INLINE void take(Vec<T> tap, Vec<Winner<T>> name) {
    const Mask<T> greater = tap > this->value;
    if constexpr (kMayMeetNan) {
      const Mask<T> loses{hn::AndNot(greater.raw, (tap == tap).raw)};
      winner = select(loses.template as<Winner<T>>(), winner, name);
    } else {
      winner = select(greater.template as<Winner<T>>(), name, winner);
    }
    Max<T, kMayMeetNan>::take(tap, name);
  }

  Vec<Winner<T>> winner;
};

}  // namespace steppe::detail::cpu::STEPPE_SIMD::pooling

#pragma once

#include "steppe/backend/calls/fft.h"
#include "steppe/backend/cpu/kernels/fft/points.h"

namespace steppe::detail::cpu::STEPPE_SIMD::fourier {

// A line is the elements along the transform's dimension. Real or complex, it is seen as a sequence
// of reals, two to a point.
struct LineLayout {
  int64_t reals;
  int64_t step, part_step;  // to the next point, and from its first real to its second

  bool is_contiguous() const { return part_step == 1 && (step == 2 || reals <= 2); }
  int64_t offset(int64_t real) const { return real / 2 * step + real % 2 * part_step; }
};

template <class T>
struct Problem {
  FftParams params;
  const T* source;
  T* result;
  LineLayout in, out;
  Box lines;  // where each starts

  // Whether the reals are transformed as half as many complex numbers.
  bool is_packed() const { return params.kind != FftKind::Complex && params.length % 2 == 0; }
  int64_t complex_length() const { return is_packed() ? params.length / 2 : params.length; }

  Gain<T> gain_in() const { return Gain<T>::of(1, params.inverse && !reads_reals(params.kind)); }
  Gain<T> gain_out() const {
    if (writes_reals(params.kind)) return Gain<T>::of(params.scale, is_packed());
    return Gain<T>::of(is_packed() ? params.scale / 2 : params.scale, params.inverse);
  }
};

// Steps through the starts of the lines.
class LineCursor {
 public:
  LineCursor(const Box& lines, int64_t first) : lines_(lines) {
    for (int axis = 0; axis < lines.rank; first /= lines.axes[axis++].size) {
      place_[axis] = first % lines.axes[axis].size;
      move(axis, place_[axis]);
    }
  }

  void advance() {
    for (int axis = 0; axis < lines_.rank; ++axis) {
      move(axis, 1);
      if (++place_[axis] < lines_.axes[axis].size) return;
      move(axis, -std::exchange(place_[axis], 0));
    }
  }

  int64_t source = 0, result = 0;

 private:
  void move(int axis, int64_t steps) {
    source += steps * lines_.axes[axis].source_stride;
    result += steps * lines_.axes[axis].target_stride;
  }

  const Box& lines_;
  int64_t place_[kMaxDims];
};

// With a line in each lane, and with one line at a time.
template <class T>
void transform_in_lanes(const Problem<T>& problem);
template <class T>
void transform_each_line(const Problem<T>& problem);

}  // namespace steppe::detail::cpu::STEPPE_SIMD::fourier

#pragma once

#include "steppe/backend/cpu/kernels/fft/four_step.h"

// Complex transforms of any length. One that is not smooth becomes, by Bluestein's algorithm, a
// convolution with a chirp, which takes two transforms of a smooth length.
namespace steppe::detail::cpu::STEPPE_SIMD::fourier {

// The length itself if it is smooth, and otherwise that of the convolution.
int64_t smooth_length(int64_t length, int64_t multiple);

// Both tables are pairs, and empty for a smooth length.
template <class T>
struct Chirp {
  Chirp(int64_t length, int64_t padded);

  std::vector<T> wave;      // exp(-i pi k^2 / length)
  std::vector<T> spectrum;  // of its conjugate, over `padded`
};

// For a signal in each lane.
template <class T>
class LanePlan {
 public:
  explicit LanePlan(int64_t length);

  // The points that each of the two buffers must hold.
  int64_t buffer_size() const { return padded_; }
  // Returns the buffer that has the result.
  Points<T> run(Points<T> signals, Points<T> spare) const;

 private:
  int64_t length_, padded_;
  std::shared_ptr<const Stockham<T>> smooth_;
  Chirp<T> chirp_;
};

// For one signal, with the interface of FourStep.
template <class T>
class LinePlan {
 public:
  explicit LinePlan(int64_t length);

  double occupancy() const { return smooth_->occupancy(); }
  int64_t work_size() const { return smooth_->work_size() + (padded_ > length_ ? 2 * padded_ : 0); }
  void run(const T* source, Gain<T> before, T* target, Gain<T> after, T* work) const;

 private:
  int64_t length_, padded_;
  std::shared_ptr<const FourStep<T>> smooth_;
  Chirp<T> chirp_;
};

}  // namespace steppe::detail::cpu::STEPPE_SIMD::fourier

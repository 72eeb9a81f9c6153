#include "steppe/backend/cpu/kernels/fft/plans.h"

#include "steppe/backend/cpu/kernels/fft/tables.h"
#include "steppe/backend/cpu/runtime/allocator.h"

namespace steppe::detail::cpu::STEPPE_SIMD::fourier {

int64_t smooth_length(int64_t length, int64_t multiple) {
  if (is_smooth(length)) return length;
  // The chirp is symmetric, so its two ends may share a place.
  const auto least = static_cast<std::uint64_t>(ceil_div(2 * length - 2, multiple));
  std::uint64_t best = std::bit_ceil(least);
  for (const std::uint64_t odd : {3, 5, 7, 9}) {
    best = std::min(best, odd * std::bit_ceil((least + odd - 1) / odd));
  }
  return static_cast<int64_t>(best) * multiple;
}

template <class T>
Chirp<T>::Chirp(int64_t length, int64_t padded) {
  if (padded == length) return;
  const Roots roots(2 * length);
  wave.reserve(2 * length);
  spectrum.resize(2 * padded);
  for (int64_t k = 0, square = 0; k < length; ++k) {
    roots.append(wave, square);
    for (const int64_t place : {k, k == 0 ? 0 : padded - k}) {
      spectrum[2 * place] = wave[2 * k];
      spectrum[2 * place + 1] = -wave[2 * k + 1];
    }
    square += 2 * k + 1;
    if (square >= 2 * length) square -= 2 * length;
  }
  const auto plan = plan_for<FourStep<T>>(padded);
  const Scratch<T> work(plan->work_size());
  const auto mean = Gain<T>::of(1 / static_cast<double>(padded), false);
  plan->run(spectrum.data(), {}, spectrum.data(), mean, work.data());
}

template <class T>
LanePlan<T>::LanePlan(int64_t length)
    : length_(length),
      padded_(smooth_length(length, 1)),
      smooth_(plan_for<Stockham<T>>(padded_)),
      chirp_(length, padded_) {}

template <class T>
Points<T> LanePlan<T>::run(Points<T> signals, Points<T> spare) const {
  const int64_t length = length_, padded = padded_;
  if (padded == length) return smooth_->run(signals, spare, signals);
  const auto at = [](const T* table, int64_t k) { return Point<T>::broadcast(table + 2 * k); };
  const T *wave = chirp_.wave.data(), *spectrum = chirp_.spectrum.data();
  for (int64_t k = 0; k < length; ++k) signals.set(k, signals[k] * at(wave, k));
  for (int64_t k = length; k < padded; ++k) signals.set(k, Point<T>::zero());
  if (smooth_->run(signals, spare, signals).data == spare.data) std::swap(signals, spare);
  for (int64_t k = 0; k < padded; ++k) signals.set(k, (signals[k] * at(spectrum, k)).conj());
  signals = smooth_->run(signals, spare, signals);
  for (int64_t k = 0; k < length; ++k) signals.set(k, signals[k].conj() * at(wave, k));
  return signals;
}

template <class T>
LinePlan<T>::LinePlan(int64_t length)
    : length_(length),
      padded_(smooth_length(length, kLanes<T> * kLanes<T>)),
      smooth_(plan_for<FourStep<T>>(padded_)),
      chirp_(length, padded_) {}

template <class T>
void LinePlan<T>::run(const T* source, Gain<T> before, T* target, Gain<T> after, T* work) const {
  if (padded_ == length_) return smooth_->run(source, before, target, after, work);
  const auto multiply = [](const T* from, Gain<T> first, const T* table, T* to, Gain<T> last,
                           int64_t size) {
    for_each_vector<T>(
        size, [=](int64_t k, int64_t count) __attribute__((always_inline)) {
          const Point<T> z =
              first(load_pairs(from + 2 * k, count)) * load_pairs(table + 2 * k, count);
          store_pairs(last(z), to + 2 * k, count);
        });
  };
  T* signal = work + smooth_->work_size();
  const auto conjugate = Gain<T>::of(1, true);
  multiply(source, before, chirp_.wave.data(), signal, {}, length_);
  std::fill(signal + 2 * length_, signal + 2 * padded_, T{0});
  smooth_->run(signal, {}, signal, {}, work);
  multiply(signal, {}, chirp_.spectrum.data(), signal, {}, padded_);
  smooth_->run(signal, conjugate, signal, conjugate, work);
  multiply(signal, {}, chirp_.wave.data(), target, after, length_);
}

template class LanePlan<float>;
template class LanePlan<double>;
template class LinePlan<float>;
template class LinePlan<double>;

}  // namespace steppe::detail::cpu::STEPPE_SIMD::fourier

#include "steppe/backend/cpu/kernels/gemm/scaled_operand.h"

#include <algorithm>
#include <cmath>
#include <mutex>
#include <numeric>
#include <utility>

#include "steppe/backend/cpu/kernels/loops/convert.h"
#include "steppe/backend/cpu/kernels/simd/float_bits.h"
#include "steppe/backend/cpu/kernels/simd/vec.h"
#include "steppe/backend/cpu/runtime/parallel.h"

namespace steppe::detail::cpu::STEPPE_SIMD {
namespace {

template <class T>
using Bits = hwy::MakeSigned<T>;
template <class T>
constexpr Bits<T> kLeastNormal = Bits<T>{1} << fraction_bits(dtype_of<T>);
template <class T>
constexpr Bits<T> kAllButSign = std::numeric_limits<Bits<T>>::max();

template <class T>
Exponents measure(const T* values, int64_t count) {
  using I = Bits<T>;
  const Tag<I> d;
  // One less than a zero wraps to the top, and one exponent more than an infinity below zero.
  I least = kAllButSign<T>, below_least = least, largest = 0, above_largest = kLeastNormal<T>;
  std::mutex mutex;
  parallel_for(count, kElementsPerThread, [&](int64_t i, int64_t end) {
    const I* bits = reinterpret_cast<const I*>(values);
    Vec<I> low = kAllButSign<T>, below_low = low, high = I{0}, above_high = high;
    const auto take = [&](Vec<I> lanes) {
      const Vec<I> magnitude = lanes & kAllButSign<T>;
      low = min_of_numbers(low, magnitude);
      below_low = min_of_numbers(below_low, (magnitude - I{1}) & kAllButSign<T>);
      high = max_of_numbers(high, magnitude);
      above_high = max_of_numbers(above_high, magnitude + kLeastNormal<T>);
    };
    for (; i + kLanes<T> <= end; i += kLanes<T>) take(Vec<I>::load(bits + i));
    for (; i < end; ++i) take(bits[i]);
    const std::scoped_lock lock(mutex);
    least = std::min(least, hn::GetLane(hn::MinOfLanes(d, low.raw)));
    below_least = std::min(below_least, hn::GetLane(hn::MinOfLanes(d, below_low.raw)));
    largest = std::max(largest, hn::GetLane(hn::MaxOfLanes(d, high.raw)));
    above_largest = std::max(above_largest, hn::GetLane(hn::MaxOfLanes(d, above_high.raw)));
  });
  const auto exponent = [](I bits) {
    return static_cast<int>(bits / kLeastNormal<T>) + std::numeric_limits<T>::min_exponent - 1;
  };
  return {exponent(least), exponent(below_least), exponent(above_largest) - 1,
          exponent(largest) <= std::numeric_limits<T>::max_exponent};
}

template <class T, class Formula>
void transform(T* target, const T* source, int64_t count, const Formula& formula) {
  parallel_for(count, kElementsPerThread, [=](int64_t i, int64_t end) {
    for (; i + kLanes<T> <= end; i += kLanes<T>)
      formula(Vec<T>::load(source + i)).store(target + i);
    if (i < end) formula(Vec<T>::load_first(source + i, end - i)).store_first(target + i, end - i);
  });
}

}  // namespace

template <class T>
ScaledOperand<T>::ScaledOperand(const Operand& operand)
    : operand_(operand),
      sizes_(operand.size_list()),
      strides_(operand.stride_list()),
      in_place_(operand.dtype == dtype_of<T>) {
  // The order of the dimensions is kept, and with it the algorithm that a kernel chooses.
  Dims order(sizes_.size(), 0);
  std::iota(order.begin(), order.end(), 0);
  std::sort(order.begin(), order.end(), [&](int64_t a, int64_t b) {
    return std::pair(strides_[a], b) < std::pair(strides_[b], a);
  });
  for (const int64_t dim : order) {
    if (strides_[dim] == 0 && sizes_[dim] > 1) sizes_[dim] = 1;
    if (sizes_[dim] == 1) continue;
    in_place_ &= std::exchange(strides_[dim], count_) == count_;
    count_ *= sizes_[dim];
  }
}

template <class T>
const Exponents& ScaledOperand<T>::exponents() {
  if (!exponents_) exponents_ = measure(values(), count_);
  return *exponents_;
}

// Under the exponent of the least normal number, a subnormal's fraction adds just that number.
template <class T>
Operand ScaledOperand<T>::scaled_up(int shift) {
  if (shift == 0) return laid_over(values());
  const T scale = std::ldexp(T(1), shift), edge = std::numeric_limits<T>::min() * scale;
  transform(memory(), values(), count_, [=](Vec<T> x) {
    const Vec<T> magnitude = abs(x), subnormal = (magnitude | edge) - edge;
    const auto is_subnormal = magnitude.template as<Bits<T>>() < kLeastNormal<T>;
    return select(is_subnormal.template as<T>(), copysign(subnormal, x), x * scale);
  });
  return laid_over(memory());
}

// Adding the least normal number rounds a smaller one to a subnormal's last place.
template <class T>
void ScaledOperand<T>::write_scaled_down(int shift) {
  const T scale = std::ldexp(T(1), -shift), edge = std::numeric_limits<T>::min() / scale;
  T* const run = in_place_ ? operand_.as<T>() : memory();
  transform(run, run, count_, [=](Vec<T> x) {
    const Vec<T> magnitude = abs(x);
    const auto fraction =
        (magnitude + edge).template as<Bits<T>>() - Vec<T>(edge).template as<Bits<T>>();
    return select(magnitude < edge, copysign(fraction.template as<T>(), x), x * scale);
  });
  if (!in_place_) copy_operand(operand_, laid_over(run));
}

template <class T>
T* ScaledOperand<T>::memory() {
  if (!memory_) memory_.emplace(count_);
  return memory_->data();
}

template <class T>
T* ScaledOperand<T>::values() {
  if (in_place_) return operand_.as<T>();
  if (!std::exchange(copied_, true) && count_ > 0) {
    copy_operand(without_repeats(laid_over(memory())), without_repeats(operand_));
  }
  return memory();
}

template <class T>
Operand ScaledOperand<T>::laid_over(T* values) const {
  return {values, operand_.sizes, strides_.data(), operand_.numel, operand_.ndim, dtype_of<T>};
}

template <class T>
Operand ScaledOperand<T>::without_repeats(Operand operand) const {
  operand.sizes = sizes_.data();
  operand.numel = count_;
  return operand;
}

template class ScaledOperand<float>;
template class ScaledOperand<double>;

}  // namespace steppe::detail::cpu::STEPPE_SIMD

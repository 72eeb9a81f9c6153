#include "steppe/backend/cpu/kernels/conv/winograd_exact.h"

#include <bit>
#include <climits>
#include <cmath>

#include "steppe/backend/cpu/kernels/conv/volume_search.h"
#include "steppe/backend/cpu/kernels/simd/vec.h"

namespace steppe::detail::cpu::STEPPE_SIMD {
namespace {

// Filters this narrow count or select, whatever the input. So do such inputs if they are mostly
// zero, as impulses are.
constexpr int kNarrowBits = 8;

// A width is the number of bits that a volume's finite values take as whole multiples of one power
// of two. Products are exact if the widths of their factors add up to no more than this.
int exact_width(DType dtype) {
  return std::min(2 * (fraction_bits(dtype) + 1), fraction_bits(compute_type(dtype)) + 1);
}

// The width of some of the values, so never too large, or `limit` if they reach that or are all
// zero. Ordinary values reach it within two or three. Impulses have a width of 0.
template <class Bits>
int width_of(const Volume& volume, int limit) {
  constexpr int kSamples = 64;
  const int fraction = fraction_bits(volume.dtype);
  const Bits infinity = infinity_bits<Bits>(volume.dtype);
  int top = 0, bottom = INT_MAX, nonzero = 0;
  const auto reaches_limit = [&](Bits magnitude) {
    if (magnitude >= infinity) return false;
    const int exponent = std::max(static_cast<int>(magnitude >> fraction), 1);
    const std::uint64_t digits = magnitude - (static_cast<std::uint64_t>(exponent - 1) << fraction);
    top = std::max(top, exponent + static_cast<int>(std::bit_width(digits)));
    bottom = std::min(bottom, exponent + std::countr_zero(digits));
    return top - bottom >= limit;
  };
  for (int i = 0; i < kSamples; ++i) {
    const int64_t offset = sample_offset(i, volume.sizes, volume.strides, Volume::kDims);
    const Bits magnitude = magnitude_of(volume.as<Bits>()[offset]);
    if (magnitude == 0) continue;
    if (reaches_limit(magnitude)) return limit;
    ++nonzero;
  }
  if (8 * nonzero >= kSamples) return top == 0 ? limit : top - bottom;
  if (VolumeSearch<Bits>(volume, 1, 1).find(reaches_limit) || top == 0) return limit;
  // A half type's own rounding hides the error in a single term.
  return top - bottom <= kNarrowBits && sizeof(Bits) > 2 ? 0 : top - bottom;
}

// What the first of an output channel's filters says about all of them.
template <class Bits>
struct FirstFilter {
  explicit FirstFilter(const Volume& filters) {
    const int64_t* strides = filters.strides;
    Bits peak = 0, digits = 0;
    for (int64_t z = 0; z < filters.sizes[2]; ++z) {
#pragma GCC unroll 9
      for (int tap = 0; tap < 9; ++tap) {
        const Bits magnitude = magnitude_of(
            filters.as<Bits>()[z * strides[2] + tap / 3 * strides[3] + tap % 3 * strides[4]]);
        least = std::min(least, magnitude);
        peak = std::max(peak, magnitude);
        digits |= magnitude;
      }
    }
    const int fraction = fraction_bits(filters.dtype);
    const auto precision = static_cast<Bits>(static_cast<Bits>(fraction) << fraction);
    negligible = std::max(peak, precision) - precision;
    if (least >> fraction != 0) least_width = fraction + 1 - std::countr_zero(digits);
  }

  Bits least = std::numeric_limits<Bits>::max();
  Bits negligible;  // a weight up to this is lost in the rounding of the largest
  int least_width = 0;
};

// Whether some tap is negligible in all the filters of an output channel, which are not all zero.
template <class Bits>
bool is_masked(const Volume& filters, Bits negligible) {
  const int64_t* strides = filters.strides;
  for (int64_t z = 0; z < filters.sizes[2]; ++z) {
    for (int tap = 0; tap < 9; ++tap) {
      const Bits* weights =
          filters.as<Bits>() + z * strides[2] + tap / 3 * strides[3] + tap % 3 * strides[4];
      int64_t channel = 0;
      while (channel < filters.sizes[1] &&
             magnitude_of(weights[channel * strides[1]]) <= negligible) {
        ++channel;
      }
      if (channel == filters.sizes[1]) return VolumeSearch<Bits>(filters, 1, 1).find();
    }
  }
  return false;
}

Volume slice_of(Volume volume, int64_t index) {
  volume.narrow(0, index, 1);
  return volume;
}

template <class Bits>
int64_t count_zero_terms(const Volume& a, const Volume& b) {
  int64_t count = 0;
  for (int64_t n = 0; n < a.sizes[0]; ++n) {
    for (int64_t c = 0; c < a.sizes[1]; ++c) {
      for (int64_t z = 0; z < a.sizes[2]; ++z) {
        for (int64_t y = 0; y < a.sizes[3]; ++y, count += a.sizes[4]) {
          const auto row_of = [&](const Volume& volume) {
            const int64_t* strides = volume.strides;
            return volume.as<Bits>() + n * strides[0] + c * strides[1] + z * strides[2] +
                   y * strides[3];
          };
          const Bits *left = row_of(a), *right = row_of(b);
          for (int64_t x = 0; x < a.sizes[4]; ++x, left += a.strides[4], right += b.strides[4]) {
            if (std::min(magnitude_of(*left), magnitude_of(*right)) != 0) return count + x;
          }
        }
      }
    }
  }
  return count;
}

}  // namespace

int64_t find_exact_channels(const Convolution& conv, bool* exact) {
  return with_bits_of(conv.weight.dtype, [&]<class Bits>(Bits) {
    const int most = exact_width(conv.weight.dtype);
    int narrowest = most;
    for (int64_t image = 0; image < conv.input.sizes[0] && narrowest > 0; ++image) {
      const int limit = std::max(narrowest, kNarrowBits + 1);
      narrowest = std::min(narrowest, width_of<Bits>(slice_of(conv.input, image), limit));
    }
    const int limit = std::max(most - narrowest, kNarrowBits) + 1;
    int64_t count = 0;
    Volume filters = slice_of(conv.weight, 0);
    for (int64_t channel = 0; channel < conv.weight.sizes[0]; ++channel) {
      filters.data = conv.weight.data + channel * conv.weight.strides[0] * sizeof(Bits);
      const FirstFilter<Bits> first(filters);
      exact[channel] = narrowest == 0 ||
                       (first.least <= first.negligible && is_masked(filters, first.negligible)) ||
                       (first.least_width < limit && width_of<Bits>(filters, limit) < limit);
      count += exact[channel];
    }
    return count;
  });
}

bool has_exact_gradient(const Convolution& conv) {
  return with_bits_of(conv.weight.dtype, [&]<class Bits>(Bits) {
    const int most = exact_width(conv.weight.dtype);
    const int input = width_of<Bits>(conv.input, most), output = width_of<Bits>(conv.output, most);
    return input == 0 || output == 0 || input + output <= most;
  });
}

int64_t count_zero_terms(const Volume& a, const Volume& b) {
  return with_bits_of(a.dtype, [&]<class Bits>(Bits) { return count_zero_terms<Bits>(a, b); });
}

template <class T>
ZeroGradients<T>::ZeroGradients(const Convolution& conv)
    : conv_(conv),
      input_noise_(round_up(product_depth(conv), kLanes<T>)),
      output_noise_(round_up(conv.weight.sizes[0], kLanes<T>)),
      terms_(conv.weight.area()) {
  for (int64_t tap = 0; tap < conv.weight.area(); ++tap) terms_[tap] = terms_of(tap);
}

template <class T>
typename ZeroGradients<T>::Terms ZeroGradients<T>::terms_of(int64_t tap) const {
  Terms terms{conv_.input, conv_.output};
  terms.input.sizes[1] = terms.output.sizes[1] = 1;
  const int64_t place[] = {tap / 9, tap / 3 % 3, tap % 3};
  for (int axis = 0; axis < 3; ++axis) {
    const int dim = 2 + axis;
    const int64_t origin = place[axis] * conv_.dilation[axis] - conv_.pad[axis];
    const int64_t step = conv_.stride[axis];
    int64_t begin = 0, end = 0;
    clip(origin, step, conv_.output.sizes[dim], conv_.input.sizes[dim], begin, end);
    terms.input.narrow(dim, origin + begin * step, end - begin, step);
    terms.output.narrow(dim, begin, end - begin);
  }
  return terms;
}

// The errors of many tiles partly cancel, so only the largest counts in full.
template <class T>
void ZeroGradients<T>::set_noise(const SpoiledChannels<T>& inputs,
                                 const SpoiledChannels<T>& outputs) const {
  for (int64_t k = 0; k < product_depth(conv_); k += kLanes<T>) {
    inputs.summary(k).peak.store(&input_noise_[k]);
  }
  for (int64_t o = 0; o < conv_.weight.sizes[0]; o += kLanes<T>) {
    const auto summary = outputs.summary(o);
    (fma(summary.total, T(0.125), summary.peak) * kWinogradNoise<T>).store(&output_noise_[o]);
  }
}

template <class T>
void ZeroGradients<T>::clear(const PackedFilters<T>& filters, int64_t first_depth,
                             int64_t first_column) const {
  // A term that is searched costs about as much as this many in a direct product.
  constexpr int64_t kSearchCost = 64, kLeastBudget = 4096;
  const int64_t terms = conv_.output.sizes[0] * conv_.output.area();
  int64_t budget = kLeastBudget + 9 * filters.depth * filters.width * terms / kSearchCost;
  for (int64_t k = 0; k < filters.depth; ++k) {
    const T input_noise = input_noise_[first_depth + k];
    for (int64_t o = 0; o < filters.width; o += kLanes<T>) {
      T* const taps = filters.data + k * filters.depth_stride + o;
      const Vec<T> noise = Vec<T>::load(&output_noise_[first_column + o]) * input_noise;
      Vec<T> least = noise;
#pragma GCC unroll 9
      for (int tap = 0; tap < 9; ++tap) {
        least = min_of_numbers(least, abs(Vec<T>::load(taps + tap * filters.tap_stride)));
      }
      if (all(least == noise)) continue;
      for (int tap = 0; tap < 9; ++tap) {
        T* const values = taps + tap * filters.tap_stride;
        const Vec<T> size = abs(Vec<T>::load(values));
        for (unsigned lanes = lane_bits((size < noise) & (size > T(0))); lanes != 0;
             lanes &= lanes - 1) {
          const int lane = std::countr_zero(lanes);
          budget -= clear_if_zero(values[lane], first_depth + k, first_column + o + lane, tap);
          if (budget < 0) gave_up_.store(true, std::memory_order_relaxed);
          if (gave_up()) return;
        }
      }
    }
  }
}

// Returns the cost, in terms.
template <class T>
int64_t ZeroGradients<T>::clear_if_zero(T& value, int64_t k, int64_t column, int tap) const {
  constexpr int64_t kSetUp = 64;
  const int64_t channels = conv_.weight.sizes[1];
  Terms terms = terms_[k / channels * 9 + tap];
  terms.input.narrow(1, k % channels, 1);
  terms.output.narrow(1, column, 1);
  const int64_t zeros = count_zero_terms(terms.input, terms.output);
  if (zeros == terms.input.numel()) value = 0;
  return kSetUp + zeros;
}

template class ZeroGradients<float>;
template class ZeroGradients<double>;

}  // namespace steppe::detail::cpu::STEPPE_SIMD

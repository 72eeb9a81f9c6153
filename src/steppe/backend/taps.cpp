#include "steppe/backend/taps.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <utility>

namespace steppe::detail {

using std::int64_t;

namespace {

// The source element that holds the centre of result `i`. A boundary belongs to the later one.
int64_t under_centre(int64_t i, int64_t from, int64_t to, double factor) {
  const double centre = static_cast<double>(i) + 0.5;
  // A factor such as 0.1 was rounded, and that must not move a centre off its boundary.
  if (factor > 0) return static_cast<int64_t>(centre / factor * (1 + 0x1p-50));
  // The product is exact, and so is a quotient that is whole.
  return static_cast<int64_t>(centre * static_cast<double>(from) / static_cast<double>(to));
}

}  // namespace

bool only_copies(const RemapParams& params, int axis, int64_t from, int64_t to) {
  const bool follows_factor =
      !params.align_corners && (params.rule == Rule::Cubic || params.rule == Rule::NearestExact);
  return from == to && !(follows_factor && params.axes[axis].scale_factor > 1);
}

template <class T>
Taps<T>::Taps(const RemapParams& params, int axis, int64_t from, int64_t to) {
  if (params.transposed) std::swap(from, to);
  sample(params, axis, from, to);
  if (params.transposed) transpose(from, to);
}

template <class T>
void Taps<T>::sample(const RemapParams& params, int axis, int64_t from, int64_t to) {
  const bool copies = only_copies(params, axis, from, to);
  if (!copies) span = width = params.rule == Rule::Cubic ? 4 : 1 + (params.rule == Rule::Linear);
  indices.resize(to * width);
  weights.assign(to * width, 1);
  if (copies) return std::iota(indices.begin(), indices.end(), 0);

  const double factor = params.axes[axis].scale_factor;
  const auto sources = static_cast<double>(from), results = static_cast<double>(to);
  double step = factor > 0 ? 1 / factor : sources / results;
  if (params.align_corners) step = to > 1 ? (sources - 1) / (results - 1) : 0;
  const T rounded_step =
      factor > 0 ? static_cast<T>(step) : static_cast<T>(from) / static_cast<T>(to);
  const auto within = [&](int64_t index) { return std::clamp<int64_t>(index, 0, from - 1); };
  for (int64_t i = 0; i < to; ++i) {
    if (width == 1) {
      indices[i] =
          within(params.rule == Rule::NearestExact
                     ? under_centre(i, from, to, factor)
                     : static_cast<int64_t>(static_cast<float>(static_cast<T>(i) * rounded_step)));
      continue;
    }
    const auto place = static_cast<double>(i);
    double position = params.align_corners ? place * step : (place + 0.5) * step - 0.5;
    if (width == 2) position = std::max(position, 0.0);
    const double floor = std::floor(position);
    for (int64_t tap = 0; tap < width; ++tap) {
      const int64_t beyond = tap + 1 - width / 2;
      indices[i * width + tap] = within(static_cast<int64_t>(floor) + beyond);
      T& weight = weights[i * width + tap];
      if (width == 2) {
        weight = static_cast<T>(tap == 0 ? 1 - (position - floor) : position - floor);
        continue;
      }
      // Keys' kernel, with a slope of -0.75 at a distance of 1.
      constexpr double kSlope = -0.75;
      const double d = std::abs(position - floor - static_cast<double>(beyond));
      weight = static_cast<T>(d <= 1 ? ((kSlope + 2) * d - (kSlope + 3)) * d * d + 1
                                     : kSlope * (d - 1) * (d - 2) * (d - 2));
    }
  }
}

// Sorts the taps by their index, which then names the result.
template <class T>
void Taps<T>::transpose(int64_t from, int64_t to) {
  starts.assign(from + 1, 0);
  for (const int64_t index : indices) ++starts[index + 1];
  const bool is_even = std::count(starts.begin() + 1, starts.end(), starts[1]) == from;
  std::partial_sum(starts.begin(), starts.end(), starts.begin());
  std::vector<int64_t> next(starts), sorted_indices(indices.size());
  std::vector<T> sorted_weights(weights.size());
  span = 1;
  for (int64_t i = 0; i < to; ++i) {
    for (int64_t tap = i * width; tap < (i + 1) * width; ++tap) {
      const int64_t place = next[indices[tap]]++;
      sorted_indices[place] = i;
      sorted_weights[place] = weights[tap];
      span = std::max(span, i - sorted_indices[starts[indices[tap]]] + 1);
    }
  }
  indices = std::move(sorted_indices);
  weights = std::move(sorted_weights);
  width = is_even ? starts[1] : 0;
}

template struct Taps<float>;
template struct Taps<double>;

}  // namespace steppe::detail

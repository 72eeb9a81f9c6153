#include "steppe/backend/taps.h"

#include <algorithm>
#include <cmath>
#include <numbers>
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

// Keys' kernel at a distance below 2. `slope` is its slope at 1.
double keys_cubic(double d, double slope) {
  return d <= 1 ? ((slope + 2) * d - (slope + 3)) * d * d + 1 : slope * (d - 1) * (d - 2) * (d - 2);
}

double radius_of(Rule rule) { return rule == Rule::Triangle ? 1 : rule == Rule::WideCubic ? 2 : 3; }

double filter_at(Rule rule, double d) {
  if (d >= radius_of(rule)) return 0;
  if (rule == Rule::Triangle) return 1 - d;
  if (rule == Rule::WideCubic) return keys_cubic(d, -0.5);
  const double angle = std::numbers::pi * d;
  return d == 0 ? 1 : 3 * std::sin(angle) * std::sin(angle / 3) / (angle * angle);
}

// The distance in the source between two results.
double step_of(const RemapParams& params, int axis, int64_t from, int64_t to) {
  const double factor = params.axes[axis].scale_factor;
  const auto sources = static_cast<double>(from), results = static_cast<double>(to);
  if (params.align_corners) return to > 1 ? (sources - 1) / (results - 1) : 0;
  return factor > 0 ? 1 / factor : sources / results;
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
  if (params.is_filter()) {
    filter(params, axis, from, to);
  } else {
    sample(params, axis, from, to);
  }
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
  const double step = step_of(params, axis, from, to);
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
      const double d = std::abs(position - floor - static_cast<double>(beyond));
      weight = static_cast<T>(keys_cubic(d, -0.75));
    }
  }
}

template <class T>
void Taps<T>::filter(const RemapParams& params, int axis, int64_t from, int64_t to) {
  const double step = step_of(params, axis, from, to), stretch = std::max(step, 1.0);
  const bool is_box = params.rule == Rule::Box || params.rule == Rule::BoxOfTwo;
  const double reach = is_box ? step / 2 : radius_of(params.rule) * stretch;
  const auto most = static_cast<int64_t>(std::min(2 * reach + 2, static_cast<double>(from)));
  width = 0;
  starts.assign(to + 1, 0);
  indices.reserve(to * most);
  weights.reserve(to * most);
  std::vector<double> raw;
  for (int64_t i = 0; i < to; ++i) {
    const auto place = static_cast<double>(i);
    const double centre = (place + 0.5) * step, left = place * step, right = (place + 1) * step;
    const double low = is_box ? left : centre - reach + 0.5;
    const double high = is_box ? std::ceil(right) : centre + reach + 0.5;
    const int64_t first = std::clamp<int64_t>(static_cast<int64_t>(low), 0, from - 1);
    int64_t end = std::clamp<int64_t>(static_cast<int64_t>(high), first + 1, from);
    if (params.rule == Rule::BoxOfTwo) end = std::min(end, first + 2);
    raw.resize(end - first);
    for (int64_t index = first; index < end; ++index) {
      const auto edge = static_cast<double>(index);
      const bool takes_rest = params.rule == Rule::BoxOfTwo && index > first;
      raw[index - first] =
          is_box ? (takes_rest ? right : std::min(right, edge + 1)) - std::max(left, edge)
                 : filter_at(params.rule, std::abs(edge + 0.5 - centre) / stretch);
    }
    const double total = std::accumulate(raw.begin(), raw.end(), 0.0);
    for (double& weight : raw) weight = total == 0 ? 0 : weight / total;
    // As in OpenCV, the weights of areas are floats in every dtype.
    if (is_box)
      std::ranges::transform(raw, raw.begin(), [](double w) { return static_cast<float>(w); });
    if (params.rule == Rule::BoxOfTwo && raw.size() == 2) raw[0] = 1 - static_cast<float>(raw[1]);
    for (int64_t index = first; index < end; ++index) {
      indices.push_back(index);
      weights.push_back(static_cast<T>(raw[index - first]));
    }
    starts[i + 1] = std::ssize(indices);
    span = std::max(span, end - first);
  }
}

// Sorts the taps by their index, which then names the result.
template <class T>
void Taps<T>::transpose(int64_t from, int64_t to) {
  const std::vector<int64_t> before = std::exchange(starts, std::vector<int64_t>(from + 1));
  for (const int64_t index : indices) ++starts[index + 1];
  const bool is_even = std::count(starts.begin() + 1, starts.end(), starts[1]) == from;
  std::partial_sum(starts.begin(), starts.end(), starts.begin());
  std::vector<int64_t> next(starts), sorted_indices(indices.size());
  std::vector<T> sorted_weights(weights.size());
  span = 1;
  for (int64_t i = 0; i < to; ++i) {
    const int64_t end = width > 0 ? (i + 1) * width : before[i + 1];
    for (int64_t tap = width > 0 ? i * width : before[i]; tap < end; ++tap) {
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

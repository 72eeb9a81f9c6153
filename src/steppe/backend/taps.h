#pragma once

#include <cstdint>
#include <vector>

#include "steppe/backend/calls/remap.h"

namespace steppe::detail {

// Whether an interpolation only copies along the call's axis number `axis`. As in PyTorch, the
// cubic and the nearest-exact rule follow a scale factor even if it is too near 1 to change the
// size.
bool only_copies(const RemapParams& params, int axis, std::int64_t from, std::int64_t to);

// One dimension of an interpolation: each result is a weighted sum of a few source elements. T is
// float or double. The nearest element is found in T, whose rounding decides it in PyTorch too.
// Weights are found in double: a position in float would take digits from them as it grows.
template <class T>
struct Taps {
  // Resizes `from` elements to `to` along the call's axis number `axis`.
  Taps(const RemapParams& params, int axis, std::int64_t from, std::int64_t to);

  // Result i has the taps from start(i) to start(i + 1).
  std::int64_t start(std::int64_t i) const { return width > 0 ? i * width : starts[i]; }

  std::int64_t width = 1;  // the taps of each result, or 0 if their number varies
  std::int64_t span = 1;   // one result's indices lie within so many neighbours
  std::vector<std::int64_t> starts, indices;
  std::vector<T> weights;

 private:
  void sample(const RemapParams& params, int axis, std::int64_t from, std::int64_t to);
  void filter(const RemapParams& params, int axis, std::int64_t from, std::int64_t to);
  void transpose(std::int64_t from, std::int64_t to);
};

extern template struct Taps<float>;
extern template struct Taps<double>;

}  // namespace steppe::detail

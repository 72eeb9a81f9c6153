#include "steppe/backend/cpu/kernels/conv/winograd_transforms.h"

#include <array>

#include "steppe/backend/cpu/kernels/simd/vec.h"

// Values stay in registers only if the loops over them are unrolled.
#define STEPPE_UNROLLED _Pragma("GCC unroll 6") for

namespace steppe::detail::cpu::STEPPE_SIMD {
namespace {

template <class T, int N>
using Line = std::array<Vec<T>, N>;

// The points are 0, 1, -1 and infinity for the small tile, and 0, a, -a, b, -b and infinity for the
// large one. These two round several times less than the usual 1 and 2.
constexpr double kA = 0.625, kB = 1.5;
constexpr double kA2 = kA * kA, kB2 = kB * kB;

// Multiplies by the coefficients of each point's Lagrange polynomial, less its denominator.
template <class T, int kPoints>
struct Spread {
  static constexpr int kFrom = kPoints, kTo = kPoints;

  static HWY_INLINE Line<T, kTo> apply(const Line<T, kFrom>& x) {
    if constexpr (kPoints == 4) {
      return {x[2] - x[0], x[2] + x[1], x[2] - x[1], x[3] - x[1]};
    } else {
      const Vec<T> even_a = fnma(x[2], T(kB2), x[4]), odd_a = fnma(x[1], T(kB2), x[3]);
      const Vec<T> even_b = fnma(x[2], T(kA2), x[4]), odd_b = fnma(x[1], T(kA2), x[3]);
      return {fma(x[0], T(kA2 * kB2), fnma(x[2], T(kA2), even_a)),
              fma(odd_a, T(kA), even_a),
              fnma(odd_a, T(kA), even_a),
              fma(odd_b, T(kB), even_b),
              fnma(odd_b, T(kB), even_b),
              fma(x[1], T(kA2 * kB2), fnma(x[3], T(kA2 + kB2), x[5]))};
    }
  }
};

// The values of a polynomial at the points.
template <class T, int kTerms, int kPoints>
struct Evaluate {
  static constexpr int kFrom = kTerms, kTo = kPoints;

  static HWY_INLINE Line<T, kTo> apply(const Line<T, kFrom>& x) {
    if constexpr (kPoints == 4) {
      const Vec<T> even = kTerms == 3 ? x[0] + x.back() : x[0];
      return {x[0], even + x[1], even - x[1], x.back()};
    } else {
      const Vec<T> even_a = fma(x[2], T(kA2), x[0]), even_b = fma(x[2], T(kB2), x[0]);
      const Vec<T> odd_a = kTerms == 4 ? fma(x.back(), T(kA2), x[1]) : x[1];
      const Vec<T> odd_b = kTerms == 4 ? fma(x.back(), T(kB2), x[1]) : x[1];
      return {x[0],
              fma(odd_a, T(kA), even_a),
              fnma(odd_a, T(kA), even_a),
              fma(odd_b, T(kB), even_b),
              fnma(odd_b, T(kB), even_b),
              x.back()};
    }
  }
};

// The transpose of Evaluate, with the denominators that Spread left out.
template <class T, int kPoints, int kTerms>
struct Collect {
  static constexpr int kFrom = kPoints, kTo = kTerms;

  static HWY_INLINE Line<T, kTo> apply(const Line<T, kFrom>& x) {
    const Vec<T> even_a = x[1] + x[2], odd_a = x[1] - x[2];
    if constexpr (kPoints == 4) {
      const Vec<T> first = even_a * T(0.5) - x[0];
      if constexpr (kTerms == 2) {
        return {first, fma(odd_a, T(0.5), x[3])};
      } else {
        return {first, odd_a * T(0.5), fma(even_a, T(0.5), x[3])};
      }
    } else {
      constexpr double kOverA = 0.5 / (kA2 * (kA2 - kB2)), kOverB = 0.5 / (kB2 * (kB2 - kA2));
      const Vec<T> even_b = x[3] + x[4], odd_b = x[3] - x[4];
      const Vec<T> first =
          fma(even_a, T(kOverA), fma(even_b, T(kOverB), x[0] * T(1 / (kA2 * kB2))));
      const Vec<T> second = fma(odd_a, T(kA * kOverA), odd_b * T(kB * kOverB));
      if constexpr (kTerms == 3) {
        return {first, second, fma(even_a, T(kA2 * kOverA), fma(even_b, T(kB2 * kOverB), x[5]))};
      } else {
        return {first, second, fma(even_a, T(kA2 * kOverA), even_b * T(kB2 * kOverB)),
                fma(odd_a, T(kA * kA2 * kOverA), fma(odd_b, T(kB * kB2 * kOverB), x[5]))};
      }
    }
  }
};

// Applies a transform down the columns of a square and then along its rows.
template <class T, class Transform, class Source, class Store>
HWY_INLINE void transform_square(const Source& source, const Store& store) {
  constexpr int kFrom = Transform::kFrom, kTo = Transform::kTo;
  Line<T, kFrom> rows[kTo];
  STEPPE_UNROLLED(int j = 0; j < kFrom; ++j) {
    Line<T, kFrom> column;
    STEPPE_UNROLLED(int i = 0; i < kFrom; ++i) column[i] = Vec<T>::load(source(i * kFrom + j));
    const Line<T, kTo> result = Transform::apply(column);
    STEPPE_UNROLLED(int i = 0; i < kTo; ++i) rows[i][j] = result[i];
  }
  STEPPE_UNROLLED(int i = 0; i < kTo; ++i) {
    const Line<T, kTo> result = Transform::apply(rows[i]);
    STEPPE_UNROLLED(int j = 0; j < kTo; ++j) store(i * kTo + j, result[j]);
  }
}

// Stores to each point in turn.
template <class T>
HWY_INLINE auto point_writer(T*& next, int64_t stride) {
  return [&next, stride](int, Vec<T> value) {
    value.store(next);
    next += stride;
  };
}

template <class T, class Transform>
[[gnu::flatten]] void pixels_to_points(TilePixels<T> pixels, int64_t channels,
                                       PointRows<T> points) {
  for (int64_t c = 0; c < channels; c += kLanes<T>) {
    T* next = points.data + c;
    transform_square<T, Transform>([&](int i) { return pixels[i] + c; },
                                   point_writer(next, points.stride));
  }
}

template <class T, int kTile>
[[gnu::flatten]] void points_to_pixels(PointRows<T> points, int64_t channels, const T* bias,
                                       TilePixels<T> pixels) {
  for (int64_t c = 0; c < channels; c += kLanes<T>) {
    const Vec<T> addend = Vec<T>::load(bias + c);
    transform_square<T, Collect<T, kTile + 2, kTile>>(
        [&](int i) { return points[i] + c; },
        [&](int i, Vec<T> value) { (value + addend).store(pixels[i] + c); });
  }
}

template <class T, int kTile>
[[gnu::flatten]] void filters_to_points(const PackedFilters<T> filters, PointRows<T> points) {
  for (int64_t k = 0; k < filters.depth; ++k) {
    for (int64_t o = 0; o < filters.width; o += kLanes<T>) {
      const T* taps = filters.data + k * filters.depth_stride + o;
      T* next = points.data + k * filters.width + o;
      transform_square<T, Evaluate<T, 3, kTile + 2>>(
          [&](int i) { return taps + i * filters.tap_stride; }, point_writer(next, points.stride));
    }
  }
}

template <class T, int kTile>
[[gnu::flatten]] void points_to_filters(PointRows<T> points, const PackedFilters<T> filters,
                                        bool add) {
  for (int64_t k = 0; k < filters.depth; ++k) {
    for (int64_t o = 0; o < filters.width; o += kLanes<T>) {
      T* taps = filters.data + k * filters.depth_stride + o;
      transform_square<T, Collect<T, kTile + 2, 3>>(
          [&](int i) { return points[i] + k * filters.width + o; },
          [&](int i, Vec<T> value) {
            T* tap = taps + i * filters.tap_stride;
            (add ? value + Vec<T>::load(tap) : value).store(tap);
          });
    }
  }
}

}  // namespace

template <class T>
void transform_input(int tile, TilePixels<T> patch, int64_t channels, PointRows<T> points) {
  if (tile == 2) return pixels_to_points<T, Spread<T, 4>>(patch, channels, points);
  pixels_to_points<T, Spread<T, 6>>(patch, channels, points);
}

template <class T>
void transform_gradient(int tile, TilePixels<T> pixels, int64_t channels, PointRows<T> points) {
  if (tile == 2) return pixels_to_points<T, Evaluate<T, 2, 4>>(pixels, channels, points);
  pixels_to_points<T, Evaluate<T, 4, 6>>(pixels, channels, points);
}

template <class T>
void restore_output(int tile, PointRows<T> points, int64_t channels, const T* bias,
                    TilePixels<T> pixels) {
  if (tile == 2) return points_to_pixels<T, 2>(points, channels, bias, pixels);
  points_to_pixels<T, 4>(points, channels, bias, pixels);
}

template <class T>
void transform_filters(int tile, const PackedFilters<T>& filters, PointRows<T> points) {
  if (tile == 2) return filters_to_points<T, 2>(filters, points);
  filters_to_points<T, 4>(filters, points);
}

template <class T>
void restore_filters(int tile, PointRows<T> points, const PackedFilters<T>& filters, bool add) {
  if (tile == 2) return points_to_filters<T, 2>(points, filters, add);
  points_to_filters<T, 4>(points, filters, add);
}

#define STEPPE_INSTANTIATE(T)                                                        \
  template void transform_input(int, TilePixels<T>, int64_t, PointRows<T>);          \
  template void transform_gradient(int, TilePixels<T>, int64_t, PointRows<T>);       \
  template void restore_output(int, PointRows<T>, int64_t, const T*, TilePixels<T>); \
  template void transform_filters(int, const PackedFilters<T>&, PointRows<T>);       \
  template void restore_filters(int, PointRows<T>, const PackedFilters<T>&, bool)
STEPPE_INSTANTIATE(float);
STEPPE_INSTANTIATE(double);

}  // namespace steppe::detail::cpu::STEPPE_SIMD

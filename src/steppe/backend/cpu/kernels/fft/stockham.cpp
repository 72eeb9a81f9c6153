#include "steppe/backend/cpu/kernels/fft/stockham.h"

#include "steppe/backend/cpu/kernels/fft/tables.h"

namespace steppe::detail::cpu::STEPPE_SIMD::fourier {
namespace {

template <class T>
HWY_INLINE void butterfly4(Point<T>& a, Point<T>& b, Point<T>& c, Point<T>& d) {
  const Point<T> sum = a + c, gap = a - c, other_sum = b + d, other_gap = b - d;
  a = sum + other_sum;
  b = {gap.re + other_gap.im, gap.im - other_gap.re};
  c = sum - other_sum;
  d = {gap.re - other_gap.im, gap.im + other_gap.re};
}

// z exp(-2 pi i k / 16), for a k that is known once the loops are unrolled.
template <class T>
HWY_INLINE Point<T> turned(Point<T> z, int k) {
  constexpr T kCos = 0.92387953251128675613, kSin = 0.38268343236508977173;
  constexpr T kHalfRoot = 0.70710678118654752440;
  switch (k) {
    case 0: return z;
    case 1: return z * Point<T>{kCos, -kSin};
    case 2: return {(z.re + z.im) * kHalfRoot, (z.im - z.re) * kHalfRoot};
    case 3: return z * Point<T>{kSin, -kCos};
    case 4: return z.times_minus_i();
    case 6: return {(z.im - z.re) * kHalfRoot, (z.re + z.im) * -kHalfRoot};
    default: return z * Point<T>{-kCos, kSin};  // 9
  }
}

// Radix 2 or 4, or one of those after radix 4. `in(j)` gives a point, and `out(k, z)` takes one.
template <class T, int kRadix, class In, class Out>
HWY_INLINE void even_butterfly(const In& in, const Out& out) {
  if constexpr (kRadix == 2) {
    const Point<T> a = in(0), b = in(1);
    out(0, a + b);
    out(1, a - b);
  } else {
    constexpr int kParts = kRadix / 4;
    Point<T> z[kParts][4];
#pragma GCC unroll 4
    for (int j = 0; j < kParts; ++j) {
#pragma GCC unroll 4
      for (int k = 0; k < 4; ++k) z[j][k] = in(j + k * kParts);
      butterfly4(z[j][0], z[j][1], z[j][2], z[j][3]);
    }
#pragma GCC unroll 4
    for (int k = 0; k < 4; ++k) {
#pragma GCC unroll 4
      for (int j = 1; j < kParts; ++j) z[j][k] = turned(z[j][k], j * k * 16 / kRadix);
      if constexpr (kParts == 4) butterfly4(z[0][k], z[1][k], z[2][k], z[3][k]);
      if constexpr (kParts == 2) {
        out(k, z[0][k] + z[1][k]);
        out(k + 4, z[0][k] - z[1][k]);
      } else {
#pragma GCC unroll 4
        for (int j = 0; j < kParts; ++j) out(k + 4 * j, z[j][k]);
      }
    }
  }
}

// Points j and radix - j meet the same cosines and opposite sines, which saves three products in
// four. A kRadix of 0 stands for any.
template <class T, int kRadix, class In, class Out>
HWY_INLINE void odd_butterfly(int any_radix, const T* roots, const In& in, const Out& out) {
  constexpr int kMostPairs = (kRadix ? kRadix : kLargestRadix) / 2;
  const int radix = kRadix ? kRadix : any_radix, pairs = radix / 2;
  Point<T> sums[kMostPairs], gaps[kMostPairs];
  const Point<T> first = in(0);
  Point<T> total = first;
#pragma GCC unroll 3
  for (int j = 0; j < pairs; ++j) {
    const Point<T> a = in(j + 1), b = in(radix - 1 - j);
    sums[j] = a + b;
    gaps[j] = a - b;
    total = total + sums[j];
  }
  out(0, total);
  // The cosines add up to -1/2. Taking one sum off them all gives a constant signal exact zeros.
  const Point<T> level = sums[pairs - 1];
  const Point<T> base{fnma(level.re, T{0.5}, first.re), fnma(level.im, T{0.5}, first.im)};
#pragma GCC unroll 3
  for (int j = 0; j < pairs - 1; ++j) sums[j] = sums[j] - level;
#pragma GCC unroll 3
  for (int k = 1; k <= pairs; ++k) {
    Point<T> even = base, odd = Point<T>::zero();
    int turn = 0;
#pragma GCC unroll 3
    for (int j = 0; j < pairs; ++j) {
      turn += turn + k < radix ? k : k - radix;
      const auto [cosine, sine] = Point<T>::broadcast(roots + 2 * turn);
      if (j < pairs - 1)
        even = {fma(sums[j].re, cosine, even.re), fma(sums[j].im, cosine, even.im)};
      odd = {fnma(gaps[j].im, sine, odd.re), fma(gaps[j].re, sine, odd.im)};
    }
    out(k, even + odd);
    out(radix - k, even - odd);
  }
}

template <class T, int kRadix, bool kTwiddles>
HWY_INLINE void run_group(Points<T> source, int64_t source_step, Points<T> target, int64_t stride,
                          int radix, const T* roots, const T* twiddles) {
  for (int64_t i = 0; i < stride; ++i) {
    const auto in = [=](int j) __attribute__((always_inline)) {
      return source[i + j * source_step];
    };
    const auto out = [=](int k, Point<T> z) __attribute__((always_inline)) {
      target.set(i + k * stride,
                 kTwiddles && k > 0 ? z * Point<T>::broadcast(twiddles + 2 * k) : z);
    };
    if constexpr (kRadix > 0 && kRadix % 2 == 0) {
      even_butterfly<T, kRadix>(in, out);
    } else {
      odd_butterfly<T, kRadix>(radix, roots, in, out);
    }
  }
}

template <class T, int kRadix>
HWY_NOINLINE void run_pass(const typename Stockham<T>::Pass& pass, Points<T> source,
                           Points<T> target) {
  const int radix = kRadix ? kRadix : pass.radix;
  const int64_t groups = pass.groups, stride = pass.stride, step = groups * stride;
  const T *roots = pass.roots.data(), *twiddles = pass.twiddles.data();
  run_group<T, kRadix, false>(source, step, target, stride, radix, roots, twiddles);
  for (int64_t group = 1; group < groups; ++group) {
    run_group<T, kRadix, true>(source + group * stride, step, target + group * radix * stride,
                               stride, radix, roots, twiddles + 2 * radix * (group - 1));
  }
}

// Odd radices go first, so that point n / 2 meets no twiddle and is real for a real signal. The
// rest is as few passes as the registers allow, of about the same size.
int next_radix(int64_t length) {
  const int twos = std::countr_zero(static_cast<std::uint64_t>(length));
  if (length >> twos == 1) return 1 << (twos / ceil_div(twos, kVectorRegisters >= 32 ? 4 : 3));
  int radix = 3;
  while (length % radix != 0) radix += 2;
  return radix;
}

}  // namespace

bool is_smooth(int64_t length) {
  length >>= std::countr_zero(static_cast<std::uint64_t>(length));
  for (int factor = 3; factor <= kLargestRadix && length > kLargestRadix; factor += 2) {
    while (length % factor == 0) length /= factor;
  }
  return length <= kLargestRadix;
}

template <class T>
Stockham<T>::Stockham(int64_t length) {
  const Roots roots(length);
  for (int64_t stride = 1; stride < length; stride *= passes_.back().radix) {
    const int radix = next_radix(length / stride);
    Pass pass{radix, length / stride / radix, stride, {}, {}};
    for (int64_t group = 1; group < pass.groups; ++group) {
      for (int k = 0; k < radix; ++k) roots.append(pass.twiddles, group * k * stride);
    }
    for (int k = 0; k < radix; ++k) roots.append(pass.roots, length / radix * k);
    passes_.push_back(std::move(pass));
  }
}

template <class T>
Points<T> Stockham<T>::run(Points<T> source, Points<T> first, Points<T> second) const {
  for (const Pass& pass : passes_) {
    switch (pass.radix) {
      case 2: run_pass<T, 2>(pass, source, first); break;
      case 3: run_pass<T, 3>(pass, source, first); break;
      case 4: run_pass<T, 4>(pass, source, first); break;
      case 5: run_pass<T, 5>(pass, source, first); break;
      case 7: run_pass<T, 7>(pass, source, first); break;
      case 8: run_pass<T, 8>(pass, source, first); break;
      case 16: run_pass<T, 16>(pass, source, first); break;
      default: run_pass<T, 0>(pass, source, first);
    }
    source = first;
    std::swap(first, second);
  }
  return source;
}

template class Stockham<float>;
template class Stockham<double>;

}  // namespace steppe::detail::cpu::STEPPE_SIMD::fourier

// Gamma draws, and their derivative by the concentration `a` at a fixed quantile.
#include <numbers>

#include "steppe/backend/cpu/kernels/random/samplers.h"
#include "steppe/backend/cpu/kernels/simd/vec_exp.h"
#include "steppe/backend/cpu/kernels/simd/vec_log.h"
#include "steppe/backend/cpu/kernels/simd/vec_trig.h"

namespace steppe::detail::cpu::STEPPE_SIMD::sampling {
namespace {

HWY_INLINE Reals log_of_unit(Reals unit) { return LogArgument<double>::of_normal(unit).log(); }
HWY_INLINE Reals coarse_unit(Words part) { return open_unit(shift_left<32>(part) | 0x80000000); }

// The method of Marsaglia and Tsang (2000), for a >= 1.
Reals draw_from_one(const Attempts& attempts, Reals a) {
  const Reals d = a - 1.0 / 3, spread = (1.0 / 3) / sqrt(d);
  Reals result = 0;
  Lanes going = result == 0;
  for (std::uint64_t attempt = 1; any(going); ++attempt) {
    const math::RandomBlock<Words> bits = attempts[attempt];
    const Reals z = sqrt(log_of_unit(open_unit(bits.word(0))) * -2) *
                    cos(coarse_unit(bits.parts[2]) * std::numbers::pi);
    const Reals u = coarse_unit(bits.parts[3]), y = z * spread, square = z * z;
    Lanes accepted = u < fnma(square * square, 0.0331, 1);
    if (any(going & !accepted)) {
      // 1 - v + log(v) for v = (1 + y)^3, without the ones. It is NaN or -inf where v <= 0.
      const Reals shortfall = fnma(y * y, y + 3, (log1p(y) - y) * 3);
      accepted = accepted | (log_of_unit(u) < fma(d, shortfall, square * 0.5));
    }
    const Reals root = y + 1;
    result = select(going & accepted, d * (root * root * root), result);
    going = going & !accepted;
  }
  return result;
}

// digamma(a + 1), by an asymptotic series from 10 on.
Reals digamma_of_next(Reals a) {
  constexpr double kSeries[] = {1.0 / 12,   -1.0 / 120, 1.0 / 252,
                                -1.0 / 240, 1.0 / 132,  -691.0 / 32760};
  constexpr int kShift = 9;
  const Lanes low = a < kShift;
  const Reals start = select(low, a, 0);
  Reals numerator = 0, denominator = 1;
  for (int k = 1; k <= kShift; ++k) {
    numerator = fma(numerator, start + k, denominator);
    denominator = denominator * (start + k);
  }
  const Reals z = a + select(low, kShift + 1, 1), inverse = 1 / z, square = inverse * inverse;
  return log(z) - fma(square, polynomial(square, kSeries), inverse * 0.5) -
         select(low, numerator / denominator, 0);
}

// The power series of the lower incomplete gamma function, differentiated term by term. `gap` is
// digamma(a + 1) - log(x).
Reals slope_below(Lanes going, Reals a, Reals x, Reals gap) {
  Reals term = 1, sum = gap;
  for (int k = 1; any(going); ++k) {
    const Reals inverse = 1 / (a + k);
    term = term * (x * inverse);
    gap = gap + inverse;
    sum = select(going, fma(term, gap, sum), sum);
    going = going & (term > 0x1p-50);
  }
  return sum / a;
}

// Legendre's continued fraction for the upper function, with its derivative, from the inside out.
Reals slope_above(Reals a, Reals x, Reals gap) {
  constexpr int kDepth = 20;
  const Reals excess = x - a;
  Reals inverse = 0, change = 0;  // 1 / the denominator so far, and the derivative of that
  for (int k = kDepth; k >= 1; --k) {
    const Reals weight = (a - k) * k;
    const Reals denominator_change = fma(weight, change, fma(inverse, k, -1));
    inverse = 1 / fma(weight, inverse, excess + (2 * k - 1));
    change = -(denominator_change * inverse) * inverse;
  }
  return fma(inverse, 1 / a - gap, change);
}

// With s = log(x / a), the slope is the sum of h_k(s) / a^(k + 1). The differential equation of the
// quantile gives h_0 = s / (e^s - 1) and h_(k+1) = (h_k' - h_k'(0)) / (e^s - 1).
struct Expansion {
  static constexpr int kOrders = 10, kTerms = 16;
  double taylor[kOrders][kTerms] = {};

  constexpr Expansion() {
    constexpr int kLength = kTerms + 2 * kOrders;  // each order loses two terms
    double first[kLength] = {1}, current[kLength] = {}, next[kLength] = {};
    for (int n = 1; n < kLength; ++n) {
      double factorial = 1;
      for (int back = 1; back <= n; ++back) first[n] -= first[n - back] / (factorial *= back + 1);
    }
    std::copy_n(first, kLength, current);
    for (auto& order : taylor) {
      std::copy_n(current, kTerms, order);
      for (int n = 0; n + 2 < kLength; ++n) {
        next[n] = 0;
        for (int j = 0; j <= n; ++j) next[n] += (j + 2) * current[j + 2] * first[n - j];
      }
      std::copy_n(next, kLength, current);
    }
  }
};

// For a >= 10 and |s| <= 1, where both forms above would need about sqrt(a) terms.
Reals slope_near_mean(Reals a, Reals s) {
  static constexpr Expansion kExpansion;
  const Reals inverse = 1 / a;
  Reals sum = 0;
  for (int order = Expansion::kOrders - 1; order >= 0; --order) {
    sum = (sum + polynomial(s, kExpansion.taylor[order])) * inverse;
  }
  return sum;
}

}  // namespace

Reals draw_gamma(const Attempts& attempts, Reals concentration, bool as_logarithm) {
  // Below 1, a draw is one for a + 1 times the a-th root of a uniform number.
  const Lanes valid = concentration >= 0, low = concentration < 1;
  const Reals a = select(valid, select(low, concentration + 1, concentration), 1);
  Reals result = draw_from_one(attempts, a);
  if (as_logarithm) result = log(result);
  if (any(low)) {
    const Reals log_root = log_of_unit(open_unit(attempts[0].word(0))) / abs(concentration);
    result = select(low, as_logarithm ? result + log_root : result * exp(log_root), result);
  }
  return select(valid, result, kNaN<double>);
}

Reals log_gamma_slope(Reals concentration, Reals x, Reals log_x) {
  const Reals a = concentration, s = log(x / a);
  const Lanes valid = (a > 0) & (x >= 0), near = (a >= 10) & (abs(s) <= 1);
  const Lanes rest = valid & !near, above = rest & (x >= a + 5), below = rest & (x < a + 5);
  Reals result = kNaN<double>;
  if (any(near)) result = select(near, slope_near_mean(a, s), result);
  if (!any(rest)) return result;
  const Reals gap = digamma_of_next(a) - log_x;
  if (any(above)) result = select(above, slope_above(a, x, gap), result);
  return select(below, slope_below(below, a, x, gap), result);
}

}  // namespace steppe::detail::cpu::STEPPE_SIMD::sampling

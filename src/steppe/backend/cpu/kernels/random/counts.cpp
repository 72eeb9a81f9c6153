// Poisson and binomial draws: inversion for a small mean, and otherwise the transformed rejection
// of Hörmann (1993), so the time is bounded whatever the parameters.
#include <numbers>

#include "steppe/backend/cpu/kernels/random/samplers.h"
#include "steppe/backend/cpu/kernels/simd/vec_exp.h"
#include "steppe/backend/cpu/kernels/simd/vec_log.h"

namespace steppe::detail::cpu::STEPPE_SIMD::sampling {
namespace {

constexpr double kRejectFrom = 10;

// Walks up from `mass`, the probability of 0. That of k + 1 is (growth - k * decline) / (k + 1)
// times that of k.
Reals invert(const Attempts& attempts, Lanes going, Reals mass, Reals growth, Reals decline) {
  Reals left = open_unit(attempts[0].word(0)), count = 0;
  for (int k = 0; any(going); ++k) {
    left = left - mass;
    mass = mass * (fnma(decline, k, growth) * (1.0 / (k + 1)));
    // Rounding can leave the masses just short of 1, so the walk also ends where they run out.
    going = going & (left > 0) & (mass > 0x1p-70);
    count = select(going, k + 1, count);
  }
  return count;
}

// lgamma(z) less Stirling's approximation, for a whole z from 1.
Reals stirling_remainder(Reals z) {
  constexpr double kSeries[] = {1.0 / 12, -1.0 / 360, 1.0 / 1260, -1.0 / 1680, 1.0 / 1188};
  const Reals inverse = 1 / z;
  const Reals first_three =
      select(z == 1, 0.08106146679532726, select(z == 2, 0.0413406959554093, 0.02767792568499834));
  return select(z <= 3, first_three, inverse * polynomial(inverse * inverse, kSeries));
}

// Arranged so that no terms of the mean's size cancel.
Reals poisson_log_mass(Reals k, Reals mean) {
  const Reals z = k + 1, excess = z - mean;
  return fnma(k, log1p(excess / mean), excess) - log(z * (2 * std::numbers::pi)) * 0.5 -
         stirling_remainder(z);
}

// A uniform u in (-1/2, 1/2) proposes floor((2 a / (1/2 - |u|) + b) u + centre).
struct Hat {
  Reals a, b, centre;
  Reals height;   // scales the proposal's density to lie above the masses
  Reals certain;  // away from the ends of u, a second uniform below this always accepts
  Reals highest;
};

template <class LogMass>
Reals reject(const Attempts& attempts, Lanes going, const Hat& hat, Reals result,
             const LogMass& log_mass) {
  for (std::uint64_t attempt = 1; any(going); ++attempt) {
    const math::RandomBlock<Words> bits = attempts[attempt];
    const Reals u = open_unit(bits.word(0)) - 0.5, v = open_unit(bits.word(1));
    const Reals margin = 0.5 - abs(u), steepness = hat.a / margin;
    const Reals k = floor(fma(fma(steepness, 2, hat.b), u, hat.centre));
    const Lanes possible = going & (k >= 0) & (k <= hat.highest);
    Lanes accepted = possible & (margin >= 0.07) & (v <= hat.certain);
    if (any(possible & !accepted)) {
      const Reals level = v * hat.height * margin / fma(hat.b, margin, steepness);
      accepted = accepted | (possible & (log(level) <= log_mass(k)));
    }
    result = select(accepted, k, result);
    going = going & !accepted;
  }
  return result;
}

}  // namespace

Reals draw_poisson(const Attempts& attempts, Reals rate) {
  const Lanes small = rate < kRejectFrom, large = isfinite(rate) & !small;
  Reals result = rate;
  if (any(small)) result = select(small, invert(attempts, small, exp(-rate), rate, 0), rate);
  if (!any(large)) return result;
  const Reals b = fma(sqrt(rate), 2.53, 0.931);
  const Hat hat{.a = fma(b, 0.02483, -0.059),
                .b = b,
                .centre = rate + 0.43,
                .height = 1.1239 + 1.1328 / (b - 3.4),
                .certain = 0.9277 - 3.6224 / (b - 2),
                .highest = kInfinity<double>};
  return reject(attempts, large, hat, result, [&](Reals k) { return poisson_log_mass(k, rate); });
}

Reals draw_binomial(const Attempts& attempts, Reals count, Reals probability) {
  // Counts the rarer of the two outcomes.
  const Lanes flipped = probability > 0.5;
  const Reals n = floor(count), p = select(flipped, 1 - probability, probability), q = 1 - p;
  const Reals mean = n * p;
  const Lanes small = mean < kRejectFrom;
  Reals result = 0;
  if (any(small)) {
    const Reals odds = p / q;
    result = min_of_numbers(invert(attempts, small, exp(n * log1p(-p)), n * odds, odds), n);
  }
  if (!all(small)) {
    // Up to a constant, the mass is that of two Poisson counts that add up to n.
    const auto log_weight = [&](Reals k) {
      return poisson_log_mass(k, mean) + poisson_log_mass(n - k, n * q);
    };
    const Reals at_mode = log_weight(floor(mean + p));
    const Reals deviation = sqrt(mean * q), b = fma(deviation, 2.53, 1.15), inverse = 1 / b;
    const Hat hat{.a = fma(b, 0.0248, fma(p, 0.01, -0.0873)),
                  .b = b,
                  .centre = mean + 0.5,
                  .height = fma(inverse, 5.1, 2.83) * deviation,
                  .certain = fnma(inverse, 4.2, 0.92),
                  .highest = n};
    result =
        reject(attempts, !small, hat, result, [&](Reals k) { return log_weight(k) - at_mode; });
  }
  return select(flipped, n - result, result);
}

}  // namespace steppe::detail::cpu::STEPPE_SIMD::sampling

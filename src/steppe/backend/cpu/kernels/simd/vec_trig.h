#pragma once

#include "steppe/backend/cpu/kernels/simd/vec_float.h"

// Sine, cosine and tangent. A vector pays for the long range reduction only if one of its lanes
// needs it, and no lane's result depends on its neighbours.
namespace steppe::detail::cpu::STEPPE_SIMD {

// n pi / 2 + r, where |r| is at most a little over pi / 4.
template <class T>
struct Angle {
  Vec<T> quadrant;  // has n in its two lowest bits
  Vec<T> r;
};

template <class T>
HWY_INLINE Vec<T> sin_near_zero(Vec<T> r) {
  const Vec<T> square = r * r;
  return fma(r * square, polynomial(square, Tables<T>::kSin), r);
}

template <class T>
HWY_INLINE Vec<T> cos_near_zero(Vec<T> r) {
  const Vec<T> square = r * r;
  return fma(square, polynomial(square, Tables<T>::kCos), 1);
}

// Below this, three parts of pi / 2 leave r accurate even where nearly all of x cancels.
template <class T>
inline constexpr T kFarAngle = per_type<T>(0x1p20, 0x1p45);

// In steps of `kStep` quadrants.
template <int kStep, class T>
HWY_INLINE Angle<T> reduce_near_angle(Vec<T> x) {
  constexpr auto& kHalfPi = Tables<T>::kHalfPi;
  const Vec<T> quadrant = fma(x, 0.63661977236758134 / kStep, kRounder<T>);
  const Vec<T> n = quadrant - kRounder<T>;
  const Vec<T> head = fnma(n, kStep * kHalfPi[0], x);
  return {quadrant, fnma(n, kStep * kHalfPi[2], fnma(n, kStep * kHalfPi[1], head))};
}

// Below this, a size needs no table. Floats can count its quadrants exactly.
template <class T>
inline constexpr T kHugeAngle = per_type<T>(0x1p24, kFarAngle<T>);

// Gives what reduce_near_angle does below kFarAngle. Beyond it, one part of 2 / pi would miscount
// the quadrants, and pi / 2 needs a fourth.
template <int kStep>
HWY_INLINE Angle<float> reduce_size(Vec<float> size) {
  constexpr auto& kHalfPi = Tables<float>::kHalfPi;
  constexpr auto& kWide = Tables<double>::kHalfPi;
  constexpr auto kFourthPart =
      static_cast<float>(kWide[0] - kHalfPi[0] - kHalfPi[1] - kHalfPi[2] + kWide[1]);
  constexpr double kInverse = 1 / (kStep * kWide[0]);
  constexpr auto kHigh = static_cast<float>(kInverse), kLow = static_cast<float>(kInverse - kHigh);
  const Mask<float> is_far = size >= kFarAngle<float>;
  const Vec<float> guess = fma(size, kHigh, kRounder<float>) - kRounder<float>;
  const Vec<float> miscount = rint(fma(size, kLow, fma(size, kHigh, -guess)));
  const Vec<float> n = select(is_far, guess + miscount, guess);
  const Vec<float> head = fnma(n, kStep * kHalfPi[0], size);
  const Vec<float> r = fnma(n, kStep * kHalfPi[2], fnma(n, kStep * kHalfPi[1], head));
  const Vec<std::int32_t> quadrant = hn::NearestInt(n.raw);
  return {quadrant.as<float>(), select(is_far, fnma(n, kStep * kFourthPart, r), r)};
}

template <int kStep>
HWY_INLINE Angle<double> reduce_size(Vec<double> size) {
  return reduce_near_angle<kStep>(size);
}

// Payne and Hanek's reduction: the leading bits of 2 / pi only add whole turns to a large x, so a
// table has 2 / pi without them, for each run of 16 exponents. This is one part of it for each x.
template <class T>
HWY_INLINE Vec<double> quadrant_part(Vec<double> x, int part) {
  constexpr int64_t kRuns = std::numeric_limits<T>::max_exponent / 16;
  const double* column = Tables<T>::kQuadrants + part * kRuns;
  const Vec<int64_t> run = shift_right<56>(bits_of(x)).as<int64_t>() & (kRuns - 1);
  const Tag<double> d;
  constexpr int64_t kStep = kLanes<double>;
  if constexpr (kRuns <= 2 * kStep) {
    // Shuffles are several times as fast as a gather.
    const auto lane = hn::IndicesFromVec(d, (run & (kStep - 1)).raw);
    const Vec<double> first = hn::TableLookupLanes(hn::LoadU(d, column), lane);
    if constexpr (kRuns == kStep) return first;
    return select((run < kStep).template as<double>(), first,
                  hn::TableLookupLanes(hn::LoadU(d, column + kStep), lane));
  } else {
    return hn::GatherIndex(d, column, run.raw);
  }
}

// Doubles have the digits to spare for floats.
HWY_INLINE Angle<float> reduce_far_angle(Vec<float> x) {
  const Tag<float> d;
  const hn::Half<Tag<float>> half;
  const auto reduce_half = [](Vec<double> wide) __attribute__((always_inline)) {
    const Vec<double> head = quadrant_part<float>(wide, 0);
    const Vec<double> quadrant = fma(wide, head, kRounder<double>);
    const Vec<double> rest = fma(wide, head, kRounder<double> - quadrant);
    return Angle<double>{
        quadrant, fma(wide, quadrant_part<float>(wide, 1), rest) * Tables<double>::kHalfPi[0]};
  };
  const Angle<double> lower = reduce_half(hn::PromoteTo(Tag<double>(), hn::LowerHalf(half, x.raw)));
  const Angle<double> upper = reduce_half(hn::PromoteTo(Tag<double>(), hn::UpperHalf(half, x.raw)));
  return {hn::ConcatEven(d, upper.quadrant.as<float>().raw, lower.quadrant.as<float>().raw),
          hn::Combine(d, hn::DemoteTo(half, upper.r.raw), hn::DemoteTo(half, lower.r.raw))};
}

// Whole turns are dropped from exact products, largest first, so whatever cancels does so exactly.
HWY_INLINE Angle<double> reduce_far_angle(Vec<double> x) {
  using V = Vec<double>;
  const auto whole_turns = [](V quadrants) { return rint(quadrants * 0.25) * 4; };
  // x as a whole number, in units of the last digit of the first exponent of its run.
  constexpr std::uint64_t kWithinRun = (std::uint64_t{1} << 56) - 1;
  const V whole = from_bits((bits_of(x) & kWithinRun) + bits_of(kWholeFrom<double>));

  const V head = quadrant_part<double>(x, 0);
  V first = fma(whole, head, -whole_turns(whole * head));
  first = first - whole_turns(first);
  Wide<double> second = exact_product(whole, quadrant_part<double>(x, 1));
  second.high = second.high - whole_turns(second.high);
  const Wide<double> third = exact_product(whole, quadrant_part<double>(x, 2));

  const V quadrant = first + second.high + kRounder<double>;
  const Wide<double> middle = exact_sum(second.low, third.high);
  const Wide<double> rest =
      exact_ordered_sum(first - (quadrant - kRounder<double>)+second.high, middle.high);
  const V low = fma(whole, quadrant_part<double>(x, 3), third.low) + middle.low + rest.low;
  constexpr auto& kHalfPi = Tables<double>::kHalfPi;
  return {quadrant, fma(rest.high, kHalfPi[0], fma(low, kHalfPi[0], rest.high * kHalfPi[1]))};
}

// Whether every size is below kFarAngle, and none so small that its square underflows. Moving
// kFarAngle to the exponent that square_cannot_underflow looks for leaves just these below it.
template <class T>
HWY_INLINE bool all_ordinary_angles(Vec<T> x) {
  constexpr Bits<T> kShift = bits_of(per_type<T>(0x1p-63, 0x1p-511)) - bits_of(kFarAngle<T>);
  return !any(square_cannot_underflow(from_bits(bits_of(x) + kShift)));
}

// `finish` of the angle x, reduced in steps of `kStep` quadrants. The function is odd and starts
// as x does, or else it is even.
template <int kStep, bool kOdd, class T, class Finish>
HWY_INLINE Vec<T> of_reduced_angle(Vec<T> x, Finish finish) {
  if (HWY_LIKELY(all_ordinary_angles(x))) return finish(reduce_near_angle<kStep>(x));
  const Vec<T> size = select(is_tiny(x), 0, abs(x));
  Angle<T> angle = reduce_size<kStep>(size);
  if (any(size >= kHugeAngle<T>)) {
    const Angle<T> far = reduce_far_angle(size * (T(1) / kStep));
    const Mask<T> is_far = (size >= kHugeAngle<T>)&(size < kInfinity<T>);
    angle = {select(is_far, far.quadrant, angle.quadrant),
             select(is_far, far.r * T(kStep), angle.r)};
  }
  return kOdd ? select(is_tiny(x), x, finish(angle) ^ sign_bit(x)) : finish(angle);
}

// sin(angle + kQuadrants pi / 2).
template <int kQuadrants, class T>
HWY_INLINE Vec<T> shifted_sin(Angle<T> angle) {
  const Vec<Bits<T>> quadrant = bits_of(angle.quadrant) + kQuadrants;
  const Vec<T> value =
      select(has_bit<0>(from_bits(quadrant)), cos_near_zero(angle.r), sin_near_zero(angle.r));
  return value ^ sign_bit(from_bits(shift_left<8 * sizeof(T) - 2>(quadrant)));
}

// One series covers half a turn of a float. That of a double might round to more than 1.
template <class T>
HWY_INLINE Vec<T> sin(Vec<T> x) {
  constexpr int kStep = sizeof(T) == 4 ? 2 : 1;
  return of_reduced_angle<kStep, true>(
      x, [](Angle<T> angle) __attribute__((always_inline)) {
        if constexpr (kStep == 1) {
          return shifted_sin<0>(angle);
        } else {
          const Vec<T> r = angle.r, square = r * r;
          const Vec<T> value = fma(square * polynomial(square, Tables<T>::kWideSin), r, r);
          return value ^ from_bits(shift_left<31>(bits_of(angle.quadrant)));
        }
      });
}

template <class T>
HWY_INLINE Vec<T> cos(Vec<T> x) {
  return of_reduced_angle<1, false>(
      x, [](Angle<T> angle) __attribute__((always_inline)) { return shifted_sin<1>(angle); });
}

template <class T>
HWY_INLINE Vec<T> tan(Vec<T> x) {
  return of_reduced_angle<1, true>(
      x, [](Angle<T> angle) __attribute__((always_inline)) {
        const Vec<T> sine = sin_near_zero(angle.r), cosine = cos_near_zero(angle.r);
        const Mask<T> odd = has_bit<0>(angle.quadrant);
        return select(odd, -cosine, sine) / select(odd, sine, cosine);
      });
}

}  // namespace steppe::detail::cpu::STEPPE_SIMD

#include "steppe/backend/cpu/kernels/density/density_blocks.h"

#include <algorithm>
#include <array>
#include <utility>

#include "steppe/backend/cpu/kernels/simd/vec_math.h"
#include "steppe/backend/math/densities.h"

namespace steppe::detail::cpu::STEPPE_SIMD {
namespace {

#define STEPPE_INLINED __attribute__((always_inline))

// One vector's place in a block.
template <class T, bool kWhole>
struct Place {
  HWY_INLINE Vec<T> load(Stream<T> stream) const {
    const T* source = stream.data + (index & stream.index_mask);
    return kWhole || left >= kLanes<T> ? Vec<T>::load(source) : Vec<T>::load_first(source, left);
  }
  HWY_INLINE void store(Vec<T> value, T* block) const {
    if (kWhole || left >= kLanes<T>) return value.store(block + index);
    value.store_first(block + index, left);
  }

  int64_t index, left;
};

// A cheap body gets a loop without tests. A costly one hides them, and is compiled only once.
template <class T, bool kCheap, class Body>
HWY_INLINE void for_each_place(int64_t count, Body body) {
  int64_t i = 0;
  if constexpr (kCheap) {
    for (; i + kLanes<T> <= count; i += kLanes<T>) body(Place<T, true>{i, kLanes<T>});
    if (i < count) body(Place<T, false>{i, count - i});
  } else {
    for (; i < count; i += kLanes<T>) body(Place<T, false>{i, count - i});
  }
}

template <math::TermKind kKind, class T>
void run_term(T* out, Stream<T> a, Stream<T> b, int64_t count) {
  if constexpr (kKind == math::LogOfLikelier) {
    // In one loop, the chain of both functions is too long for a CPU to overlap its vectors.
    for_each_place<T, true>(count, [&](auto place) STEPPE_INLINED {
      exp(-abs(place.load(a))).store(out + place.index);
    });
    for (int64_t i = 0; i < count; i += kLanes<T>) (-log1p(Vec<T>::load(out + i))).store(out + i);
  } else {
    for_each_place<T, kKind == math::Log>(count, [&](auto place) STEPPE_INLINED {
      math::evaluate_term<kKind>(place.load(a), place.load(b)).store(out + place.index);
    });
  }
}

template <class T>
struct Divisor : Vec<T> {
  friend HWY_INLINE Vec<T> operator/(Vec<T> a, const Divisor& b) {
    return fma(a, b.high, a * b.low);
  }

  Vec<T> high, low;
};

// The stream that has the type D in the family's formulas, or -1.
constexpr int divisor_of(Density density) {
  switch (density) {
    case Density::HalfNormal:
    case Density::HalfCauchy:
    case Density::Exponential:
    case Density::Weibull:
    case Density::Pareto: return 1;
    case Density::Normal:
    case Density::LogNormal:
    case Density::Cauchy:
    case Density::Laplace:
    case Density::Gamma:
    case Density::InverseGamma:
    case Density::Gumbel:
    case Density::GeneralizedPareto: return 2;
    case Density::StudentT: return kFirstTermStream;
    default: return -1;
  }
}

// Stream kDivisor, if there is one, comes with its reciprocal.
template <class T, class Family, bool kBackward, int kDivisor, int... kOperand, int... kTerm>
HWY_INLINE void run_with_terms(T* const* outputs, const Stream<T>* given,
                               [[maybe_unused]] const Reciprocal<T> reciprocal, int64_t count,
                               std::integer_sequence<int, kOperand...> /*operands*/,
                               std::integer_sequence<int, kTerm...> /*terms*/) {
  using V = Vec<T>;
  constexpr int kOperands = sizeof...(kOperand);
  // Local copies, which no store of a vector can alias.
  const Stream<T> operands[] = {given[kOperand]...};
  T* const out[] = {outputs[kOperand]...};
  [[maybe_unused]] const Stream<T> terms[] = {given[kFirstTermStream + kTerm]...,
                                              given[kGradStream]};
  constexpr bool kCheap =
      kBackward ? kDivisor >= 0 && sizeof...(kTerm) == 0 : sizeof...(kTerm) == 1;
  for_each_place<T, kCheap>(count, [&](auto place) STEPPE_INLINED {
    const auto load = [&](Stream<T> stream, auto is_divisor) STEPPE_INLINED {
      const V value = place.load(stream);
      if constexpr (decltype(is_divisor)::value) {
        return Divisor<T>{value, place.load(reciprocal.high), place.load(reciprocal.low)};
      } else {
        return value;
      }
    };
    const Family family{load(operands[kOperand], std::bool_constant<kOperand == kDivisor>())...};
    if constexpr (kBackward) {
      const V grad = place.load(terms[sizeof...(kTerm)]);
#pragma GCC unroll 4
      for (int k = 0; k < kOperands; ++k) {
        if (!out[k]) continue;
        // An element with no weight passes nothing on, even from outside the support.
        const V slope = family.slope(
            k, load(terms[kTerm], std::bool_constant<kFirstTermStream + kTerm == kDivisor>())...);
        place.store(select(grad == 0, 0, grad * slope), out[k]);
      }
    } else {
      place.store(family.log_prob(load(
                      terms[kTerm], std::bool_constant<kFirstTermStream + kTerm == kDivisor>())...),
                  out[0]);
    }
  });
}

template <class T, template <class...> class Family, int kDivisor, bool kBackward, class Terms>
struct Blocks;

template <class T, template <class...> class Family, int kDivisor, bool kBackward, class... Each>
struct Blocks<T, Family, kDivisor, kBackward, math::Terms<Each...>> {
  using V = Vec<T>;
  using OperandPlaces = std::make_integer_sequence<int, math::kOperandCount<Family<V>, V>>;
  using TermPlaces = std::make_integer_sequence<int, sizeof...(Each)>;

  static void run(T* const* outputs, const Stream<T>* streams, int64_t count) {
    run_with_terms<T, Family<V>, kBackward, -1>(outputs, streams, {}, count, OperandPlaces(),
                                                TermPlaces());
  }
  static void run_by_reciprocal(T* const* outputs, const Stream<T>* streams,
                                const Reciprocal<T>& reciprocal, int64_t count) {
    if constexpr (kDivisor >= 0) {
      run_with_terms<T, Family<V, Divisor<T>>, kBackward, kDivisor>(
          outputs, streams, reciprocal, count, OperandPlaces(), TermPlaces());
    }
  }

  static constexpr std::array<TermBlock<T>, sizeof...(Each)> kTerms = {
      TermBlock<T>{run_term<Each::kind, T>, Each::a, Each::b, Each::slopes}...};
  static constexpr DensityBlock<T> kBlock = {run, kTerms, kDivisor,
                                             kDivisor >= 0 ? run_by_reciprocal : nullptr};
};

template <class T, template <class...> class Family, int kDivisor>
constexpr std::array<DensityBlock<T>, 2> kBothWays = {
    Blocks<T, Family, kDivisor, false, typename Family<Vec<T>>::Parts>::kBlock,
    Blocks<T, Family, kDivisor, true, typename Family<Vec<T>>::SlopeParts>::kBlock};

template <Range kRange, class T>
HWY_INLINE int64_t find_outside(Stream<T> values, Stream<T> first, Stream<T> second,
                                int64_t count) {
  const auto outside = [&](auto place) STEPPE_INLINED {
    const Vec<T> x = place.load(values);
    if constexpr (!reads_parameters(kRange)) return !is_in(kRange, x, x, x);
    return !is_in(kRange, x, place.load(first), place.load(second));
  };
  // Passes over good elements quickly, and leaves the search to the loop after it.
  constexpr int64_t kStep = kLanes<T>;
  int64_t i = 0;
  for (; i + 4 * kStep <= count; i += 4 * kStep) {
    const auto at = [&](int64_t n) STEPPE_INLINED {
      return outside(Place<T, true>{i + n * kStep, kStep});
    };
    if (any((at(0) | at(1)) | (at(2) | at(3)))) break;
  }
  for (; i < count; i += kStep) {
    const int64_t lane = hn::FindFirstTrue(Tag<T>(), outside(Place<T, false>{i, count - i}).raw);
    if (lane >= 0 && i + lane < count) return i + lane;
  }
  return -1;
}

#undef STEPPE_INLINED

}  // namespace

template <class T>
const DensityBlock<T>& density_block(Density density, bool backward) {
  static constexpr std::array<DensityBlock<T>, 2> kBlocks[] = {
#define STEPPE_ENTRY(name) kBothWays<T, math::name, divisor_of(Density::name)>,
      STEPPE_DENSITIES(STEPPE_ENTRY)
#undef STEPPE_ENTRY
  };
  return kBlocks[static_cast<int>(density)][backward];
}

template <class T>
int64_t find_outside(Range range, Stream<T> values, Stream<T> first, Stream<T> second,
                     int64_t count) {
  switch (range) {
#define STEPPE_CASE(name, description) \
  case Range::name: return find_outside<Range::name>(values, first, second, count);
    STEPPE_RANGES(STEPPE_CASE)
#undef STEPPE_CASE
  }
  return -1;
}

template <class T>
void validate_block(Density density, unsigned checked, const Stream<T>* streams, int64_t count) {
  const DensityInfo& info = info_of(density);
  for (int k = 0; k < info.operand_count; ++k) {
    if (!(checked >> k & 1)) continue;
    const Range range = info.operands[k].range;
    const bool repeats = streams[k].repeats() && !reads_parameters(range);
    const int64_t bad =
        find_outside(range, streams[k], streams[1], streams[2], repeats ? kLanes<T> : count);
    if (bad < 0) continue;
    double values[kMaxDensityOperands];
    for (int j = 0; j < kMaxDensityOperands; ++j) {
      values[j] = streams[j].data[bad & streams[j].index_mask];
    }
    check_density_operands(density, values, checked & 1);
  }
}

template <class T>
bool find_reciprocal(T* high, T* low, Stream<T> x, int64_t count) {
  constexpr T kLargest = per_type<T>(0x1p60, 0x1p900);
  for (int64_t i = 0; i < count; i += kLanes<T>) {
    const Mask<T> is_live{hn::FirstN(Tag<T>(), std::min(count - i, kLanes<T>))};
    const Vec<T> divisor = select(is_live, Place<T, false>{i, count - i}.load(x), 1);
    if (!all((divisor > 1 / kLargest) & (divisor < kLargest))) return false;
    // One step down leaves a positive rest, so that an infinite dividend gives no NaN.
    const Vec<T> nearest = 1 / divisor, below = from_bits(bits_of(nearest) - 1);
    below.store(high + i);
    (fnma(below, divisor, 1) * nearest).store(low + i);
  }
  return true;
}

template bool find_reciprocal(float*, float*, Stream<float>, int64_t);
template bool find_reciprocal(double*, double*, Stream<double>, int64_t);
template void validate_block(Density, unsigned, const Stream<float>*, int64_t);
template void validate_block(Density, unsigned, const Stream<double>*, int64_t);
template const DensityBlock<float>& density_block(Density, bool);
template const DensityBlock<double>& density_block(Density, bool);
template int64_t find_outside(Range, Stream<float>, Stream<float>, Stream<float>, int64_t);
template int64_t find_outside(Range, Stream<double>, Stream<double>, Stream<double>, int64_t);

}  // namespace steppe::detail::cpu::STEPPE_SIMD

#include "steppe/backend/cpu/kernels/density/density_blocks.h"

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
  for_each_place<T, kKind == math::Log>(count, [&](auto place) STEPPE_INLINED {
    math::evaluate_term<kKind>(place.load(a), place.load(b)).store(out + place.index);
  });
}

template <class T, class Family, bool kBackward, std::size_t... kTerm>
HWY_INLINE void run_with_terms(T* const* outputs, const Stream<T>* given, int64_t count,
                               std::index_sequence<kTerm...> /*terms*/) {
  using V = Vec<T>;
  constexpr int kOperands = math::kOperandCount<Family, V>;
  // Local copies, which no store of a vector can alias.
  Stream<T> operands[kOperands];
  T* out[kOperands];
  for (int k = 0; k < kOperands; ++k) {
    operands[k] = given[k];
    out[k] = outputs[k];
  }
  [[maybe_unused]] const Stream<T> terms[] = {given[kFirstTermStream + kTerm]...,
                                              given[kGradStream]};
  constexpr bool kCheap = !kBackward && sizeof...(kTerm) == 1;
  for_each_place<T, kCheap>(count, [&](auto place) STEPPE_INLINED {
    const auto family = math::gather_operands<Family, V>(
        [&](int k) STEPPE_INLINED { return place.load(operands[k]); });
    if constexpr (kBackward) {
      const V grad = place.load(terms[sizeof...(kTerm)]);
#pragma GCC unroll 4
      for (int k = 0; k < kOperands; ++k) {
        if (!out[k]) continue;
        // An element with no weight passes nothing on, even from outside the support.
        const V slope = family.slope(k, place.load(terms[kTerm])...);
        place.store(select(grad == 0, 0, grad * slope), out[k]);
      }
    } else {
      place.store(family.log_prob(place.load(terms[kTerm])...), out[0]);
    }
  });
}

template <class T, class Family, bool kBackward, class Terms>
struct Blocks;

template <class T, class Family, bool kBackward, class... Each>
struct Blocks<T, Family, kBackward, math::Terms<Each...>> {
  static void run(T* const* outputs, const Stream<T>* streams, int64_t count) {
    run_with_terms<T, Family, kBackward>(outputs, streams, count,
                                         std::index_sequence_for<Each...>());
  }

  static constexpr std::array<TermBlock<T>, sizeof...(Each)> kTerms = {
      TermBlock<T>{run_term<Each::kind, T>, Each::a, Each::b, Each::slopes}...};
  static constexpr DensityBlock<T> kBlock = {run, kTerms};
};

template <class T, class Family>
constexpr std::array<DensityBlock<T>, 2> kBothWays = {
    Blocks<T, Family, false, typename Family::Parts>::kBlock,
    Blocks<T, Family, true, typename Family::SlopeParts>::kBlock};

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
#define STEPPE_ENTRY(name) kBothWays<T, math::name<Vec<T>>>,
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

template const DensityBlock<float>& density_block(Density, bool);
template const DensityBlock<double>& density_block(Density, bool);
template int64_t find_outside(Range, Stream<float>, Stream<float>, Stream<float>, int64_t);
template int64_t find_outside(Range, Stream<double>, Stream<double>, Stream<double>, int64_t);

}  // namespace steppe::detail::cpu::STEPPE_SIMD

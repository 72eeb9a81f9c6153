#pragma once

#include <cstddef>
#include <utility>

#include "steppe/backend/cpu/kernels/density/density_blocks.h"
#include "steppe/backend/cpu/kernels/registers/handler.h"
#include "steppe/backend/math/densities.h"

// The instructions that compute and validate densities.
namespace steppe::detail::cpu::STEPPE_SIMD::threaded {

template <class T>
HWY_INLINE Stream<T> stream_at(std::byte* registers, Word offset) {
  return {register_at<T>(registers, offset), 0};
}

template <class T>
const Word* run_density_term(const Word* code, std::byte* registers, Latest /*latest*/) {
  using Function = decltype(TermBlock<T>::run);
  read_as<Function>(code + kSources + 2)(register_at<T>(registers, code[kResult]),
                                         stream_at<T>(registers, code[kSources]),
                                         stream_at<T>(registers, code[kSources + 1]), kLanes<T>);
  return go_on_from_result<T>(code, kSources + 2 + kWordsOf<Function>, registers);
}

template <class T>
const Word* run_density_output(const Word* code, std::byte* registers, Latest /*latest*/) {
  using Function = decltype(DensityBlock<T>::run);
  constexpr int kDetails = kSources + kStreamCount;
  {  // the arrays must be dead for a tail call
    Stream<T> streams[kStreamCount];
#pragma GCC unroll 16
    for (int k = 0; k < kStreamCount; ++k) streams[k] = stream_at<T>(registers, code[kSources + k]);
    T* outputs[kMaxDensityOperands] = {};
    outputs[code[kDetails]] = register_at<T>(registers, code[kResult]);
    read_as<Function>(code + kDetails + 1)(outputs, streams, kLanes<T>);
  }
  return go_on_from_result<T>(code, kDetails + 1 + kWordsOf<Function>, registers);
}

// Output kPart of a density, without its loop.
template <class T, class Family, bool kBackward, int kPart, std::size_t... kTerm>
const Word* run_family(const Word* code, std::byte* registers, Latest latest) {
  const auto source = [=](int k) __attribute__((always_inline)) {
    return fetch<T, From::Vector>(registers, code[kSources + k], latest);
  };
  const auto family = math::gather_operands<Family, Vec<T>>(source);
  Vec<T> result;
  if constexpr (kBackward) {
    const Vec<T> grad = source(kGradStream);
    result = select(grad == 0, 0, grad * family.slope(kPart, source(kFirstTermStream + kTerm)...));
  } else {
    result = family.log_prob(source(kFirstTermStream + kTerm)...);
  }
  put<false>(result, registers + code[kResult]);
  return go_on(code + kSources + kFirstTermStream + sizeof...(kTerm), registers, result);
}

template <class... Each>
constexpr auto places_of(math::Terms<Each...> /*terms*/) {
  return std::index_sequence_for<Each...>();
}

template <class T, class Family, bool kBackward, int kPart = 0, std::size_t... kTerm>
Handler family_handler(int part, std::index_sequence<kTerm...> terms) {
  if constexpr (kBackward && kPart + 1 < math::kOperandCount<Family, Vec<T>>) {
    if (part > kPart) return family_handler<T, Family, kBackward, kPart + 1>(part, terms);
  }
  return run_family<T, Family, kBackward, kPart, kTerm...>;
}

template <class T, class Family>
Handler family_handler(const Instruction& output) {
  return output.is_backward
             ? family_handler<T, Family, true>(output.part,
                                               places_of(typename Family::SlopeParts()))
             : family_handler<T, Family, false>(output.part, places_of(typename Family::Parts()));
}

// These families are so short that calling their loop would cost more than they do.
template <class T>
Handler inlined_density(const Instruction& output) {
  switch (output.density) {
#define STEPPE_CASE(name) \
  case Density::name: return family_handler<T, math::name<Vec<T>>>(output);
    STEPPE_CASE(Normal)
    STEPPE_CASE(LogNormal)
    STEPPE_CASE(HalfNormal)
    STEPPE_CASE(Cauchy)
    STEPPE_CASE(HalfCauchy)
    STEPPE_CASE(Laplace)
    STEPPE_CASE(Exponential)
#undef STEPPE_CASE
    default: return nullptr;
  }
}

struct CheckDetails {
  Density density;
  std::uint8_t part, count;
  std::uint8_t scalars;  // a bit for each source
  bool has_value;
};

template <class T>
[[gnu::cold, gnu::noinline]] void raise_for_lane(const Word* code, const std::byte* registers,
                                                 int64_t lane) {
  const auto details = read_as<CheckDetails>(code + kSources + kMaxDensityOperands);
  double values[kMaxDensityOperands];
  for (int k = 0; k < kMaxDensityOperands; ++k) {
    const int64_t skipped = details.scalars >> k & 1 ? 0 : lane;
    values[k] = read_as<T>(registers + code[kSources + k] + skipped * sizeof(T));
  }
  check_density_operands(details.density, values, details.has_value);
}

template <class T, Range kRange>
const Word* run_check(const Word* code, std::byte* registers, Latest latest) {
  constexpr int kDetails = kSources + kMaxDensityOperands;
  const auto* details = reinterpret_cast<const std::uint8_t*>(code + kDetails);
  const auto operand = [&](int k) __attribute__((always_inline)) {
    return details[offsetof(CheckDetails, scalars)] >> k & 1
               ? fetch<T, From::Scalar>(registers, code[kSources + k], latest)
               : fetch<T, From::Vector>(registers, code[kSources + k], latest);
  };
  const Vec<T> x = operand(details[offsetof(CheckDetails, part)]);
  const Mask<T> outside = reads_parameters(kRange) ? !is_in(kRange, x, operand(1), operand(2))
                                                   : !is_in(kRange, x, x, x);
  const int64_t lane = hn::FindFirstTrue(Tag<T>(), outside.raw);
  if (HWY_UNLIKELY(lane >= 0 && lane < details[offsetof(CheckDetails, count)])) {
    raise_for_lane<T>(code, registers, lane);
  }
  return go_on(code + kDetails + kWordsOf<CheckDetails>, registers, Vec<double>(latest));
}

template <class T>
Handler check_handler(Range range) {
  static constexpr Handler kHandlers[] = {
#define STEPPE_ENTRY(name, description) run_check<T, Range::name>,
      STEPPE_RANGES(STEPPE_ENTRY)
#undef STEPPE_ENTRY
  };
  return kHandlers[static_cast<int>(range)];
}

}  // namespace steppe::detail::cpu::STEPPE_SIMD::threaded

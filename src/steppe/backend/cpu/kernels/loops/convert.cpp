#include "steppe/backend/cpu/kernels/loops/convert.h"

#include <algorithm>
#include <array>
#include <type_traits>

#include "steppe/backend/cpu/kernels/loops/move.h"

namespace steppe::detail::cpu::STEPPE_SIMD {
namespace {

using std::int16_t, std::int32_t, std::int8_t, std::uint16_t, std::uint32_t, std::uint8_t;

// Converts contiguous elements.
using Cast = void (*)(void* target, const void* source, int64_t count);

// Elements that go through a buffer on the stack at a time.
constexpr int64_t kChunk = 512;

template <class To>
using Stored = std::conditional_t<std::is_same_v<To, bool>, uint8_t, To>;

// Highway lacks several of these casts. The compiler vectorises them all, given a fixed count.
template <class From, class To, int64_t kCount>
HWY_INLINE void cast_group(Stored<To>* HWY_RESTRICT target, const From* HWY_RESTRICT source) {
  for (int64_t i = 0; i < kCount; ++i) target[i] = static_cast<To>(source[i]);
}

template <class From, class To>
void cast(void* target, const void* source, int64_t count) {
  constexpr int64_t kGroup = kLanes<uint8_t> / std::min(sizeof(From), sizeof(To));
  auto* to = static_cast<Stored<To>*>(target);
  const auto* from = static_cast<const From*>(source);
  if (count < kGroup) {
    for (int64_t i = 0; i < count; ++i) to[i] = static_cast<To>(from[i]);
    return;
  }
  for (int64_t next = 0; next < count; next += kGroup) {
    const int64_t i = std::min(next, count - kGroup);
    cast_group<From, To, kGroup>(to + i, from + i);
  }
}

using HalfBits = hn::Rebind<uint16_t, Tag<float>>;
using HalfTag = hn::Rebind<hwy::float16_t, Tag<float>>;

Native<float> from_float16(hn::Vec<HalfBits> bits) {
  return hn::PromoteTo(Tag<float>(), hn::BitCast(HalfTag(), bits));
}

hn::Vec<HalfBits> to_float16(Native<float> value) {
  return hn::BitCast(HalfBits(), hn::DemoteTo(HalfTag(), value));
}

Native<float> from_bfloat16(hn::Vec<HalfBits> bits) {
  return hn::BitCast(Tag<float>(), hn::ShiftLeft<16>(hn::PromoteTo(Tag<uint32_t>(), bits)));
}

// Leaves the result in the upper half of each lane.
HWY_INLINE Native<uint32_t> round_to_bfloat16(Native<float> value) {
  const Tag<uint32_t> d;
  const auto bits = hn::BitCast(d, value);
  const auto bias = hn::Add(hn::Set(d, 0x7FFF), hn::And(hn::ShiftRight<16>(bits), hn::Set(d, 1)));
  // Rounding could carry a NaN over to an infinity or a zero, so a NaN is only made quiet.
  return hn::IfThenElse(hn::RebindMask(d, hn::IsNaN(value)), hn::Or(bits, hn::Set(d, 0x400000)),
                        hn::Add(bits, bias));
}

hn::Vec<HalfBits> to_bfloat16(Native<float> value) {
  return hn::TruncateTo(HalfBits(), hn::ShiftRight<16>(round_to_bfloat16(value)));
}

template <class From, class To, auto kConvert>
void cast_lanes(void* target, const void* source, int64_t count) {
  const hn::Rebind<From, Tag<float>> from_tag;
  const hn::Rebind<To, Tag<float>> to_tag;
  auto* to = static_cast<To*>(target);
  const auto* from = static_cast<const From*>(source);
  const int64_t whole = count / kLanes<float> * kLanes<float>;
#pragma GCC unroll 4
  for (int64_t i = 0; i < whole; i += kLanes<float>) {
    hn::StoreU(kConvert(hn::LoadU(from_tag, from + i)), to_tag, to + i);
  }
  if (const int64_t rest = count - whole) {
    store_first(kConvert(load_first(from_tag, from + whole, rest)), to_tag, to + whole, rest);
  }
}

// Two vectors are packed by one shuffle.
void cast_to_bfloat16(void* target, const void* source, int64_t count) {
  const Tag<uint16_t> d;
  auto* to = static_cast<uint16_t*>(target);
  const auto* from = static_cast<const float*>(source);
  const auto rounded = [d, from](int64_t i) {
    return hn::BitCast(d, round_to_bfloat16(hn::LoadU(Tag<float>(), from + i)));
  };
  int64_t i = 0;
  for (; i + kLanes<uint16_t> <= count; i += kLanes<uint16_t>) {
    hn::StoreU(hn::ConcatOdd(d, rounded(i + kLanes<float>), rounded(i)), d, to + i);
  }
  if (i < count) cast_lanes<float, uint16_t, to_bfloat16>(to + i, from + i, count - i);
}

// The pairs that have a loop of their own: each type with its wide type, the wide types with each
// other, and masks and bytes with the types that arithmetic runs in.
constexpr auto kCasts = [] {
  std::array<std::array<Cast, kDTypeCount>, kDTypeCount> casts = {};
  const auto set = [&](DType from, DType to, Cast loop) {
    casts[static_cast<int>(from)][static_cast<int>(to)] = loop;
  };
  const auto link = [&]<class From, class... To>(From, To...) {
    (set(dtype_of<From>, dtype_of<To>, cast<From, To>), ...);
  };
  link(uint8_t(), bool(), int16_t(), int32_t(), int64_t(), float());
  link(int8_t(), bool(), int32_t());
  link(int16_t(), bool(), int32_t());
  link(int32_t(), bool(), uint8_t(), int16_t(), int64_t(), float(), double());
  link(int64_t(), bool(), uint8_t(), int32_t(), float(), double());
  link(float(), bool(), int32_t(), int64_t(), double());
  link(double(), bool(), int32_t(), int64_t(), float());
  set(DType::UInt16, DType::Int32, cast<uint16_t, int32_t>);
  set(DType::UInt16, DType::Float32, cast<uint16_t, float>);
  set(DType::Int32, DType::Int8, cast<int32_t, uint8_t>);
  set(DType::Int64, DType::Int8, cast<int64_t, uint8_t>);
  set(DType::Float16, DType::Float32, cast_lanes<uint16_t, float, from_float16>);
  set(DType::BFloat16, DType::Float32, cast_lanes<uint16_t, float, from_bfloat16>);
  set(DType::Float32, DType::Float16, cast_lanes<float, uint16_t, to_float16>);
  set(DType::Float32, DType::BFloat16, cast_to_bfloat16);
  return casts;
}();

// Holds every value of the type.
constexpr DType wide_type(DType dtype) {
  if (element_size(dtype) >= 4) return dtype;
  return is_floating(dtype) ? DType::Float32 : DType::Int32;
}

void convert_in_steps(void* target, DType to, const void* source, DType from, int64_t count) {
  const DType via = wide_type(from) != from ? wide_type(from) : wide_type(to);
  alignas(64) std::byte buffer[kChunk * 4];
  for (int64_t i = 0; i < count; i += kChunk) {
    const int64_t n = std::min(kChunk, count - i);
    convert(buffer, via, static_cast<const std::byte*>(source) + i * element_size(from), from, n);
    convert(static_cast<std::byte*>(target) + i * element_size(to), to, buffer, via, n);
  }
}

}  // namespace

void convert(void* target, DType target_dtype, const void* source, DType source_dtype,
             int64_t count) {
  if (same_bits(source_dtype, target_dtype)) {
    return move_line(target, 1, source, 1, count, element_size(target_dtype));
  }
  const DType from = source_dtype == DType::Bool ? DType::UInt8 : source_dtype;
  if (const Cast loop = kCasts[static_cast<int>(from)][static_cast<int>(target_dtype)]) {
    return loop(target, source, count);
  }
  convert_in_steps(target, target_dtype, source, from, count);
}

void convert(void* target, DType target_dtype, int64_t target_stride, const void* source,
             DType source_dtype, int64_t source_stride, int64_t count) {
  if (target_stride == 1 && source_stride == 1) {
    return convert(target, target_dtype, source, source_dtype, count);
  }
  const int64_t target_bytes = element_size(target_dtype);
  const int64_t source_bytes = element_size(source_dtype);
  if (same_bits(source_dtype, target_dtype)) {
    return move_line(target, target_stride, source, source_stride, count, target_bytes);
  }
  alignas(64) std::byte gathered[kChunk * 8], converted[kChunk * 8];
  if (source_stride == 0 && count > 0) {
    convert(converted, target_dtype, source, source_dtype, 1);
    return move_line(target, target_stride, converted, 0, count, target_bytes);
  }
  for (int64_t i = 0; i < count; i += kChunk) {
    const int64_t n = std::min(kChunk, count - i);
    const auto* from = static_cast<const std::byte*>(source) + i * source_stride * source_bytes;
    auto* to = static_cast<std::byte*>(target) + i * target_stride * target_bytes;
    if (source_stride != 1) move_line(gathered, 1, from, source_stride, n, source_bytes);
    convert(target_stride == 1 ? to : converted, target_dtype, source_stride == 1 ? from : gathered,
            source_dtype, n);
    if (target_stride != 1) move_line(to, target_stride, converted, 1, n, target_bytes);
  }
}

}  // namespace steppe::detail::cpu::STEPPE_SIMD

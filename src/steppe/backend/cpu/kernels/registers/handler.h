#pragma once

#include <span>

#include "steppe/backend/cpu/kernels/simd/vec_math.h"
#include "steppe/backend/cpu/register_machine.h"

// An instruction is the address of its handler, the offsets of its result and its sources, and
// then its details. Each handler jumps to the next, and hands it the last result in a machine
// register.
namespace steppe::detail::cpu::STEPPE_SIMD::threaded {

using Word = std::uint32_t;
using Latest = Native<double>;
// Returns where to go on, or null after a Stop.
using Handler = const Word* (*)(const Word* code, std::byte* registers, Latest latest);
using Sources = std::span<const RegisterOperand>;

inline constexpr int kResult = 2, kSources = 3;  // places in an instruction

template <class T>
inline constexpr int kWordsOf = (sizeof(T) + sizeof(Word) - 1) / sizeof(Word);

template <class T>
HWY_INLINE T read_as(const void* address) {
  T value;
  std::memcpy(&value, address, sizeof(T));
  return value;
}

template <class T>
HWY_INLINE T* register_at(std::byte* registers, Word offset) {
  return reinterpret_cast<T*>(registers + offset);
}

template <class T>
HWY_INLINE const Word* go_on(const Word* code, std::byte* registers, Vec<T> result) {
  const Vec<double> latest = result.template as<double>();
#ifdef __OPTIMIZE__
  return read_as<Handler>(code)(code, registers, latest.raw);
#else
  latest.store(register_at<double>(registers, 0));
  return code;
#endif
}

enum class From : std::uint8_t { Scalar, Vector, LastResult };

template <class T, From kFrom>
HWY_INLINE Vec<T> fetch(std::byte* registers, Word offset, Latest latest) {
  if constexpr (kFrom == From::Scalar) return read_as<T>(registers + offset);
  if constexpr (kFrom == From::Vector) return Vec<T>::load(register_at<T>(registers, offset));
  return Vec<double>(latest).as<T>();
}

template <bool kScalar, class T>
HWY_INLINE void put(Vec<T> value, std::byte* address) {
  if constexpr (kScalar) {
    const T number = hn::GetLane(value.raw);
    std::memcpy(address, &number, sizeof(T));
  } else {
    value.store(reinterpret_cast<T*>(address));
  }
}

template <class T>
HWY_INLINE const Word* go_on_from_result(const Word* code, int length, std::byte* registers) {
  return go_on(code + length, registers, Vec<T>::load(register_at<T>(registers, code[kResult])));
}

}  // namespace steppe::detail::cpu::STEPPE_SIMD::threaded

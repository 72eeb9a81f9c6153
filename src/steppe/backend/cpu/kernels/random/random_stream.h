#pragma once

#include "steppe/backend/cpu/kernels/simd/vec_float.h"
#include "steppe/backend/math/random.h"

// Vectors of random bits.
namespace steppe::detail::cpu::STEPPE_SIMD {

using Words = Vec<std::uint64_t>;

HWY_INLINE Words high_half(Words x) { return shift_right<32>(x); }
HWY_INLINE Words join_halves(Words low, Words high) {
  return (low & 0xFFFFFFFF) | shift_left<32>(high);
}
HWY_INLINE Words multiply_low_halves(Words a, Words b) {
  return hn::MulEven(a.as<std::uint32_t>().raw, b.as<std::uint32_t>().raw);
}

inline constexpr int64_t kWordLanes = kLanes<std::uint64_t>;
inline constexpr int64_t kGroupWords = 2 * math::kBlocksPerGroup;
static_assert(math::kBlocksPerGroup % kWordLanes == 0);

struct RandomStream {
  explicit RandomStream(const Operand& state)
      : seed(state.as<std::uint64_t>()[0]), draw(state.as<std::uint64_t>()[state.strides[0]]) {}

  static HWY_INLINE Words counting_from(int64_t first) {
    return Words(hn::Iota(Tag<std::uint64_t>(), 0)) + first;
  }
  HWY_INLINE math::RandomBlock<Words> blocks(Words numbers) const {
    return math::philox(seed, draw, numbers);
  }

  std::uint64_t seed, draw;
};

// The top 52 bits, as a number strictly between 0 and 1.
HWY_INLINE Vec<double> open_unit(Words bits) {
  return from_bits(shift_right<12>(bits) | bits_of(1.0)) - (1 - 0x1p-53);
}

inline constexpr int64_t kUniformChunk = 512;

// Elements of Kernel::random's draw from [0, 1). `first` starts a group of kGroupWords words, and
// `out` has room for whole groups. `count` may not exceed kUniformChunk.
template <class T>
void fill_uniform(RandomStream stream, int64_t first, int64_t count, T* out);

}  // namespace steppe::detail::cpu::STEPPE_SIMD

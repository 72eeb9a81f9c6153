#include "steppe/backend/cpu/kernels/bfloat16/pairs.h"

#include <bit>

#include "steppe/backend/cpu/kernels/bfloat16/amx.h"
#include "steppe/backend/cpu/runtime/features.h"
#include "steppe/backend/cpu/runtime/float_mode.h"

namespace steppe::detail::cpu::STEPPE_SIMD {

#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX3
namespace {

// Does whole tiles from `row` on, and returns the first row that is left. The instruction is
// written out, since the target's compiler flags do not allow it.
template <int kRows, int kVectors>
HWY_NOINLINE int64_t multiply_pair_tiles(const PairProduct& product, int64_t row) {
  constexpr int64_t kStride = kVectors * kLanes<float>;
  const PairProduct p = product;  // a store could change the original
  for (; row + kRows <= p.rows; row += kRows) {
    float* const c = p.c + row * p.c_stride;
    __m512 sums[kRows][kVectors];
    const Pair* a[kRows];
#pragma GCC unroll 8
    for (int i = 0; i < kRows; ++i) {
      a[i] = p.a + (row + i) * p.a_stride;
#pragma GCC unroll 4
      for (int j = 0; j < kVectors; ++j) {
        sums[i][j] = _mm512_maskz_loadu_ps(p.accumulates ? 0xFFFF : 0, c + i * p.c_stride + j * 16);
      }
    }
    // A step reads kVectors lines and fetches one, so as many tiles share what follows `b`.
    const Pair *b = p.b, *next = p.b + p.pairs * (kStride + row / kRows % kVectors * 16);
    for (int64_t k = 0; k < p.pairs; ++k, b += kStride, next += 16) {
      __builtin_prefetch(next, 0, 2);
      __m512i columns[kVectors];
#pragma GCC unroll 4
      for (int j = 0; j < kVectors; ++j) columns[j] = _mm512_loadu_si512(b + j * 16);
#pragma GCC unroll 8
      for (int i = 0; i < kRows; ++i) {
        const __m512i pair = _mm512_set1_epi32(static_cast<int>(a[i][k]));
#pragma GCC unroll 4
        for (int j = 0; j < kVectors; ++j) {
          __m512 sum = sums[i][j];
          asm("vdpbf16ps %2, %1, %0" : "+v"(sum) : "v"(pair), "v"(columns[j]));
          sums[i][j] = sum;
        }
      }
    }
#pragma GCC unroll 8
    for (int i = 0; i < kRows; ++i) {
#pragma GCC unroll 4
      for (int j = 0; j < kVectors; ++j) _mm512_storeu_ps(c + i * p.c_stride + j * 16, sums[i][j]);
    }
  }
  return row;
}

template <int kVectors>
void multiply_pair_rows(const PairProduct& product) {
  constexpr int kTallest = kVectors == 4 ? 6 : 8;
  int64_t row = 0;
  if (product.rows >= kTallest) row = multiply_pair_tiles<kTallest, kVectors>(product, row);
  if (product.rows - row >= 4) row = multiply_pair_tiles<4, kVectors>(product, row);
  if (product.rows - row >= 2) row = multiply_pair_tiles<2, kVectors>(product, row);
  if (product.rows > row) multiply_pair_tiles<1, kVectors>(product, row);
}

void multiply_on_avx512(const PairProduct& product) {
  if (product.columns <= 16) return multiply_pair_rows<1>(product);
  if (product.columns <= 32) return multiply_pair_rows<2>(product);
  if (product.columns <= 48) return multiply_pair_rows<3>(product);
  multiply_pair_rows<4>(product);
}

}  // namespace

const PairKernel* pair_kernel() {
  static constexpr PairKernel kAvx512{multiply_on_avx512, 1, 1, 2};
  static constexpr PairKernel kAmx{multiply_on_amx, kTileSide, 3, 8};
  static constexpr PairKernel kAmxModel{multiply_on_amx_model, kTileSide, 3, 8};
  switch (bfloat16_unit()) {
    case Bfloat16Unit::Avx512: return &kAvx512;
    case Bfloat16Unit::Amx: return &kAmx;
    case Bfloat16Unit::AmxModel: return &kAmxModel;
    case Bfloat16Unit::None: break;
  }
  return nullptr;
}
#else
const PairKernel* pair_kernel() { return nullptr; }
#endif

bool flush_can_show(const Magnitudes& a, const Magnitudes& b, int digits, int64_t terms,
                    std::uint32_t least_sum) {
  if (flush_mode() == Flush::All) return false;
  constexpr int kLeastNormal = -126;
  const auto exponent = [](std::uint32_t bits) { return static_cast<int>(bits >> 23) - 127; };
  // Every part, product and sum is a multiple of the last bits of the least factors.
  const int last_a = exponent(a.least) - digits + 1, last_b = exponent(b.least) - digits + 1;
  if (std::min({last_a, last_b, last_a + last_b}) >= kLeastNormal) return false;
  // A flush takes less than the least normal number from a factor or a sum, a few times a term.
  const std::uint32_t largest = std::max(a.largest, b.largest);
  const int flushes = std::bit_width(static_cast<std::uint64_t>(16 * terms));
  const int error = kLeastNormal + flushes + std::max(exponent(largest) + 1, 0);
  return largest >= Magnitudes::kInfinite || exponent(least_sum) <= error + 26;
}

}  // namespace steppe::detail::cpu::STEPPE_SIMD

#include "steppe/backend/calls/nonzero.h"

#include <algorithm>

#include "steppe/backend/cpu/kernels/simd/compress.h"
#include "steppe/backend/cpu/runtime/parallel.h"
#include "steppe/core/error.h"

namespace steppe::detail::cpu::STEPPE_SIMD {
namespace {

// Writes up to `capacity` positions, and returns how many there are.
int64_t list_positions(int64_t* positions, int64_t capacity, const std::uint8_t* mask,
                       int64_t length) {
  const Tag<int64_t> d;
  const Tag<std::uint8_t> bytes;
  constexpr int64_t kBlock = kLanes<std::uint8_t>, kWidth = kLanes<int64_t>;
  int64_t found = 0;
  for (int64_t start = 0; start < length; start += kBlock) {
    const auto block = load_first(bytes, mask + start, std::min(kBlock, length - start));
    const auto is_set = hn::Ne(block, hn::Zero(bytes));
    if (hn::AllFalse(bytes, is_set)) continue;
    std::uint64_t bits = 0;
    hn::StoreMaskBits(bytes, is_set, reinterpret_cast<std::uint8_t*>(&bits));
    const int count = __builtin_popcountll(bits);
    if (count > kBlock / kWidth && found + count + kWidth <= capacity) {
      auto places = hn::Add(hn::Iota(d, 0), hn::Set(d, start));
      for (int64_t i = 0; i < kBlock; i += kWidth) {
        const std::uint64_t part = bits >> i & ((1U << kWidth) - 1);
        hn::StoreU(chosen_first(places, part), d, positions + found);
        found += __builtin_popcountll(part);
        places = hn::Add(places, hn::Set(d, kWidth));
      }
    } else {
      for (; bits != 0; bits &= bits - 1, ++found) {
        if (found < capacity) positions[found] = start + __builtin_ctzll(bits);
      }
    }
  }
  return found;
}

// Divides each position by `size`, and keeps the remainder in its place. Positions are below 2^52,
// so they are the low bits of a double, whose quotient rounds down to the exact one.
void split_positions(int64_t* positions, int64_t* quotients, int64_t count, int64_t size) {
  const Tag<int64_t> d;
  const Tag<double> real;
  const auto bias = hn::Set(real, 0x1p52), divisor = hn::Set(real, static_cast<double>(size));
  const auto whole = [&](auto x) { return hn::BitCast(d, hn::Xor(hn::Add(x, bias), bias)); };
  for (int64_t i = 0; i < count; i += kLanes<int64_t>) {
    const int64_t n = std::min(kLanes<int64_t>, count - i);
    const auto x = hn::Sub(hn::Or(hn::BitCast(real, load_first(d, positions + i, n)), bias), bias);
    const auto quotient = hn::Floor(hn::Div(x, divisor));
    store_first(whole(quotient), d, quotients + i, n);
    store_first(whole(hn::NegMulAdd(quotient, divisor, x)), d, positions + i, n);
  }
}

}  // namespace

void nonzero(const CallOf<kernel::Nonzero>& call) {
  const Operand &result = call.out.coordinates, &mask = call.in.mask;
  const int64_t count = result.sizes[1];
  int64_t* last = result.as<int64_t>() + (mask.ndim - 1) * count;
  const int64_t found = list_positions(last, count, mask.as<std::uint8_t>(), mask.numel);
  if (found != count) fail("nonzero: expected ", count, " true elements, but found ", found);
  parallel_for(count, kElementsPerThread, [&](int64_t begin, int64_t end) {
    for (int d = mask.ndim - 1; d > 0; --d) {
      int64_t* row = result.as<int64_t>() + d * count + begin;
      split_positions(row, row - count, end - begin, mask.sizes[d]);
    }
  });
}

}  // namespace steppe::detail::cpu::STEPPE_SIMD

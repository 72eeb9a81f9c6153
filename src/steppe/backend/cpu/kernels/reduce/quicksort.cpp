// Partitions move whole vectors between two buffers, and short ranges go through a bitonic network
// in registers. Neither has a branch that depends on the items.

#include "steppe/backend/cpu/kernels/reduce/quicksort.h"

#include <algorithm>

#include "steppe/backend/cpu/kernels/simd/compress.h"

namespace steppe::detail::cpu::STEPPE_SIMD {
namespace {

using Items = Native<int64_t>;
constexpr Tag<int64_t> kTag;
constexpr int kWidth = kLanes<int64_t>;
constexpr int kNetworkVectors = kVectorRegisters / 2;

template <int kFlip>
HWY_INLINE Items swap_items(Items v) {
  const auto partners = hn::Xor(hn::Iota(kTag, 0), hn::Set(kTag, kFlip));
  return hn::TableLookupLanes(v, hn::IndicesFromVec(kTag, partners));
}

// Orders each item i with item i ^ kFlip. kBit is the highest bit of kFlip.
template <int kFlip, int kBit, int kVectors>
HWY_INLINE void exchange(Items (&v)[kVectors]) {
#pragma GCC unroll 16
  for (int i = 0; i < kVectors; ++i) {
    if constexpr (kBit < kWidth) {
      const Items other = swap_items<kFlip>(v[i]);
      const auto upper = hn::TestBit(hn::Iota(kTag, 0), hn::Set(kTag, kBit));
      v[i] = hn::IfThenElse(upper, hn::Max(v[i], other), hn::Min(v[i], other));
    } else if (const int j = i ^ (kFlip / kWidth); i < j) {
      const auto aligned = [](Items x) { return kFlip == kBit ? x : hn::Reverse(kTag, x); };
      const Items other = aligned(v[j]);
      v[j] = aligned(hn::Max(v[i], other));
      v[i] = hn::Min(v[i], other);
    }
  }
}

template <int kBit, int kVectors>
HWY_INLINE void finish_merge(Items (&v)[kVectors]) {
  if constexpr (kBit > 0) {
    exchange<kBit, kBit>(v);
    finish_merge<kBit / 2>(v);
  }
}

// Sorts each run of kRun items.
template <int kRun, int kVectors>
HWY_INLINE void sort_runs(Items (&v)[kVectors]) {
  if constexpr (kRun > 1) {
    sort_runs<kRun / 2>(v);
    exchange<kRun - 1, kRun / 2>(v);
    finish_merge<kRun / 4>(v);
  }
}

// The target may be the source.
template <int kVectors = kNetworkVectors>
HWY_NOINLINE void sort_short(int64_t* target, const int64_t* source, int64_t count) {
  if constexpr (kVectors > 1) {
    if (count <= kVectors / 2 * kWidth) return sort_short<kVectors / 2>(target, source, count);
  }
  Items v[kVectors];
#pragma GCC unroll 16
  for (int64_t i = 0; i < kVectors; ++i) {
    const int64_t n = std::min<int64_t>(count - i * kWidth, kWidth);
    v[i] = hn::Set(kTag, INT64_MAX);
    if (i < kVectors / 2) {
      v[i] = hn::LoadU(kTag, source + i * kWidth);
    } else if (n > 0) {
      v[i] = hn::IfThenElse(hn::FirstN(kTag, n), load_first(kTag, source + i * kWidth, n), v[i]);
    }
  }
  sort_runs<kVectors * kWidth>(v);
#pragma GCC unroll 16
  for (int64_t i = 0; i < kVectors; ++i) {
    const int64_t n = count - i * kWidth;
    if (n >= kWidth) {
      hn::StoreU(v[i], kTag, target + i * kWidth);
    } else if (n > 0) {
      store_first(v[i], kTag, target + i * kWidth, n);
    }
  }
}

// The target fills from both ends. The greater items go to the top of the vector, so one
// vector serves both, and what it writes in the gap is overwritten later.
int64_t partition_into(int64_t* target, const int64_t* source, int64_t count, int64_t pivot) {
  int64_t low = 0, high = count, i = 0;
  for (; i < count % kWidth; ++i) {
    const int64_t item = source[i], below = item < pivot;
    target[low] = target[high - 1] = item;
    low += below;
    high -= 1 - below;
  }
  for (; i < count; i += kWidth) {
    const Items items = hn::LoadU(kTag, source + i);
    std::uint8_t below[8];
    hn::StoreMaskBits(kTag, hn::Lt(items, hn::Set(kTag, pivot)), below);
    const Items parted = chosen_first(items, below[0]);
    hn::StoreU(parted, kTag, target + low);
    hn::StoreU(parted, kTag, target + high - kWidth);
    const int64_t lesser = __builtin_popcount(below[0]);
    low += lesser;
    high -= kWidth - lesser;
  }
  return low;
}

struct Sorter {
  // The median of a sample, or a pivot just beyond a wanted part that is near one end. Each member
  // of the sample is from its own stretch, at a place that no pattern in the data follows.
  int64_t choose_pivot(const int64_t* from, int64_t begin, int64_t count) {
    constexpr int64_t kSamples = 15;
    int64_t sample[kSamples];
    const int64_t size = count > 1024 ? kSamples : 5, stretch = count / size;
    for (int64_t i = 0; i < size; ++i) {
      state = state * 0x9E3779B97F4A7C15 + 1;
      const auto jitter = static_cast<int64_t>((state >> 48) * stretch >> 16);
      sample[i] = from[begin + i * stretch + jitter];
    }
    if (size < kSamples) {
      const auto [a, b] = std::minmax(sample[0], sample[1]);
      const auto [c, d] = std::minmax(sample[2], sample[3]);
      const int64_t low = std::max(a, c), high = std::min(b, d);
      return std::max(std::min(low, high), std::min(std::max(low, high), sample[4]));
    }
    sort_short(sample, sample, kSamples);
    const int64_t above = (last - begin) / stretch + 1, below = (first - begin) / stretch - 2;
    return sample[std::max(below, std::min(above, kSamples / 2))];
  }

  // The range is now in `from`, which is either buffer, and ends up in `items`.
  void sort(int64_t* from, int64_t* other, int64_t begin, int64_t end, int depth_left) {
    const int64_t count = end - begin;
    const bool wanted = begin < last && end > first;
    if (wanted && count <= int64_t{kNetworkVectors} * kWidth) {
      return sort_short(items + begin, from + begin, count);
    }
    if (!wanted || depth_left == 0) {
      if (from != items) std::memcpy(items + begin, from + begin, count * sizeof(int64_t));
      if (wanted) std::sort(items + begin, items + end);
      return;
    }
    const int64_t pivot = choose_pivot(from, begin, count);
    const int64_t middle = begin + partition_into(other + begin, from + begin, count, pivot);
    sort(other, from, begin, middle, depth_left - 1);
    sort(other, from, middle, end, depth_left - 1);
  }

  int64_t* items;
  int64_t first, last;
  std::uint64_t state = 1;
};

}  // namespace

void quicksort(int64_t* items, int64_t* spare, int64_t count, int64_t first, int64_t last) {
  if (count <= kWidth) return sort_short<1>(items, items, count);
  Sorter{items, first, last}.sort(items, spare, 0, count, 2 * (64 - __builtin_clzll(count)));
}

int64_t partition(int64_t* items, int64_t* spare, int64_t count, int64_t pivot) {
  const int64_t lesser = partition_into(spare, items, count, pivot);
  std::memcpy(items, spare, count * sizeof(int64_t));
  return lesser;
}

}  // namespace steppe::detail::cpu::STEPPE_SIMD

#include "steppe/backend/cpu/kernels/conv/volume.h"

#include <algorithm>

#include "steppe/backend/cpu/kernels/loops/convert.h"
#include "steppe/backend/cpu/kernels/loops/move.h"

namespace steppe::detail::cpu::STEPPE_SIMD {
namespace {

template <class T, class Body>
HWY_INLINE void for_each_row(const Volume target, const Volume source, const Body& body) {
  for (int64_t n = 0; n < target.sizes[0]; ++n) {
    for (int64_t c = 0; c < target.sizes[1]; ++c) {
      for (int64_t z = 0; z < target.sizes[2]; ++z) {
        const auto plane = [&](const Volume& volume) {
          return volume.as<T>() + n * volume.strides[0] + c * volume.strides[1] +
                 z * volume.strides[2];
        };
        T* to = plane(target);
        const T* from = plane(source);
        for (int64_t row = 0; row < target.sizes[3]; ++row) {
          body(to + row * target.strides[3], from + row * source.strides[3]);
        }
      }
    }
  }
}

// A stride of 2 is common, and its rows are often too short for the general loops.
template <class T>
void take_even_columns(const Volume& target, const Volume& source) {
  const Tag<T> d;
  const int64_t last = (target.sizes[4] - 1) / kLanes<T> * kLanes<T>, rest = target.sizes[4] - last;
  const int64_t low_lanes = std::min(2 * rest - 1, kLanes<T>),
                high_lanes = 2 * rest - 1 - low_lanes;
  for_each_row<T>(target, source, [=](T* to, const T* from) {
    for (int64_t i = 0; i < last; i += kLanes<T>, from += 2 * kLanes<T>) {
      hn::StoreU(hn::ConcatEven(d, hn::LoadU(d, from + kLanes<T>), hn::LoadU(d, from)), d, to + i);
    }
    const auto low = load_first(d, from, low_lanes);
    const auto high = high_lanes > 0 ? load_first(d, from + kLanes<T>, high_lanes) : low;
    store_first(hn::ConcatEven(d, high, low), d, to + last, rest);
  });
}

// The odd columns may belong to another thread, so this needs true masked stores.
constexpr bool kStoresByMask = HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX3;

template <class T>
void put_even_columns(const Volume& target, const Volume& source) {
  constexpr int64_t kHalf = kLanes<T> / 2;
  const Tag<T> d;
  const hn::RebindToSigned<Tag<T>> di;
  const auto lane = hn::Iota(di, 0);
  const auto twice = hn::IndicesFromVec(d, hn::ShiftRight<1>(lane));
  const int64_t last = (target.sizes[4] - 1) / kHalf * kHalf, rest = target.sizes[4] - last;
  const auto even = hn::RebindMask(d, hn::Eq(hn::And(lane, hn::Set(di, 1)), hn::Zero(di)));
  const auto even_rest = hn::And(even, hn::FirstN(d, 2 * rest));
  for_each_row<T>(target, source, [=](T* to, const T* from) {
    for (int64_t i = 0; i < last; i += kHalf) {
      const auto values = load_first(d, from + i, kHalf);
      hn::BlendedStore(hn::TableLookupLanes(values, twice), even, d, to + 2 * i);
    }
    const auto values = load_first(d, from + last, rest);
    hn::BlendedStore(hn::TableLookupLanes(values, twice), even_rest, d, to + 2 * last);
  });
}

}  // namespace

void copy_volume(const Volume& target, const Volume& source) {
  const int64_t numel = target.numel();
  if (numel == 0) return;
  if (target.dtype != source.dtype) {
    return copy_operand(
        {target.data, target.sizes, target.strides, numel, Volume::kDims, target.dtype},
        {source.data, target.sizes, source.strides, numel, Volume::kDims, source.dtype});
  }
  if (target.strides[4] == 1 && source.strides[4] == 2 && target.sizes[4] > 2) {
    if (target.dtype == DType::Float32) return take_even_columns<float>(target, source);
    if (target.dtype == DType::Float64) return take_even_columns<double>(target, source);
  }
  if constexpr (kStoresByMask) {
    if (target.strides[4] == 2 && source.strides[4] == 1 && target.sizes[4] > 2) {
      if (target.dtype == DType::Float32) return put_even_columns<float>(target, source);
      if (target.dtype == DType::Float64) return put_even_columns<double>(target, source);
    }
  }
  // The pieces that a convolution moves are small and many, so they skip the loop planner.
  int order[Volume::kDims];
  for (int count = 0; count < Volume::kDims; ++count) {
    const int dim = Volume::kDims - 1 - count;
    int i = count;
    for (; i > 0 && target.strides[order[i - 1]] > target.strides[dim]; --i)
      order[i] = order[i - 1];
    order[i] = dim;
  }
  Box box;
  for (const int dim : order) box.add(target.sizes[dim], target.strides[dim], source.strides[dim]);
  move_box(target.data, source.data, box, element_size(target.dtype));
}

}  // namespace steppe::detail::cpu::STEPPE_SIMD

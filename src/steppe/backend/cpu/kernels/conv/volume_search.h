#pragma once

#include <algorithm>
#include <array>
#include <limits>
#include <utility>

#include "steppe/backend/cpu/kernels/conv/volume.h"
#include "steppe/backend/cpu/kernels/simd/float_bits.h"

namespace steppe::detail::cpu::STEPPE_SIMD {

// Walks a volume in the order of its memory, for the magnitudes that reach a given one.
template <class Bits>
class VolumeSearch {
 public:
  VolumeSearch(const Volume& volume, int64_t groups, Bits least)
      : data_(volume.as<Bits>()), least_(least) {
    for (int dim = 0; dim < Volume::kDims; ++dim) {
      axes_[dim] = {volume.sizes[dim], volume.strides[dim]};
    }
    axes_.back() = {groups, volume.group_stride};
    std::ranges::sort(axes_, {}, [](const auto& axis) {
      return axis.first == 1 ? std::numeric_limits<int64_t>::max() : axis.second;
    });
    for (int dim = 1; dim <= Volume::kDims; ++dim) {
      if (axes_[dim].second != axes_[0].first * axes_[0].second) continue;
      axes_[0].first *= std::exchange(axes_[dim].first, 1);
    }
  }

  // Calls stop(magnitude) for each, until it returns true. Returns whether it did.
  template <class Stop>
  bool find(const Stop& stop) const {
    return find(data_, Volume::kDims, stop);
  }
  bool find() const {
    return find([](Bits) { return true; });
  }

 private:
  template <class Stop>
  bool find(const Bits* data, int dim, const Stop& stop) const {
    while (dim > 0 && axes_[dim].first == 1) --dim;
    const auto [size, stride] = axes_[dim];
    for (int64_t i = 0; i < size; ++i) {
      if (dim > 0) {
        if (find(data + i * stride, dim - 1, stop)) return true;
        continue;
      }
      while (stride == 1 && i + kLanes<Bits> < size && all_below(data + i)) i += kLanes<Bits>;
      const Bits magnitude = magnitude_of(data[i * stride]);
      if (magnitude >= least_ && stop(magnitude)) return true;
    }
    return false;
  }

  bool all_below(const Bits* data) const {
    using Signed = hwy::MakeSigned<Bits>;
    const Tag<Signed> d;
    const auto lanes = hn::LoadU(d, reinterpret_cast<const Signed*>(data));
    const auto magnitudes = hn::And(lanes, hn::Set(d, std::numeric_limits<Signed>::max()));
    return hn::AllTrue(d, hn::Lt(magnitudes, hn::Set(d, static_cast<Signed>(least_))));
  }

  const Bits* data_;
  Bits least_;
  // Sizes and strides, with the groups as one more dimension.
  std::array<std::pair<int64_t, int64_t>, Volume::kDims + 1> axes_;
};

inline bool all_finite(const Volume& volume, int64_t groups) {
  return with_bits_of(volume.dtype, [&]<class Bits>(Bits) {
    return !VolumeSearch<Bits>(volume, groups, infinity_bits<Bits>(volume.dtype)).find();
  });
}

}  // namespace steppe::detail::cpu::STEPPE_SIMD

#pragma once

#include "steppe/backend/cpu/kernels/simd/simd.h"

namespace steppe::detail::cpu::STEPPE_SIMD {

// A strided 5-d array of any dtype: images as (N, C, D, H, W), filters as (O, C, D, H, W). Spatial
// dimensions that a convolution lacks come first and have size 1.
struct Volume {
  static constexpr int kDims = 5;

  int64_t numel() const { return sizes[0] * sizes[1] * area(); }
  int64_t area() const { return sizes[2] * sizes[3] * sizes[4]; }
  bool is_channels_last() const { return sizes[1] > 1 && strides[1] == 1; }

  template <class T>
  T* as() const {
    return reinterpret_cast<T*>(data);
  }
  void shift(int64_t elements) { data += elements * element_size(dtype); }
  // Keeps `count` indices of `dim`, `step` apart.
  void narrow(int dim, int64_t first, int64_t count, int64_t step = 1) {
    shift(first * strides[dim]);
    sizes[dim] = count;
    if (count > 1) strides[dim] *= step;
  }
  // The same part of another group.
  Volume in_group(int64_t group) const {
    Volume result = *this;
    result.shift(group * group_stride);
    return result;
  }

  // Whether the next group continues `dim`.
  bool groups_extend(int dim) const {
    return sizes[dim] == 1 || group_stride == sizes[dim] * strides[dim];
  }
  // Several groups as one, along a dimension that they extend.
  Volume joined(int dim, int64_t first_group, int64_t groups) const {
    Volume result = in_group(first_group);
    if (sizes[dim] == 1) result.strides[dim] = group_stride;
    result.sizes[dim] *= groups;
    return result;
  }
  // The same sizes in dense working memory. `order` lists the dimensions, slowest first.
  template <class T>
  Volume dense(T* memory, const int (&order)[kDims] = {0, 1, 2, 3, 4}) const {
    Volume result = *this;
    result.data = reinterpret_cast<std::byte*>(memory);
    result.dtype = dtype_of<T>;
    int64_t step = 1;
    for (int i = kDims - 1; i >= 0; step *= sizes[order[i--]]) result.strides[order[i]] = step;
    return result;
  }

  std::byte* data = nullptr;
  DType dtype = DType::Float32;
  int64_t sizes[kDims] = {};  // channels are those of one group
  int64_t strides[kDims] = {};
  int64_t group_stride = 0;
};

// Copies one group between any strides and dtypes. The sizes are the target's.
void copy_volume(const Volume& target, const Volume& source);

}  // namespace steppe::detail::cpu::STEPPE_SIMD

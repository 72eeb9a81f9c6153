// The input's gradient runs as a convolution over a zero border that its definition does not have.
// A weight that is not finite turns those zeros into NaN, outside the elements that it reaches.
#include <array>
#include <cmath>

#include "steppe/backend/cpu/kernels/conv/convolution.h"
#include "steppe/backend/cpu/kernels/conv/volume_search.h"

namespace steppe::detail::cpu::STEPPE_SIMD {
namespace {

using Place = std::array<int64_t, Volume::kDims>;

std::byte* address_of(Volume volume, int64_t group, const Place& place) {
  int64_t offset = group * volume.group_stride;
  for (int dim = 0; dim < Volume::kDims; ++dim) offset += place[dim] * volume.strides[dim];
  volume.shift(offset);
  return volume.data;
}

double element(const Volume& volume, int64_t group, const Place& place) {
  const void* address = address_of(volume, group, place);
  if (volume.dtype == DType::Float64) return *static_cast<const double*>(address);
  if (volume.dtype == DType::Float32) return *static_cast<const float*>(address);
  float value = 0;
  convert(&value, DType::Float32, address, volume.dtype, 1);
  return value;
}

// The terms that reach the input at `place`, over the taps from `dim` on. A NaN ends the sum.
double sum_terms(const Convolution& conv, int64_t group, Place place, Place tap, int dim) {
  double sum = 0;
  if (dim == Volume::kDims) {
    for (; tap[0] < conv.weight.sizes[0] && !std::isnan(sum); ++tap[0]) {
      place[1] = tap[0];
      sum += element(conv.weight, group, tap) * element(conv.output, group, place);
    }
    return sum;
  }
  const int64_t padded = place[dim] + conv.pad[dim - 2], stride = conv.stride[dim - 2];
  for (; tap[dim] < conv.weight.sizes[dim] && !std::isnan(sum); ++tap[dim]) {
    const int64_t start = padded - tap[dim] * conv.dilation[dim - 2];
    place[dim] = start / stride;
    if (start < 0 || start % stride != 0 || place[dim] >= conv.output.sizes[dim]) continue;
    sum += sum_terms(conv, group, place, tap, dim + 1);
  }
  return sum;
}

void redo_channel(const Convolution& conv, int64_t group, int64_t channel) {
  const auto& sizes = conv.input.sizes;
  for (int64_t image = 0; image < sizes[0]; ++image) {
    for (int64_t row = 0; row < sizes[2] * sizes[3]; ++row) {
      for (Place place{image, channel, row / sizes[3], row % sizes[3], 0}; place[4] < sizes[4];
           ++place[4]) {
        if (!std::isnan(element(conv.input, group, place))) continue;
        const double sum = sum_terms(conv, group, place, {0, channel}, 2);
        convert(address_of(conv.input, group, place), conv.input.dtype, &sum, DType::Float64, 1);
      }
    }
  }
}

}  // namespace

void confine_special_weights(const Convolution& conv) {
  // Such a weight shows in every image, so the smaller of the two is searched first.
  Volume image = conv.input;
  image.sizes[0] = 1;
  if (image.numel() < conv.weight.numel() && all_finite(image, conv.groups)) return;
  if (all_finite(conv.weight, conv.groups)) return;
  for (int64_t group = 0; group < conv.groups; ++group) {
    for (int64_t channel = 0; channel < conv.input.sizes[1]; ++channel) {
      Volume filters = conv.weight.in_group(group);
      filters.narrow(1, channel, 1, 1);
      if (!all_finite(filters, 1)) redo_channel(conv, group, channel);
    }
  }
}

}  // namespace steppe::detail::cpu::STEPPE_SIMD

#pragma once

#include <cstdint>

#include "steppe/backend/kernel.h"

namespace steppe::detail {

enum class FftKind : std::uint8_t {
  Complex,      // n points to n points
  RealToHalf,   // n reals to the first n / 2 + 1 points of their spectrum
  RealToWhole,  // n reals to n points
  HalfToReal,   // the first n / 2 + 1 points of a Hermitian signal to n reals
};

struct FftParams {
  FftKind kind;
  bool inverse;  // whether the exponent is positive
  int dim;
  std::int64_t length;  // n
  double scale;
  // Multiplies the points of a half spectrum that are their own mirror images. With it, the adjoint
  // of a real transform is another.
  double edge_weight = 1;
};

constexpr bool reads_reals(FftKind kind) {
  return kind == FftKind::RealToHalf || kind == FftKind::RealToWhole;
}
constexpr bool writes_reals(FftKind kind) { return kind == FftKind::HalfToReal; }
constexpr std::int64_t source_length(const FftParams& params) {
  return params.kind == FftKind::HalfToReal ? params.length / 2 + 1 : params.length;
}
constexpr std::int64_t result_length(const FftParams& params) {
  return params.kind == FftKind::RealToHalf ? params.length / 2 + 1 : params.length;
}

namespace kernel {

// The discrete Fourier transform along one dimension, in float32 or float64. A complex operand is a
// real one with a further last dimension of size 2.
struct Fft {
  using Params = FftParams;
  template <class T>
  struct Outputs {
    T result;
  };
  template <class T>
  struct Inputs {
    T source;  // it is cut, or padded with zeros, to source_length
  };
  static constexpr KernelTraits kTraits{.devices = kCpuOnly,
                                        .overwrites = kAllOutputs,
                                        .throws = Throws::Never,
                                        .on_host = OnHost::Numbers,
                                        .flushes_subnormals = false};
};

}  // namespace kernel
}  // namespace steppe::detail

#pragma once

#include "steppe/backend/cpu/kernels/simd/simd.h"

// The register-tiled inner loops of the convolution whose vectors run along rows of pixels.
namespace steppe::detail::cpu::STEPPE_SIMD {

// Up to a vector of neighbouring pixels: where they lie in the staged input and in the output.
struct RowPiece {
  int64_t input, output, lanes;
};

// The filters that share each load of the input.
inline constexpr int kRowFilters = kVectorRegisters == 32 ? 4 : 3;

// Longer sums are cut, to keep the rounding error small.
inline constexpr int64_t kMostTapsInOneSum = 512;

// One group's share of a block. A tap is an input channel and a place in the window.
template <class T>
struct RowJob {
  const RowPiece* pieces = nullptr;
  int64_t piece_count = 0;
  const int64_t* tap_offsets = nullptr;
  int64_t taps = 0;
  int64_t filters = 0;
  const T* input = nullptr;  // readable for a whole vector from every piece and tap
  T* output = nullptr;
  int64_t output_stride = 0;  // between filters
};

template <class T>
struct RowWeights {
  const T* values = nullptr;
  int64_t filter_stride = 0;
  int64_t tap_stride = 0;
  const T* bias = nullptr;
};

// output[filter, pixel] = bias[filter] + sum over tap of weight[filter, tap] * input[pixel + tap]
template <class T>
void filter_rows(const RowJob<T>& job, const RowWeights<T>& weights);

// sums[filter * taps + tap] += sum over pixel of output[filter, pixel] * input[pixel + tap]
template <class T>
void correlate_rows(const RowJob<T>& job, double* sums);

// For a job of one filter whose window is at least 2 high, with its rows as far apart as those of
// the pixels. The pieces are then only the top rows of columns.
struct Columns {
  int64_t height, input_step, output_step;
  int64_t window_height, window_width;
  bool flipped;
  // Where the same group's share of the next task begins. The hardware foresees neither a walk down
  // columns nor the next copy, so these are prefetched in step with the arithmetic.
  const void* next_input;
  const void* next_output;
};

template <class T>
void filter_columns(const RowJob<T>& job, const Columns& columns, const RowWeights<T>& weights);
template <class T>
void correlate_columns(const RowJob<T>& job, const Columns& columns, double* sums);

}  // namespace steppe::detail::cpu::STEPPE_SIMD

#pragma once

#include <optional>

#include "steppe/ops/shape/pad.h"

// The short-time Fourier transform, between (batch, samples) and (batch, frequencies, frames). The
// batch may be left out.
namespace steppe {

struct StftOptions {
  std::optional<std::int64_t> hop_length = {};  // n_fft / 4 unless given
  std::optional<std::int64_t> win_length = {};  // a shorter window lies in the middle of its frame
  Tensor window = {};                           // ones unless given
  bool center = true;                           // whether frame t is centred on sample t * hop
  bool normalized = false;                      // whether to divide by the square root of n_fft
  std::optional<bool> onesided = {};            // whether only n_fft / 2 + 1 frequencies are kept
};

// `pad_mode` extends a signal for centred frames. With `align_to_window`, which is for frames that
// are not centred, the window and not the frame starts at sample t * hop.
Tensor stft(const Tensor& input, std::int64_t n_fft, const StftOptions& options = {},
            PadMode pad_mode = PadMode::Reflect, bool align_to_window = false);

// The signal whose transform is nearest to the input, cut or padded with zeros to `length`. Throws
// if the windows leave a sample out.
Tensor istft(const Tensor& input, std::int64_t n_fft, const StftOptions& options = {},
             std::optional<std::int64_t> length = {}, bool return_complex = false);

}  // namespace steppe

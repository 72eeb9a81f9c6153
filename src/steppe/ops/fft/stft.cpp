#include "steppe/ops/fft/stft.h"

#include "steppe/dispatch/op.h"
#include "steppe/ops/detail/prelude.h"
#include "steppe/ops/detail/window.h"
#include "steppe/ops/elementwise/complex.h"
#include "steppe/ops/elementwise/elementwise.h"
#include "steppe/ops/fft/fft.h"
#include "steppe/ops/reduce/reduce.h"
#include "steppe/ops/shape/copy.h"
#include "steppe/ops/shape/restride.h"
#include "steppe/ops/shape/view.h"

namespace steppe {
namespace detail {
namespace {

struct Framing {
  int64_t hop, win_length;
  Tensor window;  // as long as a frame, or undefined if it is all ones
  fft::Norm norm;
};

Framing framing_of(const char* op, const Tensor& input, int64_t n_fft, const StftOptions& options) {
  if (n_fft < 1) fail(op, ": expected n_fft of at least 1, but got ", n_fft);
  const int64_t hop = options.hop_length.value_or(n_fft / 4);
  const int64_t length = options.win_length.value_or(n_fft);
  if (hop < 1) fail(op, ": expected hop_length of at least 1, but got ", hop);
  if (length < 1 || length > n_fft) {
    fail(op, ": expected win_length from 1 to n_fft, which is ", n_fft, ", but got ", length);
  }
  Tensor window = options.window;
  if (window.defined() && window.sizes() != IntList{length}) {
    fail(op, ": expected a window of shape ", IntList{length}, ", but got ", window.sizes());
  }
  if (const int64_t spare = n_fft - length; spare > 0) {
    if (!window.defined()) {
      window = ones({length}, {.dtype = to_real(input.dtype()), .device = input.device()});
    }
    window = pad(window, {spare / 2, spare - spare / 2});
  }
  return {hop, length, window, options.normalized ? fft::Norm::Ortho : fft::Norm::Backward};
}

// Adds up frames that start `hop` apart. It is the adjoint of `unfold`.
Tensor overlap_add(const Tensor& frames, int64_t hop) {
  Dims sizes(frames.sizes());
  sizes.pop_back();
  sizes.back() = frames.size(-1) + hop * (frames.size(-2) - 1);
  Tensor sums = zeros(sizes, {.dtype = frames.dtype(), .device = frames.device()});
  Window window{Dims(sums.strides()), Dims(sums.strides()), 0};
  window.strides.back() = hop;
  window.strides.push_back(1);
  add_to_window(sums, frames, window);
  return sums;
}

}  // namespace
}  // namespace detail

Tensor stft(const Tensor& input, int64_t n_fft, const StftOptions& options, PadMode pad_mode,
            bool align_to_window) {
  if (has_op_mode())
    return call_in_mode({"stft"}, stft, input, n_fft, options, pad_mode, align_to_window);
  if ((input.dim() != 1 && input.dim() != 2) || !is_differentiable(input.dtype())) {
    fail("stft: expected a floating or complex signal of 1 or 2 dimensions, but got ",
         input.dtype(), " of shape ", input.sizes());
  }
  if (align_to_window && options.center) fail("stft: align_to_window needs center=False");
  const Framing framing = framing_of("stft", input, n_fft, options);
  Tensor signal = input;
  if (options.center) {
    signal = select(pad(unsqueeze(input, 0), {n_fft / 2, n_fft / 2}, pad_mode), 0, 0);
  } else if (align_to_window) {
    const int64_t spare = n_fft - framing.win_length;
    signal = pad(input, {spare / 2, spare - spare / 2});
  }
  if (n_fft > signal.size(-1)) {
    fail("stft: expected a signal of at least n_fft, which is ", n_fft, ", but it has ",
         signal.size(-1), " samples");
  }
  Tensor frames = unfold(signal, -1, n_fft, framing.hop);
  if (framing.window.defined()) frames = frames * framing.window;
  const bool is_real = !is_complex(frames.dtype()), is_half = options.onesided.value_or(is_real);
  if (is_half && !is_real) fail("stft: a complex signal or window cannot have a onesided result");
  return transpose((is_half ? fft::rfft : fft::fft)(frames, {}, -1, framing.norm), -2, -1);
}

Tensor istft(const Tensor& input, int64_t n_fft, const StftOptions& options,
             std::optional<int64_t> length, bool return_complex) {
  if ((input.dim() != 2 && input.dim() != 3) || !is_complex(input.dtype()) || input.numel() == 0) {
    fail("istft: expected a complex input of 2 or 3 dimensions that is not empty, but got ",
         input.dtype(), " of shape ", input.sizes());
  }
  const Framing framing = framing_of("istft", input, n_fft, options);
  if (framing.hop > framing.win_length) {
    fail("istft: expected hop_length of at most win_length, which is ", framing.win_length,
         ", but got ", framing.hop);
  }
  const bool is_half = options.onesided.value_or(input.size(-2) != n_fft);
  if (const int64_t wanted = is_half ? n_fft / 2 + 1 : n_fft; input.size(-2) != wanted) {
    fail("istft: expected ", wanted, " frequencies, but got ", input.size(-2));
  }
  if (return_complex && is_half) fail("istft: a onesided input cannot have a complex result");
  Tensor window = framing.window;
  if (!window.defined()) {
    window = ones({n_fft}, {.dtype = to_real(input.dtype()), .device = input.device()});
  }
  if (is_complex(window.dtype()) && !return_complex) {
    fail("istft: a complex window needs return_complex=True");
  }
  if (length && *length < 1) fail("istft: expected a length of at least 1, but got ", *length);

  const Tensor spectra = transpose(input, -2, -1);
  const Tensor frames = (return_complex ? fft::ifft : fft::irfft)(spectra, n_fft, -1, framing.norm);
  const Tensor sums = overlap_add(frames * window, framing.hop);
  const Tensor weights = overlap_add(expand(window * window, {input.size(-1), n_fft}), framing.hop);

  const int64_t start = options.center ? n_fft / 2 : 0, total = sums.size(-1);
  const int64_t wanted = length.value_or(total - 2 * start), kept = std::min(wanted, total - start);
  const Tensor envelope = narrow(weights, 0, start, kept);
  constexpr double kLeastWeight = 1e-11;
  if (kept == 0 || (!envelope.device().is_meta() &&
                    item(amin(abs(detach(envelope)))).to_double() < kLeastWeight)) {
    fail("istft: the overlapping windows leave samples out, so the signal cannot be recovered");
  }
  const Tensor signal = narrow(sums, -1, start, kept) / envelope;
  return kept == wanted ? signal : pad(signal, {0, wanted - kept});
}

}  // namespace steppe

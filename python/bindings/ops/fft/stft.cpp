#include "steppe/ops/fft/stft.h"

#include <nanobind/stl/string_view.h>

#include "bindings/ops/shape/pad.h"
#include "bindings/runtime/arguments.h"
#include "bindings/runtime/binder.h"
#include "steppe/ops/elementwise/complex.h"

namespace steppe::python {
namespace {

using OptionalFlag = std::optional<bool>;

Tensor stft_of(const Tensor& input, std::int64_t n_fft, OptionalInt hop_length,
               OptionalInt win_length, const Tensor& window, bool center, std::string_view pad_mode,
               bool normalized, OptionalFlag onesided, OptionalFlag return_complex,
               OptionalFlag align_to_window) {
  const bool is_real =
      !is_complex(input.dtype()) && !(window.defined() && is_complex(window.dtype()));
  if (is_real && !return_complex) {
    detail::fail("stft: a real signal needs the argument return_complex, which should be True");
  }
  const Tensor result =
      stft(input, n_fft, {hop_length, win_length, window, center, normalized, onesided},
           pad_mode_named(pad_mode), align_to_window.value_or(false));
  return return_complex.value_or(true) ? result : view_as_real(result);
}

Tensor istft_of(const Tensor& input, std::int64_t n_fft, OptionalInt hop_length,
                OptionalInt win_length, const Tensor& window, bool center, bool normalized,
                OptionalFlag onesided, OptionalInt length, bool return_complex) {
  return istft(input, n_fft, {hop_length, win_length, window, center, normalized, onesided}, length,
               return_complex);
}

}  // namespace

STEPPE_BINDINGS(bind) {
  bind.function_and_method("stft", &stft_of, "input"_a, "n_fft"_a, "hop_length"_a = nb::none(),
                           "win_length"_a = nb::none(), "window"_a = nb::none(), "center"_a = true,
                           "pad_mode"_a = "reflect", "normalized"_a = false,
                           "onesided"_a = nb::none(), "return_complex"_a = nb::none(),
                           "align_to_window"_a = nb::none(),
                           "The spectra of overlapping frames, as (batch, frequencies, frames).");
  bind.function_and_method("istft", &istft_of, "input"_a, "n_fft"_a, "hop_length"_a = nb::none(),
                           "win_length"_a = nb::none(), "window"_a = nb::none(), "center"_a = true,
                           "normalized"_a = false, "onesided"_a = nb::none(),
                           "length"_a = nb::none(), "return_complex"_a = false,
                           "The signal whose `stft` is nearest to the input.");
}

}  // namespace steppe::python

#pragma once

#include <optional>

#include "steppe/ops/shape/factory.h"

// Discrete Fourier transforms. Results are contiguous, and integers are taken as the default dtype.
namespace steppe::fft {

// Which direction is divided by the number of points. Ortho divides both by its square root.
enum class Norm : std::uint8_t { Backward, Forward, Ortho };

// `n` is the signal's length, to which the input is cut or padded with zeros.
using Length = std::optional<std::int64_t>;

Tensor fft(const Tensor& input, Length n = {}, std::int64_t dim = -1, Norm norm = Norm::Backward);
Tensor ifft(const Tensor& input, Length n = {}, std::int64_t dim = -1, Norm norm = Norm::Backward);
// Between a real signal and the first n / 2 + 1 points of its spectrum.
Tensor rfft(const Tensor& input, Length n = {}, std::int64_t dim = -1, Norm norm = Norm::Backward);
Tensor irfft(const Tensor& input, Length n = {}, std::int64_t dim = -1, Norm norm = Norm::Backward);
// Between the first n / 2 + 1 points of a Hermitian signal and its real spectrum.
Tensor hfft(const Tensor& input, Length n = {}, std::int64_t dim = -1, Norm norm = Norm::Backward);
Tensor ihfft(const Tensor& input, Length n = {}, std::int64_t dim = -1, Norm norm = Norm::Backward);

// The same along several dimensions, of which the last is the halved one. Without `dims` they are
// the last, as many as there are lengths in `s`, or else all. A length of -1 is the default.
using Axes = std::optional<IntList>;

Tensor fftn(const Tensor& input, Axes s = {}, Axes dims = {}, Norm norm = Norm::Backward);
Tensor ifftn(const Tensor& input, Axes s = {}, Axes dims = {}, Norm norm = Norm::Backward);
Tensor rfftn(const Tensor& input, Axes s = {}, Axes dims = {}, Norm norm = Norm::Backward);
Tensor irfftn(const Tensor& input, Axes s = {}, Axes dims = {}, Norm norm = Norm::Backward);
Tensor hfftn(const Tensor& input, Axes s = {}, Axes dims = {}, Norm norm = Norm::Backward);
Tensor ihfftn(const Tensor& input, Axes s = {}, Axes dims = {}, Norm norm = Norm::Backward);

// Moves the frequency zero to the middle of each dimension, and back.
Tensor fftshift(const Tensor& input, Axes dims = {});
Tensor ifftshift(const Tensor& input, Axes dims = {});

// The frequencies of fft's and rfft's points, for n samples that are `spacing` apart.
Tensor fftfreq(std::int64_t n, double spacing = 1, const TensorOptions& options = {});
Tensor rfftfreq(std::int64_t n, double spacing = 1, const TensorOptions& options = {});

}  // namespace steppe::fft

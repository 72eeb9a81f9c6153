#include "steppe/ops/fft/fft.h"

#include <cmath>

#include "steppe/backend/calls/fft.h"
#include "steppe/dispatch/allocate.h"
#include "steppe/dispatch/launch.h"
#include "steppe/dispatch/op.h"
#include "steppe/dispatch/settings.h"
#include "steppe/graph/graph.h"
#include "steppe/ops/detail/cpu_only.h"
#include "steppe/ops/detail/prelude.h"
#include "steppe/ops/elementwise/complex.h"
#include "steppe/ops/elementwise/elementwise.h"
#include "steppe/ops/shape/copy.h"
#include "steppe/ops/shape/pad.h"
#include "steppe/ops/shape/rearrange.h"
#include "steppe/ops/shape/view.h"

namespace steppe {
namespace detail {
namespace {

constexpr Op kFft{"fft", "FftBackward0"};

Tensor transform(const Tensor& source, const FftParams& params);

// A transform is linear, and its adjoint has the other sign. Half a spectrum stands for the whole,
// in which each point but the edges appears twice.
Tensor transform_gradient(const Tensor& grad, FftParams params, int64_t given_length) {
  const FftKind kind = params.kind;
  params.inverse = !params.inverse;
  if (kind == FftKind::RealToHalf || kind == FftKind::HalfToReal) {
    const double copies = kind == FftKind::HalfToReal ? 2 : 0.5;
    params.kind = kind == FftKind::HalfToReal ? FftKind::RealToHalf : FftKind::HalfToReal;
    params.scale *= copies;
    params.edge_weight /= copies;
  } else {
    params.kind = FftKind::Complex;
  }
  Tensor result = transform(grad, params);
  if (kind == FftKind::RealToWhole) result = select(result, -1, 0);
  const int64_t missing = given_length - result.size(params.dim);
  if (missing <= 0) return missing == 0 ? result : narrow(result, params.dim, 0, given_length);
  Dims amounts(2 * (result.dim() - params.dim), 0);
  amounts.back() = missing;
  return pad(result, amounts);
}

// Complex operands are pairs of reals here, so the gradient needs no conjugate.
Tensor transform(const Tensor& source, const FftParams& params) {
  Dims sizes(source.sizes());
  sizes[params.dim] = result_length(params);
  if (reads_reals(params.kind)) sizes.push_back(2);
  if (writes_reals(params.kind)) sizes.pop_back();
  Tensor result = allocate(sizes, source.dtype(), source.device());
  launch<kernel::Fft>(params, {result}, {source});
  if (wants_grad(source)) {
    record(kFft.node_name, {result}, {source}, {}, [params](Backward& b) {
      b.give(0, transform_gradient(b.grad(), params, b.input_sizes(0)[params.dim]));
    });
  }
  return result;
}

struct Request {
  const char* op;
  FftKind kind;  // a real input makes Complex into RealToWhole
  bool inverse;
  fft::Norm norm;
};

double scale_for(const Request& request, int64_t length) {
  const auto n = static_cast<double>(length);
  if (request.norm == fft::Norm::Ortho) return 1 / std::sqrt(n);
  return request.inverse == (request.norm == fft::Norm::Backward) ? 1 / n : 1;
}

// The input as reals, or as pairs of them.
Tensor source_for(const Request& request, const Tensor& input) {
  check_on_cpu(request.op, input, "Fourier transforms");
  if (is_complex(input.dtype())) {
    if (!reads_reals(request.kind)) return view_as_real(input);
    fail(request.op, ": expected a real input, but got ", input.dtype());
  }
  const DType dtype = is_floating(input.dtype()) ? input.dtype() : default_dtype();
  if (is_half(dtype)) {
    fail<ErrorKind::NotImplemented>(request.op, ": expected float32 or float64, but got ", dtype);
  }
  if (!writes_reals(request.kind)) return to(input, dtype);
  return pad(unsqueeze(to(input, dtype), -1), {0, 1});
}

// `dims` are distinct and not negative.
Tensor transform_all(const Request& request, const Tensor& input, IntList lengths, IntList dims) {
  if (has_op_mode())
    return call_in_mode({request.op, kFft.node_name}, transform_all, request, input, lengths, dims);
  for (const int64_t length : lengths) {
    if (length < 1) fail(request.op, ": expected a length of at least 1, but got ", length);
  }
  Tensor data = source_for(request, input);
  const auto step = [&](FftKind kind, std::size_t i) {
    data = transform(data, {kind, request.inverse, static_cast<int>(dims[i]), lengths[i],
                            scale_for(request, lengths[i])});
  };
  const std::size_t last = dims.size() - 1;
  if (writes_reals(request.kind)) {
    const int64_t used = lengths[last] / 2 + 1;
    if (last > 0 && used < data.size(dims[last])) data = narrow(data, dims[last], 0, used);
    for (std::size_t i = 0; i < last; ++i) step(FftKind::Complex, i);
    step(FftKind::HalfToReal, last);
    return data;
  }
  const bool is_whole = request.kind == FftKind::Complex && !is_complex(input.dtype());
  step(is_whole ? FftKind::RealToWhole : request.kind, last);
  for (std::size_t i = last; i-- > 0;) step(FftKind::Complex, i);
  return view_as_complex(data);
}

int axis_of(const char* op, const Tensor& input, int64_t dim) {
  if (input.dim() == 0) fail<ErrorKind::Index>(op, ": expected a dimension, but the input is 0-d");
  return wrap_dim(op, dim, input.dim());
}

int64_t default_length(FftKind kind, int64_t size) {
  return writes_reals(kind) ? 2 * (size - 1) : size;
}

Tensor along_one(const Request& request, const Tensor& input, fft::Length n, int64_t dim) {
  const int64_t axis = axis_of(request.op, input, dim);
  const int64_t length = n.value_or(default_length(request.kind, input.size(axis)));
  return transform_all(request, input, {length}, {axis});
}

Tensor along_several(const Request& request, const Tensor& input, fft::Axes s, fft::Axes given) {
  const char* op = request.op;
  Dims dims, lengths;
  if (given) {
    for (const int64_t dim : *given) dims.push_back(axis_of(op, input, dim));
    dim_mask(op, dims, input.dim());
  } else {
    const int64_t count = s ? std::ssize(*s) : input.dim();
    if (count > input.dim()) fail(op, ": got ", count, " lengths for ", input.dim(), " dimensions");
    for (int64_t dim = input.dim() - count; dim < input.dim(); ++dim) dims.push_back(dim);
  }
  if (s && s->size() != dims.size()) {
    fail(op, ": expected a length for each dimension of ", dims, ", but got ", *s);
  }
  if (dims.empty()) {
    if (request.kind != FftKind::Complex) fail(op, ": expected at least one dimension");
    if (is_complex(input.dtype())) return clone(input);
    return view_as_complex(pad(unsqueeze(source_for(request, input), -1), {0, 1}));
  }
  for (std::size_t i = 0; i < dims.size(); ++i) {
    const FftKind kind = i + 1 == dims.size() ? request.kind : FftKind::Complex;
    lengths.push_back(s && (*s)[i] != -1 ? (*s)[i] : default_length(kind, input.size(dims[i])));
  }
  return transform_all(request, input, lengths, dims);
}

Tensor shifted(const char* op, const Tensor& input, fft::Axes given, int64_t direction) {
  Dims dims, shifts;
  for (int64_t i = 0; i < (given ? std::ssize(*given) : input.dim()); ++i) {
    dims.push_back(axis_of(op, input, given ? (*given)[i] : i));
    shifts.push_back(direction * (input.size(dims.back()) / 2));
  }
  return dims.empty() ? clone(input) : roll(input, shifts, dims);
}

// The whole numbers below `count`, of which those from `wrap` on are less by n, over n * spacing.
Tensor frequencies(const char* op, int64_t n, int64_t count, int64_t wrap, double spacing,
                   const TensorOptions& options) {
  if (n < 0) fail(op, ": expected a length that is not negative, but got ", n);
  const DType dtype = options.dtype.value_or(default_dtype());
  if (!is_floating(dtype) && !is_complex(dtype)) {
    fail(op, ": expected a floating or complex dtype, but got ", dtype);
  }
  const DType wide = to_real(dtype) == DType::Float64 ? DType::Float64 : DType::Float32;
  const Tensor steps = arange(0, count, 1, {.dtype = wide, .device = options.device});
  if (wrap < count) sub_(narrow(steps, 0, wrap, count - wrap), n);
  return finish_factory(to(mul_(steps, 1 / (static_cast<double>(n) * spacing)), dtype), options);
}

}  // namespace
}  // namespace detail

namespace fft {

Tensor fft(const Tensor& input, Length n, int64_t dim, Norm norm) {
  return along_one({"fft", FftKind::Complex, false, norm}, input, n, dim);
}
Tensor ifft(const Tensor& input, Length n, int64_t dim, Norm norm) {
  return along_one({"ifft", FftKind::Complex, true, norm}, input, n, dim);
}
Tensor rfft(const Tensor& input, Length n, int64_t dim, Norm norm) {
  return along_one({"rfft", FftKind::RealToHalf, false, norm}, input, n, dim);
}
Tensor irfft(const Tensor& input, Length n, int64_t dim, Norm norm) {
  return along_one({"irfft", FftKind::HalfToReal, true, norm}, input, n, dim);
}
Tensor hfft(const Tensor& input, Length n, int64_t dim, Norm norm) {
  return along_one({"hfft", FftKind::HalfToReal, false, norm}, input, n, dim);
}
Tensor ihfft(const Tensor& input, Length n, int64_t dim, Norm norm) {
  return along_one({"ihfft", FftKind::RealToHalf, true, norm}, input, n, dim);
}

Tensor fftn(const Tensor& input, Axes s, Axes dims, Norm norm) {
  return along_several({"fftn", FftKind::Complex, false, norm}, input, s, dims);
}
Tensor ifftn(const Tensor& input, Axes s, Axes dims, Norm norm) {
  return along_several({"ifftn", FftKind::Complex, true, norm}, input, s, dims);
}
Tensor rfftn(const Tensor& input, Axes s, Axes dims, Norm norm) {
  return along_several({"rfftn", FftKind::RealToHalf, false, norm}, input, s, dims);
}
Tensor irfftn(const Tensor& input, Axes s, Axes dims, Norm norm) {
  return along_several({"irfftn", FftKind::HalfToReal, true, norm}, input, s, dims);
}
Tensor hfftn(const Tensor& input, Axes s, Axes dims, Norm norm) {
  return along_several({"hfftn", FftKind::HalfToReal, false, norm}, input, s, dims);
}
Tensor ihfftn(const Tensor& input, Axes s, Axes dims, Norm norm) {
  return along_several({"ihfftn", FftKind::RealToHalf, true, norm}, input, s, dims);
}

Tensor fftshift(const Tensor& input, Axes dims) { return shifted("fftshift", input, dims, 1); }
Tensor ifftshift(const Tensor& input, Axes dims) { return shifted("ifftshift", input, dims, -1); }

Tensor fftfreq(int64_t n, double spacing, const TensorOptions& options) {
  return frequencies("fftfreq", n, n, n - n / 2, spacing, options);
}
Tensor rfftfreq(int64_t n, double spacing, const TensorOptions& options) {
  return frequencies("rfftfreq", n, n / 2 + 1, n / 2 + 1, spacing, options);
}

}  // namespace fft
}  // namespace steppe

#include <algorithm>
#include <cmath>
#include <limits>
#include <optional>

#include "steppe/backend/calls/logsumexp.h"
#include "steppe/dispatch/allocate.h"
#include "steppe/dispatch/launch.h"
#include "steppe/dispatch/op.h"
#include "steppe/graph/graph.h"
#include "steppe/ops/detail/complex_support.h"
#include "steppe/ops/detail/layer_parts.h"
#include "steppe/ops/detail/overwrite.h"
#include "steppe/ops/detail/prelude.h"
#include "steppe/ops/detail/reduced_dims.h"
#include "steppe/ops/detail/window.h"
#include "steppe/ops/elementwise/complex.h"
#include "steppe/ops/elementwise/elementwise.h"
#include "steppe/ops/reduce/reduce.h"
#include "steppe/ops/shape/copy.h"
#include "steppe/ops/shape/factory.h"
#include "steppe/ops/shape/view.h"

namespace steppe {

namespace {

constexpr Op kVar{"var", "VarBackward0"};
constexpr Op kStd{"std", "StdBackward0"};
constexpr Op kNorm{"norm", "LinalgVectorNormBackward0"};
constexpr Op kLogsumexp{"logsumexp", "LogsumexpBackward0"};

void check_floating_dtype(const char* op, DType dtype) {
  if (!is_floating(dtype)) fail(op, ": expected a floating dtype, but got ", dtype);
}

// numerator / denominator, or zero where the denominator is, with no NaN in its own gradient.
Tensor divide_or_zero(const Tensor& numerator, const Tensor& denominator) {
  const Tensor is_zero = eq(denominator, 0);
  return where(is_zero, 0, numerator / where(is_zero, 1, denominator));
}

// float64 has no wider type to sum in, so the mean of equal values may miss them. A first term that
// is within the sum's rounding of the mean is as good a centre, and does not.
Tensor snapped_to_first(const Tensor& centre, const Tensor& input, ReducedDims over) {
  const NoGrad no_grad;
  Tensor first = input;
  for (const std::int64_t dim : over.list()) first = narrow(first, dim, 0, 1);
  first = reshape(first, centre.sizes());
  return where(abs(first - centre) < abs(centre) * 0x1p-47, first, centre);
}

// Two passes in a wider type than the input's, so that a large mean costs no accuracy and equal
// values give exactly zero.
Tensor dispersion(const Op& op, const Tensor& input, IntList dims, double correction, bool keepdim,
                  bool take_root) {
  if (is_complex(input.dtype())) {
    const Tensor a = dispersion(op, real(input), dims, correction, keepdim, take_root);
    const Tensor b = dispersion(op, imag(input), dims, correction, keepdim, take_root);
    return take_root ? hypot(a, b) : a + b;
  }
  check_floating_dtype(op.name, input.dtype());
  const auto over = ReducedDims::of(op.name, input, dims, keepdim);
  const auto count = static_cast<double>(over.term_count(input.sizes()));
  const double divisor = std::max(count - correction, 0.0);
  const DType wide = is_half(input.dtype()) ? DType::Float32 : DType::Float64;
  Tensor centre = over.reduce(Reduction::Sum, input, wide, count);
  if (input.dtype() == wide && count > 2) centre = snapped_to_first(centre, input, over);
  const Tensor variance = over.reduce(Reduction::SquaredDeviation, input, wide, divisor, centre);
  Tensor result = to(take_root ? sqrt(variance) : variance, input.dtype());
  if (!wants_grad(input)) return result;
  record(op.node_name, {result}, {input}, {input, saved_if(take_root, result), centre},
         [over, divisor, take_root](Backward& b) {
           const Tensor x = widened(b.saved(0)), grad = widened(b.grad());
           const Tensor scale = take_root ? divide_or_zero(grad, b.saved(1)) : grad * 2;
           const Tensor slope = over.restore(scale / divisor, x.sizes());
           // What a large mean loses to rounding is taken off after the mean itself.
           const Tensor rounded = mean(x, over.list(), true);
           const Tensor excess = detach(rounded) - over.restore(b.saved(2), x.sizes());
           b.give(0, addcmul(slope * to(excess, x.dtype()), slope, x - rounded));
         });
  return result;
}

Tensor count_norm(const Tensor& input, ReducedDims over, DType dtype) {
  Tensor result = over.reduce(Reduction::Sum, ne(input, 0), dtype);
  if (!wants_grad(input)) return result;
  record(kNorm.node_name, {result}, {input}, {},
         [](Backward& b) { b.give(0, zero_gradient(b.input_type(0))); });
  return result;
}

Tensor power_norm_values(const Tensor& x, double p, ReducedDims over) {
  const NoGrad no_grad;
  if (p == 2 && x.device().is_cpu()) return over.reduce(Reduction::Norm, x, x.dtype());
  if (p == 2 || x.numel() == 0) {
    const Tensor origin =
        zeros(over.result_sizes(x.sizes()), {.dtype = DType::Float64, .device = x.device()});
    return to(sqrt(over.reduce(Reduction::SquaredDeviation, x, DType::Float64, 1, origin)),
              x.dtype());
  }
  // In units of the size that weighs most, so that no power that counts leaves the range.
  Tensor sizes = abs(x);
  const Tensor extreme = over.reduce(p > 0 ? Reduction::Max : Reduction::Min, sizes, x.dtype());
  const Tensor unit = where(isinf(extreme), 1, where(extreme == 0, 1, extreme));
  pow_(div_(sizes, over.restore(unit, x.sizes())), p);
  return pow(over.reduce(Reduction::Sum, sizes, x.dtype()), 1 / p) * unit;
}

// The gradient is zero where the norm has a corner, which composing powers would make NaN.
Tensor power_norm(const Tensor& input, double p, ReducedDims over) {
  Tensor result = power_norm_values(input, p, over);
  if (!wants_grad(input)) return result;
  record(kNorm.node_name, {result}, {input}, {input, result}, [over, p](Backward& b) {
    const Tensor x = b.saved(0);
    if (p == 2) {
      // The direction comes first, since the gradient over a tiny norm would overflow.
      const Tensor length = b.saved(1), is_corner = length == 0;
      const Tensor direction = x / over.restore(where(is_corner, 1, length), x.sizes());
      return b.give(0, direction * over.restore(where(is_corner, 0, b.grad()), x.sizes()));
    }
    const Tensor ratio = divide_or_zero(abs(x), over.restore(b.saved(1), x.sizes()));
    const Tensor slope = sign(x) * pow(where(ratio == 0, 1, ratio), p - 1);
    b.give(0, over.restore(b.grad(), x.sizes()) * where(ratio == 0, 0, slope));
  });
  return result;
}

Tensor complex_norm(const Tensor& input, double p, IntList dims, bool keepdim, DType dtype) {
  if (promote_types(input.dtype(), dtype) != dtype) {
    fail("norm: expected a dtype that holds the input's ", input.dtype(), ", but got ", dtype);
  }
  const Tensor z = to(input, dtype);
  if (p != 2) return norm(abs(z), p, dims, keepdim);
  Dims with_parts = ReducedDims::of("norm", z, dims, keepdim).list();
  with_parts.push_back(z.dim());
  const Tensor result = norm(view_as_real(z), p, with_parts, keepdim);
  return keepdim ? squeeze(result, {-1}) : result;
}

Tensor logsumexp_values(const Tensor& x, const Tensor& peak, ReducedDims over) {
  const NoGrad no_grad;
  const Tensor shift = where(isinf(peak), 0, peak);
  const Tensor terms = exp_(x - over.restore(shift, x.sizes()));
  return log(over.reduce(Reduction::Sum, terms, x.dtype())) + shift;
}

Tensor complex_logsumexp(const Tensor& z, ReducedDims over) {
  const Tensor peak = over.reduce(z.numel() == 0 ? Reduction::Sum : Reduction::Max, real(detach(z)),
                                  to_real(z.dtype()));
  Tensor result = logsumexp_values(z, peak, over);
  if (!wants_grad(z)) return result;
  record(kLogsumexp.node_name, {result}, {z}, {z, result}, holomorphic([over](Backward& b) {
           const Tensor x = b.saved(0);
           b.give(0,
                  over.restore(b.grad(), x.sizes()) * exp(x - over.restore(b.saved(1), x.sizes())));
         }));
  return result;
}

// From the peak and not from the result, in which a large peak absorbs the rest. A term of -inf has
// no share, even of a sum of -inf.
Tensor logsumexp_gradient(const Tensor& grad, const Tensor& x, const Tensor& peak,
                          ReducedDims over) {
  const Tensor shift = where(peak == -std::numeric_limits<double>::infinity(), 0, peak);
  const Tensor terms = exp_(x - over.restore(shift, x.sizes()));
  const Tensor total = sum(terms, over.list(), true);
  const Tensor share = over.restore(grad, x.sizes()) / where(total > 0, total, 1);
  return wants_grad(terms, share) ? terms * share : mul_(terms, share);
}

Tensor composed_logsumexp(const Tensor& x, ReducedDims over) {
  const Tensor peak = over.reduce(x.numel() == 0 ? Reduction::Sum : Reduction::Max, x, x.dtype());
  Tensor result = logsumexp_values(x, peak, over);
  if (!wants_grad(x)) return result;
  record(kLogsumexp.node_name, {result}, {x}, {x, peak}, [over](Backward& b) {
    b.give(0, logsumexp_gradient(b.grad(), b.saved(0), b.saved(1), over));
  });
  return result;
}

// How many elements lie before, along and after some reduced dimensions that follow each other.
struct Slicing {
  static std::optional<Slicing> of(IntList sizes, ReducedDims over) {
    Slicing slicing;
    for (std::size_t dim = 0; dim < sizes.size(); ++dim) {
      if (sizes[dim] == 1) continue;
      if (!over.contains(dim)) {
        (slicing.length == 1 ? slicing.outer : slicing.inner) *= sizes[dim];
      } else if (slicing.inner == 1) {
        slicing.length *= sizes[dim];
      } else {
        return std::nullopt;
      }
    }
    return slicing;
  }

  Tensor terms(const Tensor& x) const { return reshape(x, {outer, length, inner}); }
  Tensor results(const Tensor& y) const { return reshape(y, {outer, 1, inner}); }

  std::int64_t outer = 1, length = 1, inner = 1;
};

Tensor fused_logsumexp(const Tensor& x, ReducedDims over, Slicing slicing) {
  Tensor result = allocate(over.result_sizes(x.sizes()), x.dtype(), x.device());
  {
    const NoGrad no_grad;
    launch<kernel::LogsumexpForward>({}, {slicing.results(result)}, {slicing.terms(x)});
  }
  if (!wants_grad(x)) return result;
  record(kLogsumexp.node_name, {result}, {x}, {x}, [over, slicing](Backward& b) {
    const Tensor input = b.saved(0);
    if (is_grad_enabled()) {
      const Tensor peak = over.reduce(Reduction::Max, input, input.dtype());
      return b.give(0, logsumexp_gradient(b.grad(), input, peak, over));
    }
    const Tensor terms = slicing.terms(input), grad = empty_like(terms);
    launch<kernel::LogsumexpBackward>({}, {grad, Tensor()}, {terms, slicing.results(b.grad())});
    b.give(0, reshape(grad, input.sizes()));
  });
  return result;
}

}  // namespace

Tensor var(const Tensor& input, IntList dims, double correction, bool keepdim) {
  if (has_op_mode()) return call_in_mode(kVar, var, input, dims, correction, keepdim);
  return dispersion(kVar, input, dims, correction, keepdim, false);
}

Tensor std_dev(const Tensor& input, IntList dims, double correction, bool keepdim) {
  if (has_op_mode()) return call_in_mode(kStd, std_dev, input, dims, correction, keepdim);
  return dispersion(kStd, input, dims, correction, keepdim, true);
}

std::pair<Tensor, Tensor> var_mean(const Tensor& input, IntList dims, double correction,
                                   bool keepdim) {
  return {var(input, dims, correction, keepdim), mean(input, dims, keepdim)};
}

std::pair<Tensor, Tensor> std_mean(const Tensor& input, IntList dims, double correction,
                                   bool keepdim) {
  return {std_dev(input, dims, correction, keepdim), mean(input, dims, keepdim)};
}

Tensor norm(const Tensor& input, double p, IntList dims, bool keepdim, std::optional<DType> dtype) {
  if (has_op_mode()) return call_in_mode(kNorm, norm, input, p, dims, keepdim, dtype);
  const DType type = dtype.value_or(input.dtype());
  if (is_complex(input.dtype())) return complex_norm(input, p, dims, keepdim, type);
  check_floating_dtype("norm", type);
  check_floating_dtype("norm", input.dtype());
  if (promote_types(input.dtype(), type) != type) {
    fail("norm: expected a dtype that holds the input's ", input.dtype(), ", but got ", type);
  }
  const auto over = ReducedDims::of("norm", input, dims, keepdim);
  if ((p < 0 || std::isinf(p)) && over.term_count(input.sizes()) == 0) {
    fail("norm: order ", p, " expects some elements, but the input has shape ", input.sizes());
  }
  if (p == 0) return count_norm(input, over, type);
  if (p == 1) return sum(abs(input), dims, keepdim, type);
  if (std::isinf(p)) return to((p > 0 ? amax : amin)(abs(input), dims, keepdim), type);
  return to(power_norm(to(input, compute_type(type)), p, over), type);
}

Tensor logsumexp(const Tensor& input, IntList dims, bool keepdim) {
  if (has_op_mode()) return call_in_mode(kLogsumexp, logsumexp, input, dims, keepdim);
  const auto over = ReducedDims::of("logsumexp", input, dims, keepdim);
  if (is_complex(input.dtype())) return complex_logsumexp(input, over);
  const DType type = is_floating(input.dtype()) ? input.dtype() : default_dtype();
  const Tensor wide = to(input, compute_type(type));
  const std::optional<Slicing> slicing = Slicing::of(wide.sizes(), over);
  const bool fuses = slicing && wide.numel() > 0 && has_kernel<kernel::LogsumexpForward>(wide);
  return to(fuses ? fused_logsumexp(wide, over, *slicing) : composed_logsumexp(wide, over), type);
}

Tensor dist(const Tensor& input, const Tensor& other, double p) { return norm(input - other, p); }

Tensor renorm(const Tensor& input, double p, std::int64_t dim, double maxnorm) {
  if (input.dim() < 2) fail("renorm: expected 2 or more dimensions, but got ", input.sizes());
  if (!(p > 0 && maxnorm >= 0)) {
    fail("renorm: expected p above 0 and maxnorm from 0, but got ", p, " and ", maxnorm);
  }
  const int kept = wrap_dim("renorm", dim, input.dim());
  Dims others;
  for (int d = 0; d < input.dim(); ++d) {
    if (d != kept) others.push_back(d);
  }
  const Tensor x = widened(check_floating("renorm", input)), size = norm(x, p, others, true);
  return to(x * where(size > maxnorm, maxnorm / (size + 1e-7), 1), input.dtype());
}

Tensor renorm_(const Tensor& input, double p, std::int64_t dim, double maxnorm) {
  return overwrite("renorm_", input, {},
                   [&](const Tensor& x) { return renorm(x, p, dim, maxnorm); });
}

}  // namespace steppe

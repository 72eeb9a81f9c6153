// Complex arithmetic as real ops, for a device that has no kernel for it.

#include <limits>
#include <vector>

#include "steppe/dispatch/grad_mode.h"
#include "steppe/dispatch/launch.h"
#include "steppe/ops/detail/complex_support.h"
#include "steppe/ops/detail/cpu_only.h"
#include "steppe/ops/elementwise/elementwise.h"
#include "steppe/ops/shape/copy.h"
#include "steppe/ops/shape/factory.h"

namespace steppe::detail {
namespace {

struct Parts {
  Tensor re, im;
};

Parts operator+(const Parts& a, const Parts& b) { return {a.re + b.re, a.im + b.im}; }
Parts operator-(const Parts& a, const Parts& b) { return {a.re - b.re, a.im - b.im}; }
Parts operator*(const Parts& a, const Parts& b) {
  return {a.re * b.re - a.im * b.im, a.re * b.im + a.im * b.re};
}

Parts choose(const Tensor& condition, const Parts& yes, const Parts& no) {
  return {where(condition, yes.re, no.re), where(condition, yes.im, no.im)};
}

Tensor larger_part(const Parts& z) { return maximum(abs(z.re), abs(z.im)); }

// Smith's method, which squares neither part of the divisor.
Parts operator/(Parts a, Parts b) {
  // Its sums are at most twice their larger term.
  const double largest = a.re.dtype() == DType::Float64 ? std::numeric_limits<double>::max()
                                                        : std::numeric_limits<float>::max();
  const Tensor shrinks = maximum(larger_part(a), larger_part(b)) > largest / 2;
  for (Parts* z : {&a, &b}) *z = choose(shrinks, {z->re * 0.5, z->im * 0.5}, *z);
  const Tensor is_flat = abs(b.re) >= abs(b.im);
  const Parts top = choose(is_flat, a, {a.im, -a.re}), bottom = choose(is_flat, b, {b.im, -b.re});
  // Two zeros, or two infinities, have no quotient.
  const Tensor slope =
      where(abs(b.re) == abs(b.im), sign(bottom.re) * sign(bottom.im), bottom.im / bottom.re);
  const Tensor scale = copysign(bottom.re + bottom.im * slope, bottom.re);  // even for a zero
  return {(top.re + top.im * slope) / scale, (top.im - top.re * slope) / scale};
}

Parts exponential(const Parts& z) {
  // exp(re) may overflow where its product with a cosine does not.
  const Tensor root = exp(z.re * 0.5);
  return {root * cos(z.im) * root, where(z.im == 0, z.im, root * sin(z.im) * root)};
}

Parts direction(const Parts& z) {
  const Tensor scale = larger_part(z), re = z.re / scale, im = z.im / scale, size = hypot(re, im);
  return choose(scale == 0, z, {re / size, im / size});
}

Parts interpolated(const Parts& start, const Parts& end, const Parts& weight) {
  const Tensor is_early = weight.re < 0.5;
  const Parts rest{where(is_early, weight.re, weight.re - 1), weight.im};
  return choose(is_early, start, end) + (end - start) * rest;
}

// A real result has no `im`, and a formula that is not composed has neither part.
Parts evaluate(ComplexFormula formula, const std::vector<Parts>& arguments) {
  using F = ComplexFormula;
  const Parts &a = arguments.front(), &b = arguments[arguments.size() / 2], &c = arguments.back();
  switch (formula) {
    case F::neg: return {-a.re, -a.im};
    case F::conj: return {a.re, -a.im};
    case F::abs: return {hypot(a.re, a.im), {}};
    case F::angle: return {atan2(a.im, a.re), {}};
    case F::sgn: return direction(a);
    case F::square: return {(a.re - a.im) * (a.re + a.im), (a.re + a.re) * a.im};
    case F::reciprocal: return Parts{ones({}, {a.re.dtype()}), zeros({}, {a.re.dtype()})} / a;
    case F::exp: return exponential(a);
    case F::add: return a + b;
    case F::sub: return a - b;
    case F::mul: return a * b;
    case F::div: return a / b;
    case F::eq: return {(a.re == b.re) & (a.im == b.im), {}};
    case F::ne: return {(a.re != b.re) | (a.im != b.im), {}};
    case F::pair: return {a.re, b.re};
    case F::polar: return {a.re * cos(b.re), a.re * sin(b.re)};
    case F::add_scaled: return a + b * c;
    case F::add_quotient: return a + b / c;
    case F::lerp: return interpolated(a, b, c);
    case F::where: return choose(a.re != 0, b, c);
    default: return {};
  }
}

}  // namespace

void compose_complex(const char* op, ComplexParams params, const Tensor& result,
                     TensorRefs arguments) {
  const NoGrad no_grad;
  const DType dtype = to_real(params.dtype);
  std::vector<Parts> split;
  for (const Tensor& z : arguments) {
    if (z.device() != result.device() && !(z.device().is_cpu() && z.dim() == 0)) {
      fail(op, ": expected all tensors on the same device, but got ", result.device(), " and ",
           z.device());
    }
    split.push_back(is_complex(z.dtype())
                        ? Parts{to(part_of(z, 0), dtype), to(part_of(z, 1), dtype)}
                        : Parts{to(z, dtype), zeros({}, {dtype})});
  }
  const Parts value = evaluate(params.formula, split);
  if (!value.re.defined()) return check_on_cpu(op, result, "this function of complex tensors");
  const bool has_parts = is_complex(result.dtype());
  copy_(has_parts ? part_of(result, 0) : alias(result), value.re);
  if (has_parts)
    value.im.defined() ? copy_(part_of(result, 1), value.im) : zero_(part_of(result, 1));
}

}  // namespace steppe::detail

#include "steppe/ops/elementwise/complex.h"

#include <algorithm>
#include <numbers>

#include "steppe/dispatch/op.h"
#include "steppe/graph/graph.h"
#include "steppe/ops/detail/complex_support.h"
#include "steppe/ops/detail/prelude.h"
#include "steppe/ops/detail/window.h"
#include "steppe/ops/elementwise/elementwise.h"
#include "steppe/ops/shape/copy.h"
#include "steppe/ops/shape/factory.h"
#include "steppe/ops/shape/view.h"

namespace steppe {

namespace {

bool holds_pairs(const Tensor& input) {
  if (input.dim() == 0 || input.size(-1) != 2 || input.stride(-1) != 1) return false;
  for (int d = 0; d + 1 < input.dim(); ++d) {
    if (input.size(d) > 1 && input.stride(d) % 2 != 0) return false;
  }
  return input.storage_offset() % 2 == 0;
}

// Of one complex input. The result has its dtype, or that of its parts.
Tensor of_complex(const char* op, ComplexFormula formula, const Tensor& input, bool is_real) {
  const DType dtype = input.dtype();
  return compute_complex(op, {formula, dtype}, is_real ? to_real(dtype) : dtype, {input});
}

Tensor of_two_reals(const char* op, ComplexFormula formula, const Tensor& a, const Tensor& b) {
  if (!is_float32_or_64(a.dtype()) || a.dtype() != b.dtype()) {
    fail(op, ": expected two float32 or two float64 tensors, but got ", a.dtype(), " and ",
         b.dtype());
  }
  const DType dtype = to_complex(a.dtype());
  return compute_complex(op, {formula, dtype}, dtype, {a, b});
}

// The gradient of an input's angle, for a gradient of 1: i / conj(z), or zero at the origin.
Tensor angle_slope(const Tensor& z) {
  const Tensor is_origin = z == 0;
  return where(is_origin, 0, div(Scalar::complex(0, 1), conj(where(is_origin, 1, z))));
}

}  // namespace

Tensor view_as_real(const Tensor& input) {
  if (!is_complex(input.dtype())) {
    fail("view_as_real: expected a complex tensor, but got ", input.dtype());
  }
  Tensor result = parts_of(input);
  mark_view(result, input);
  if (wants_grad(input)) {
    record("ViewAsRealBackward0", {result}, {input}, {}, [](Backward& b) {
      const Tensor& grad = b.grad();
      b.give(0, view_as_complex(holds_pairs(grad) ? grad : clone(grad, MemoryFormat::Contiguous)));
    });
  }
  return result;
}

Tensor view_as_complex(const Tensor& input) {
  if (has_op_mode() && is_half(input.dtype()))
    return call_in_mode({"view_as_complex"}, view_as_complex, input);
  if (!is_float32_or_64(input.dtype())) {
    fail("view_as_complex: expected a float32 or float64 tensor, but got ", input.dtype());
  }
  if (!holds_pairs(input)) {
    fail("view_as_complex: expected a last dimension of size 2 and stride 1, with the other ",
         "strides and the offset even, but got shape ", input.sizes(), ", strides ",
         input.strides(), " and offset ", input.storage_offset());
  }
  Dims strides(input.strides().first(input.dim() - 1));
  for (int64_t& stride : strides) stride /= 2;
  Tensor result =
      alias(input, input.sizes().first(strides.size()), strides, input.storage_offset() / 2);
  result.impl().dtype = to_complex(input.dtype());
  mark_view(result, input);
  if (wants_grad(input)) {
    record("ViewAsComplexBackward0", {result}, {input}, {},
           [](Backward& b) { b.give(0, view_as_real(b.grad())); });
  }
  return result;
}

Tensor real(const Tensor& input) {
  return is_complex(input.dtype()) ? select(view_as_real(input), -1, 0) : input;
}

Tensor imag(const Tensor& input) {
  if (!is_complex(input.dtype())) fail("imag: expected a complex tensor, but got ", input.dtype());
  return select(view_as_real(input), -1, 1);
}

Tensor complex(const Tensor& real, const Tensor& imag) {
  Tensor result = of_two_reals("complex", ComplexFormula::pair, real, imag);
  if (wants_grad(real, imag)) {
    record("ComplexBackward0", {result}, {real, imag}, {}, [](Backward& b) {
      if (b.wants(0)) b.give(0, steppe::real(b.grad()));
      if (b.wants(1)) b.give(1, steppe::imag(b.grad()));
    });
  }
  return result;
}

Tensor polar(const Tensor& abs, const Tensor& angle) {
  if (has_op_mode()) return call_in_mode({"polar"}, polar, abs, angle);
  Tensor result = of_two_reals("polar", ComplexFormula::polar, abs, angle);
  if (wants_grad(abs, angle)) {
    record("PolarBackward0", {result}, {abs, angle}, {abs, angle}, [](Backward& b) {
      const Tensor theta = b.saved(1), turned = b.grad() * polar(ones_like(theta), -theta);
      if (b.wants(0)) b.give(0, real(turned));
      if (b.wants(1)) b.give(1, imag(turned) * b.saved(0));
    });
  }
  return result;
}

Tensor conj(const Tensor& input) {
  if (!is_complex(input.dtype())) return input;
  Tensor result = of_complex("conj", ComplexFormula::conj, input, false);
  if (wants_grad(input)) {
    record("ConjBackward0", {result}, {input}, {}, [](Backward& b) { b.give(0, conj(b.grad())); });
  }
  return result;
}

Tensor adjoint(const Tensor& input) {
  if (input.dim() == 1) {
    fail("adjoint: expected a matrix or a batch of them, but got shape ", input.sizes());
  }
  return conj(transpose(input, input.dim() == 0 ? 0 : -2, -1));
}

Tensor detail::complex_abs(const Tensor& input) {
  Tensor result = of_complex("abs", ComplexFormula::abs, input, true);
  if (wants_grad(input)) {
    record("AbsBackward0", {result}, {input}, {input},
           [](Backward& b) { b.give(0, b.grad() * sgn(b.saved(0))); });
  }
  return result;
}

Tensor angle(const Tensor& input) {
  if (!is_complex(input.dtype())) {
    const Tensor x = is_floating(input.dtype()) ? detach(input) : to(input, default_dtype());
    Tensor result = where(x < 0, std::numbers::pi, where(x >= 0, 0, x));
    if (wants_grad(input)) {
      record("AngleBackward0", {result}, {input}, {},
             [](Backward& b) { b.give(0, zero_gradient(b.input_type(0))); });
    }
    return result;
  }
  Tensor result = of_complex("angle", ComplexFormula::angle, input, true);
  if (wants_grad(input)) {
    record("AngleBackward0", {result}, {input}, {input},
           [](Backward& b) { b.give(0, b.grad() * angle_slope(b.saved(0))); });
  }
  return result;
}

Tensor sgn(const Tensor& input) {
  if (!is_complex(input.dtype())) return sign(input);
  Tensor result = of_complex("sgn", ComplexFormula::sgn, input, false);
  if (wants_grad(input)) {
    // It moves only with the input's angle, along i * result.
    record("SgnBackward0", {result}, {input}, {input, result}, [](Backward& b) {
      b.give(0, imag(b.grad() * conj(b.saved(1))) * angle_slope(b.saved(0)));
    });
  }
  return result;
}

Tensor sgn_(const Tensor& input) {
  if (!is_complex(input.dtype())) return sign_(input);
  // The gradient reads the input and the result, so neither may be the target.
  return copy_(input, sgn(wants_grad(input) ? clone(input) : input));
}

Tensor isreal(const Tensor& input) {
  return is_complex(input.dtype()) ? imag(input) == 0 : ones_like(input, {.dtype = DType::Bool});
}

}  // namespace steppe

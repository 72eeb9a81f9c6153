#include "steppe/ops/reduce/scan.h"

#include "steppe/backend/calls/elementwise.h"
#include "steppe/backend/calls/scan.h"
#include "steppe/dispatch/allocate.h"
#include "steppe/dispatch/launch.h"
#include "steppe/dispatch/op.h"
#include "steppe/graph/graph.h"
#include "steppe/ops/detail/prelude.h"
#include "steppe/ops/elementwise/elementwise.h"
#include "steppe/ops/index/index.h"
#include "steppe/ops/shape/copy.h"
#include "steppe/ops/shape/factory.h"
#include "steppe/ops/shape/join.h"
#include "steppe/ops/shape/view.h"

namespace steppe {

namespace {

constexpr Op kCumsum{"cumsum", "CumsumBackward0"};
constexpr Op kCumprod{"cumprod", "CumprodBackward0"};
constexpr Op kLogcumsumexp{"logcumsumexp", "LogcumsumexpBackward0"};
constexpr Op kCummax{"cummax", "CummaxBackward0"};
constexpr Op kCummin{"cummin", "CumminBackward0"};

// Records nothing.
Tensor run_scan(ScanParams params, const Tensor& input, DType dtype, const Tensor& links = {},
                const Tensor& positions = {}) {
  Tensor result = allocate(input.sizes(), dtype, input.device());
  if (input.dim() > 0) {
    launch<kernel::Scan>(params, {result, positions}, {.source = input, .links = links});
  } else {
    launch<kernel::Copy>({result}, {input});
  }
  return result;
}

Tensor all_but_first(const Tensor& x, int dim) { return slice(x, dim, 1, INT64_MAX); }
Tensor all_but_last(const Tensor& x, int dim) { return slice(x, dim, 0, -1); }

Tensor running_sum(const Tensor& input, int dim, bool reversed, DType dtype) {
  Tensor result = run_scan({Scan::Sum, reversed, dim}, input, dtype);
  if (wants_grad(input)) {
    record(kCumsum.node_name, {result}, {input}, {}, [dim, reversed](Backward& b) {
      b.give(0, running_sum(b.grad(), dim, !reversed, b.grad().dtype()));
    });
  }
  return result;
}

// Scan::Recurrence. Its two directions are each other's gradient.
Tensor recurrence(const Tensor& terms, const Tensor& links, int dim, bool reversed) {
  Tensor result = run_scan({Scan::Recurrence, reversed, dim}, terms, terms.dtype(), links);
  if (!wants_grad(terms, links)) return result;
  record("RecurrenceBackward0", {result}, {terms, links}, {links, result},
         [dim, reversed](Backward& b) {
           const Tensor adjoint = recurrence(b.grad(), b.saved(0), dim, !reversed);
           b.give(0, adjoint);
           if (!b.wants(1)) return;
           const Tensor values = b.saved(1);
           b.give(1, all_but_last(reversed ? adjoint : values, dim) *
                         all_but_first(reversed ? values : adjoint, dim));
         });
  return result;
}

// The input as the kernel may read it: rounded first where `dtype` is narrower.
Tensor terms_for(const Tensor& input, DType dtype) {
  return dtype == DType::Int64 && compute_type(input.dtype()) == dtype ? input : to(input, dtype);
}

DType accumulated_dtype(const char* op, const Tensor& input, std::optional<DType> dtype) {
  if (dtype == DType::Bool) fail<ErrorKind::NotImplemented>(op, ": cannot accumulate in bool");
  return dtype.value_or(is_differentiable(input.dtype()) ? input.dtype() : DType::Int64);
}

// The running product of the products of neighbours gives every other element, and then the rest.
Tensor complex_cumprod(const Tensor& z, int dim) {
  if (z.numel() == 0 || z.dim() == 0 || z.size(dim) == 1) return clone(z, MemoryFormat::Contiguous);
  const std::int64_t size = z.size(dim);
  const Tensor odd =
      complex_cumprod(slice(z, dim, 0, size - 1, 2) * slice(z, dim, 1, size, 2), dim);
  Tensor result = allocate(z.sizes(), z.dtype(), z.device());
  copy_(narrow(result, dim, 0, 1), narrow(z, dim, 0, 1));
  copy_(slice(result, dim, 1, size, 2), odd);
  copy_(slice(result, dim, 2, size, 2),
        narrow(odd, dim, 0, (size - 1) / 2) * slice(z, dim, 2, size, 2));
  return result;
}

// exp(lower - upper), which is 1 also where both are the same infinity.
Tensor exp_gap(const Tensor& lower, const Tensor& upper) {
  return exp_(where(isinf(upper) & (lower == upper), 0, lower - upper));
}

// The running sums of exp(x), each kept relative to the largest term so far.
struct RunningExps {
  RunningExps(const Tensor& x, int dim)
      : peak(run_scan({Scan::Max, false, dim}, x, x.dtype())),
        links(exp_gap(all_but_last(peak, dim), all_but_first(peak, dim))),
        terms(exp_gap(x, peak)),
        sums(recurrence(terms, links, dim, false)) {}

  Tensor peak, links, terms, sums;
};

Tensor logcumsumexp_values(const Tensor& x, int dim) {
  const NoGrad no_grad;
  const RunningExps exps(x, dim);
  return add_(log_(exps.sums), exps.peak);
}

// Not from the result, in which a large peak absorbs the rest. A term of -inf has no share, even of
// a sum of -inf.
Tensor logcumsumexp_gradient(const Tensor& grad, const Tensor& x, int dim) {
  const RunningExps exps(x, dim);
  const Tensor shares = exps.terms * recurrence(grad / exps.sums, exps.links, dim, true);
  return where(isneginf(x), 0, shares);
}

ValuesAndIndices running_extreme(const Op& op, Scan scan, const Tensor& input, std::int64_t dim) {
  const int d = wrap_dim(op.name, dim, input.dim());
  Tensor indices = input.dim() > 0 ? allocate(input.sizes(), DType::Int64, input.device())
                                   : zeros({}, {.dtype = DType::Int64, .device = input.device()});
  Tensor values = run_scan({scan, false, d}, input, input.dtype(), {}, indices);
  if (wants_grad(input)) {
    record(op.node_name, {values}, {input}, {indices}, [d](Backward& b) {
      b.give(0, scatter_add_(zeros_like(b.grad()), d, b.saved(0), b.grad()));
    });
  }
  return {std::move(values), std::move(indices)};
}

}  // namespace

Tensor cumsum(const Tensor& input, std::int64_t dim, std::optional<DType> dtype) {
  if (has_op_mode()) return call_in_mode(kCumsum, cumsum, input, dim, dtype);
  const DType type = accumulated_dtype("cumsum", input, dtype);
  return running_sum(terms_for(input, type), wrap_dim("cumsum", dim, input.dim()), false, type);
}

Tensor cumprod(const Tensor& input, std::int64_t dim, std::optional<DType> dtype) {
  if (has_op_mode()) return call_in_mode(kCumprod, cumprod, input, dim, dtype);
  const DType type = accumulated_dtype("cumprod", input, dtype);
  const int d = wrap_dim("cumprod", dim, input.dim());
  const Tensor factors = terms_for(input, type);
  if (is_complex(type)) return complex_cumprod(factors, d);
  Tensor result = run_scan({Scan::Product, false, d}, factors, type);
  if (!wants_grad(factors)) return result;
  // Nothing is divided, so a zero among the factors is no special case.
  record(kCumprod.node_name, {result}, {factors}, {factors, result}, [d](Backward& b) {
    if (b.grad().numel() <= 1) return b.give(0, b.grad());
    const Tensor x = b.saved(0), grad = to(b.grad(), compute_type(x.dtype()));
    const Tensor before = cat({ones_like(narrow(x, d, 0, 1)), all_but_last(b.saved(1), d)}, d);
    b.give(0, before * recurrence(grad, all_but_first(x, d), d, true));
  });
  return result;
}

Tensor logcumsumexp(const Tensor& input, std::int64_t dim) {
  if (has_op_mode()) return call_in_mode(kLogcumsumexp, logcumsumexp, input, dim);
  if (!is_floating(input.dtype())) {
    fail<ErrorKind::NotImplemented>("logcumsumexp: expected a floating dtype, but got ",
                                    input.dtype());
  }
  const int d = wrap_dim("logcumsumexp", dim, input.dim());
  if (input.numel() <= 1) return clone(input);
  const Tensor wide = to(input, compute_type(input.dtype()));
  const Tensor result = logcumsumexp_values(wide, d);
  if (wants_grad(wide)) {
    record(kLogcumsumexp.node_name, {result}, {wide}, {wide},
           [d](Backward& b) { b.give(0, logcumsumexp_gradient(b.grad(), b.saved(0), d)); });
  }
  return to(result, input.dtype());
}

ValuesAndIndices cummax(const Tensor& input, std::int64_t dim) {
  if (has_op_mode()) return call_in_mode(kCummax, cummax, input, dim);
  return running_extreme(kCummax, Scan::Max, input, dim);
}

ValuesAndIndices cummin(const Tensor& input, std::int64_t dim) {
  if (has_op_mode()) return call_in_mode(kCummin, cummin, input, dim);
  return running_extreme(kCummin, Scan::Min, input, dim);
}

Tensor diff(const Tensor& input, std::int64_t n, std::int64_t dim, const Tensor& prepend,
            const Tensor& append) {
  if (input.dim() == 0) fail("diff: expected at least one dimension, but got a 0-d tensor");
  if (n < 0) fail("diff: expected an order that is not negative, but got ", n);
  const int d = wrap_dim("diff", dim, input.dim());
  if (n == 0) return clone(input);
  std::vector<Tensor> parts;
  for (const Tensor& part : {prepend, input, append}) {
    if (!part.defined()) continue;
    if (part.dim() != input.dim()) {
      fail("diff: cannot join shape ", part.sizes(), " to an input of shape ", input.sizes());
    }
    parts.push_back(part);
  }
  Tensor result = parts.size() > 1 ? cat(parts, d) : input;
  for (; n > 0 && result.size(d) > 0; --n) {
    const Tensor later = all_but_first(result, d), earlier = all_but_last(result, d);
    result = result.dtype() == DType::Bool ? later ^ earlier : later - earlier;
  }
  return result;
}

}  // namespace steppe

#include "steppe/ops/reduce/calculus.h"

#include "steppe/ops/detail/layer_parts.h"
#include "steppe/ops/detail/prelude.h"
#include "steppe/ops/reduce/reduce.h"
#include "steppe/ops/reduce/scan.h"
#include "steppe/ops/shape/copy.h"
#include "steppe/ops/shape/join.h"
#include "steppe/ops/shape/view.h"

namespace steppe {

namespace {

// A vector as a view that runs along `dim` of the model.
Tensor laid_along(const char* op, const Tensor& vector, const Tensor& model, int dim) {
  if (vector.dim() != 1 || vector.numel() != model.size(dim)) {
    fail(op, ": expected one coordinate for each of ", model.size(dim), " samples, but got shape ",
         vector.sizes());
  }
  Dims sizes(model.dim(), 1);
  sizes[dim] = vector.numel();
  return view(vector, sizes);
}

Tensor earlier_samples(const Tensor& x, int dim) { return slice(x, dim, 0, -1); }
Tensor later_samples(const Tensor& x, int dim) { return slice(x, dim, 1, INT64_MAX); }

DType calculus_dtype(const Tensor& y, const Tensor& x) {
  const DType dtype = result_type(y, x);
  return is_integer(dtype) ? default_dtype() : dtype;
}

// `total` adds up the trapezoids' areas.
template <class Total>
Tensor integrate(const char* op, const Tensor& y, const Tensor& x, std::int64_t dim, Total total) {
  if (y.dtype() == DType::Bool || x.dtype() == DType::Bool) {
    fail(op, ": not defined for bool tensors");
  }
  if (y.dim() == 0) fail<ErrorKind::Index>(op, ": expected y to have a dimension");
  const int d = wrap_dim(op, dim, y.dim());
  const DType dtype = calculus_dtype(y, x);
  const Tensor samples = to(y, compute_type(dtype));
  const Tensor heights = earlier_samples(samples, d) + later_samples(samples, d);
  if (x.impl().is_number) return to(total(heights, d) * (item(x).to_double() / 2), dtype);
  Tensor at = widened(x.dim() == 1 && y.size(d) > 0 ? laid_along(op, x, y, d) : x);
  while (at.dim() < y.dim()) at = unsqueeze(at, 0);
  return to(total(heights * (later_samples(at, d) - earlier_samples(at, d)), d) / 2, dtype);
}

// Each derivative is that of the parabola through three neighbours, from their two slopes.
Tensor uneven_gradient(const Tensor& y, const Tensor& x, int dim, std::int64_t edge_order) {
  const Tensor widths = diff(x, 1, dim), slopes = diff(y, 1, dim) / widths;
  const Tensor bends =
      diff(slopes, 1, dim) / (earlier_samples(widths, dim) + later_samples(widths, dim));
  const auto end = [dim](const Tensor& line, int place) { return narrow(line, dim, place, 1); };
  Tensor first = end(slopes, 0), last = end(slopes, -1);
  if (edge_order == 2) {
    first = first - end(bends, 0) * end(widths, 0);
    last = last + end(bends, -1) * end(widths, -1);
  }
  return cat({first, earlier_samples(slopes, dim) + bends * earlier_samples(widths, dim), last},
             dim);
}

Tensor even_gradient(const Tensor& y, const Tensor& step, int dim, std::int64_t edge_order) {
  const auto at = [&](int place) { return narrow(y, dim, place, 1); };
  // Each rise is over two steps.
  const auto from_end = [&](int end, int way) {
    const Tensor rise = at(end + way) - at(end);
    return edge_order == 1 ? rise * (2 * way) : (rise * 4 - (at(end + 2 * way) - at(end))) * way;
  };
  const Tensor middle = slice(y, dim, 2, INT64_MAX) - slice(y, dim, 0, -2);
  const Tensor rises = cat({from_end(0, 1), middle, from_end(-1, -1)}, dim);
  return step.impl().is_number ? div_(rises, item(step).to_double() * 2) : rises / (step * 2);
}

}  // namespace

Tensor trapezoid(const Tensor& y, const TensorOrScalar& x, std::int64_t dim) {
  // With even spacing, only the two ends have another weight.
  if (x.tensor().impl().is_number && is_float32_or_64(y.dtype()) && y.dim() > 0) {
    if (const int d = wrap_dim("trapezoid", dim, y.dim()); y.size(d) > 2) {
      const Tensor ends = select(y, d, 0) + select(y, d, -1);
      return add(sum(slice(y, d, 1, -1), {d}), ends, 0.5) * x.tensor();
    }
  }
  return integrate("trapezoid", y, x.tensor(), dim,
                   [](const Tensor& areas, int d) { return sum(areas, {d}); });
}

Tensor cumulative_trapezoid(const Tensor& y, const TensorOrScalar& x, std::int64_t dim) {
  return integrate("cumulative_trapezoid", y, x.tensor(), dim,
                   [](const Tensor& areas, int d) { return cumsum(areas, d); });
}

Tensor gradient(const Tensor& input, std::int64_t dim, const TensorOrScalar& spacing,
                std::int64_t edge_order) {
  const char* op = "gradient";
  if (is_bool_or_uint8(input.dtype())) fail(op, ": not defined for ", input.dtype(), " tensors");
  if (edge_order != 1 && edge_order != 2) {
    fail(op, ": expected an edge_order of 1 or 2, but got ", edge_order);
  }
  const int d = wrap_dim(op, dim, input.dim());
  if (input.size(d) <= edge_order) {
    fail(op, ": expected more than ", edge_order, " samples along dimension ", d,
         ", but got shape ", input.sizes());
  }
  const Tensor& x = spacing.tensor();
  const DType dtype = calculus_dtype(input, x);
  const Tensor y = to(input, compute_type(dtype));
  if (x.dim() == 0) return to(even_gradient(y, x, d, edge_order), dtype);
  return to(uneven_gradient(y, widened(laid_along(op, x, y, d)), d, edge_order), dtype);
}

}  // namespace steppe

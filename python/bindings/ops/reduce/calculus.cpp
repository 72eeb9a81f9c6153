#include "steppe/ops/reduce/calculus.h"

#include "bindings/runtime/arguments.h"
#include "bindings/runtime/binder.h"

namespace steppe::python {
namespace {

std::vector<Tensor> partial_derivatives(const Tensor& input, nb::handle spacing, nb::handle dim,
                                        std::int64_t edge_order) {
  detail::Dims dims;
  for (int d = 0; dim.is_none() && d < input.dim(); ++d) dims.push_back(d);
  if (!dim.is_none() && !read_ints(dim.ptr(), dims)) {
    detail::fail<ErrorKind::Type>("gradient: expected dim to be integers, but got ",
                                  nb::repr(dim).c_str());
  }
  detail::dim_mask("gradient", dims, input.dim());
  const bool is_list = PyList_Check(spacing.ptr()) || PyTuple_Check(spacing.ptr());
  if (is_list && nb::len(spacing) != dims.size()) {
    detail::fail("gradient: expected a spacing for each of ", dims.size(), " dimensions, but got ",
                 nb::len(spacing));
  }
  std::vector<Tensor> results(dims.size());
  for (std::size_t i = 0; i < dims.size(); ++i) {
    const nb::object given = is_list ? nb::object(spacing[i]) : nb::borrow(spacing);
    TensorOrScalar step = 1;
    if (!spacing.is_none() && !nb::try_cast(given, step)) {
      detail::fail<ErrorKind::Type>(
          "gradient: expected spacing to hold numbers or tensors, but got ",
          nb::repr(given).c_str());
    }
    results[i] = gradient(input, dims[i], step, edge_order);
  }
  return results;
}

}  // namespace

STEPPE_BINDINGS(bind) {
  const auto integral = [&](const char* name, decltype(&trapezoid) op, const char* doc) {
    bind.function(
        name,
        [op](const Tensor& y, const Tensor& x, std::int64_t dim) {
          return x.defined() ? op(y, x, dim) : op(y, 1, dim);
        },
        "y"_a, "x"_a = nb::none(), nb::kw_only(), "dim"_a = -1, doc);
    bind.function(
        name, [op](const Tensor& y, Scalar dx, std::int64_t dim) { return op(y, dx, dim); }, "y"_a,
        nb::kw_only(), "dx"_a, "dim"_a = -1);
  };
  integral("trapezoid", trapezoid, "The trapezoid rule, for samples at `x` or `dx` apart.");
  integral("trapz", trapezoid, "The same as `trapezoid`.");
  integral("cumulative_trapezoid", cumulative_trapezoid, "`trapezoid` up to each later sample.");
  bind.function("gradient", partial_derivatives, "input"_a, nb::kw_only(), "spacing"_a = nb::none(),
                "dim"_a = nb::none(), "edge_order"_a = 1,
                "The derivative along each dimension, by central differences.");
}

}  // namespace steppe::python

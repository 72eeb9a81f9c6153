#include "steppe/ops/linalg/linalg.h"

#include <nanobind/stl/string_view.h>
#include <nanobind/stl/variant.h>

#include "bindings/runtime/binder.h"
#include "bindings/runtime/interpreter.h"
#include "steppe/ops/linalg/contraction.h"
#include "steppe/ops/linalg/distance.h"
#include "steppe/ops/reduce/reduce.h"

namespace steppe::python {
namespace {

using detail::fail;
using std::int64_t;

using Order = std::variant<double, std::string_view>;

Tensor matrix_norm_of(const Tensor& input, const Order& order, IntList dims, bool keepdim,
                      std::optional<DType> dtype) {
  const auto* name = std::get_if<std::string_view>(&order);
  if (!name) return linalg::matrix_norm(input, std::get<double>(order), dims, keepdim, dtype);
  if (*name == "nuc") return linalg::nuclear_norm(input, dims, keepdim, dtype);
  if (*name != "fro") fail("linalg.matrix_norm: there is no order '", *name, "'");
  return linalg::matrix_norm(input, {}, dims, keepdim, dtype);
}

Tensor cond_of(const Tensor& input, const std::optional<Order>& order) {
  if (!order) return linalg::cond(input);
  const auto* name = std::get_if<std::string_view>(&*order);
  if (!name) return linalg::cond(input, std::get<double>(*order));
  if (*name == "nuc") return linalg::nuclear_cond(input);
  if (*name != "fro") fail<ErrorKind::Value>("linalg.cond: there is no order '", *name, "'");
  return linalg::cond(input, std::nullopt);
}

Tensor norm_of(const Tensor& input, const std::optional<Order>& order, IntList dims, bool keepdim,
               std::optional<DType> dtype) {
  const int64_t count = dims.empty() ? input.dim() : std::ssize(dims);
  if ((order || !dims.empty()) && count != 1 && count != 2) {
    fail("linalg.norm: expected one or two dimensions, but got ", count);
  }
  if (!order) return norm(input, 2, dims, keepdim, dtype);
  if (const auto* p = std::get_if<double>(&*order); p && count == 1) {
    return norm(input, *p, dims, keepdim, dtype);
  }
  return matrix_norm_of(input, *order, dims.empty() ? IntList{0, 1} : dims, keepdim, dtype);
}

Tensor einsum_of(std::string_view equation, const nb::args& arguments) {
  const bool is_packed = arguments.size() == 1 && !is_tensor(arguments[0].ptr());
  std::vector<Tensor> operands;
  if (!read_tensors(is_packed ? arguments[0].ptr() : arguments.ptr(), operands)) {
    fail<ErrorKind::Type>("einsum: expected tensors as the operands");
  }
  if (operands.empty()) fail<ErrorKind::Value>("einsum: expected operands, but got none");
  return einsum(equation, operands);
}

Tensor tensordot_of_last(const Tensor& a, const Tensor& b, int64_t count) {
  if (count < 0 || count > a.dim() || count > b.dim()) {
    fail("tensordot: cannot sum over ", count, " dimensions of shapes ", a.sizes(), " and ",
         b.sizes());
  }
  detail::Dims a_dims, b_dims;
  for (int64_t d = 0; d < count; ++d) {
    a_dims.push_back(d - count);
    b_dims.push_back(d);
  }
  return tensordot(a, b, a_dims, b_dims);
}

Tensor tensordot_of_pairs(const Tensor& a, const Tensor& b,
                          const nb::typed<nb::sequence, nb::object>& dims) {
  detail::Dims a_dims, b_dims;
  if (nb::len(dims) != 2 || !read_ints(dims[0].ptr(), a_dims) ||
      !read_ints(dims[1].ptr(), b_dims)) {
    fail("tensordot: expected dims to be a number or two lists of dimensions");
  }
  return tensordot(a, b, a_dims, b_dims);
}

Tensor cdist_by_name(const Tensor& x1, const Tensor& x2, double p, std::string_view mode) {
  if (mode == "use_mm_for_euclid_dist_if_necessary") return cdist(x1, x2, p);
  if (mode == "use_mm_for_euclid_dist") return cdist(x1, x2, p, DistanceMode::Product);
  if (mode == "donot_use_mm_for_euclid_dist") return cdist(x1, x2, p, DistanceMode::Differences);
  fail<ErrorKind::Value>("cdist: there is no compute_mode '", mode, "'");
}

Tensor cross_along_first_fit(const Tensor& input, const Tensor& other, std::optional<int64_t> dim) {
  for (int64_t d = 0; !dim && d < input.dim(); ++d) {
    if (input.size(d) == 3) dim = d;
  }
  if (!dim) fail("cross: expected a dimension of size 3, but got shape ", input.sizes());
  return linalg::cross(input, other, *dim);
}

}  // namespace

STEPPE_BINDINGS(bind) {
  constexpr const char* kInverse = "The inverse of each matrix. Raises LinAlgError if singular.";
  constexpr const char* kDeterminant = "The determinant of each matrix.";
  nb::module_& module = bind.module_of(Space::Linalg);
  module.attr("LinAlgError") = nb::handle(linalg_error_type());
  module
      .def("cholesky", &linalg::cholesky, "input"_a, nb::kw_only(), "upper"_a = false,
           "The triangular L with input = L @ L.mT, or U with input = U.mT @ U. Raises LinAlgError "
           "unless the input is positive-definite.")
      .def("_cholesky_ex",
           [](const Tensor& input, bool upper, bool check_errors) {
             const auto [factor, info] = linalg::cholesky_ex(input, upper, check_errors);
             return std::pair(factor, info);
           })
      .def("solve_triangular", &linalg::solve_triangular, "input"_a, "B"_a, nb::kw_only(),
           "upper"_a, "left"_a = true, "unitriangular"_a = false,
           "X with input @ X = B, or X @ input = B if not `left`. Reads only one triangle.")
      .def("solve", &linalg::solve, "A"_a, "B"_a, nb::kw_only(), "left"_a = true,
           "X with A @ X = B, or X @ A = B if not `left`. Raises LinAlgError if A is singular.")
      .def("inv", &linalg::inv, "A"_a, kInverse)
      .def("det", &linalg::det, "A"_a, kDeterminant)
      .def("vector_norm", &norm, "x"_a, "ord"_a = 2, "dim"_a = nb::none(), "keepdim"_a = false,
           nb::kw_only(), "dtype"_a = nb::none(), "The vector norm over `dim`, or over all.")
      .def("matrix_norm", &matrix_norm_of, "input"_a, "ord"_a = "fro",
           "dim"_a = nb::make_tuple(-2, -1), "keepdim"_a = false, nb::kw_only(),
           "dtype"_a = nb::none(),
           "The norm of each matrix. `ord` is 'fro', 'nuc', or 1, 2 or inf with either sign.")
      .def("cond", &cond_of, "input"_a, "p"_a = nb::none(),
           "The norm of each matrix times that of its inverse. By default, the 2-norm.")
      .def("norm", &norm_of, "input"_a, "ord"_a = nb::none(), "dim"_a = nb::none(),
           "keepdim"_a = false, nb::kw_only(), "dtype"_a = nb::none(),
           "`vector_norm` over one dimension, or `matrix_norm` over two. By default, the 2-norm of "
           "all the elements.")
      .def("cross", &linalg::cross, "input"_a, "other"_a, nb::kw_only(), "dim"_a = -1,
           "The cross product of the vectors of 3 elements along `dim`.");

  bind.function_and_method("inverse", &linalg::inv, "input"_a, kInverse);
  bind.function_and_method("det", &linalg::det, "input"_a, kDeterminant);
  bind.function_and_method("cholesky_solve", &linalg::cholesky_solve, "input"_a, "input2"_a,
                           "upper"_a = false,
                           "X with A @ X = input, where `input2` is the Cholesky factor of A.");
  bind.function_and_method(
      "cross", &cross_along_first_fit, "input"_a, "other"_a, "dim"_a = nb::none(),
      "The cross product along `dim`, or along the first dimension of size 3.");
  bind.as(OpKind::Computes)
      .function("einsum", &einsum_of, "equation"_a, "operands"_a,
                "Sums products over the indices that the result lacks, as in 'bij,bjk->bik'.");
  bind.function("tensordot", &tensordot_of_last, "a"_a, "b"_a, "dims"_a = 2,
                "Sums products over the last `dims` dimensions of `a` and the first of `b`.");
  bind.function("tensordot", &tensordot_of_pairs, "a"_a, "b"_a, "dims"_a,
                "Sums products over two lists of dimensions.");
  bind.function("cdist", &cdist_by_name, "x1"_a, "x2"_a, "p"_a = 2.0,
                "compute_mode"_a = "use_mm_for_euclid_dist_if_necessary",
                "The p-norm distance between each row of `x1` and each row of `x2`.");
}

}  // namespace steppe::python

#include "steppe/ops/linalg/factorizations.h"

#include <nanobind/stl/string_view.h>

#include "bindings/runtime/binder.h"
#include "steppe/backend/cpu/runtime/lapack.h"
#include "steppe/ops/detail/in_mode.h"
#include "steppe/ops/linalg/functions.h"
#include "steppe/ops/linalg/linalg.h"
#include "steppe/ops/reduce/reduce.h"
#include "steppe/ops/shape/copy.h"
#include "steppe/ops/shape/diagonal.h"
#include "steppe/ops/shape/factory.h"
#include "steppe/ops/shape/pad.h"
#include "steppe/ops/shape/view.h"

namespace steppe::python {
namespace {

using detail::call_in_mode;
using detail::fail;
using detail::has_op_mode;
using detail::operand_in_mode;
using std::int64_t;
using OptionalName = std::optional<std::string_view>;

template <class... Tensors>
nb::object linalg_result(const char* type, const Tensors&... fields) {
  static nb::handle module;  // the GIL guards it, where a static's own lock could deadlock
  if (!module) module = nb::module_::import_("steppe._linalg_results").release();
  return module.attr(type)(fields...);
}

// Importing the package would load the library, and make its names visible to every other.
void offer_packaged_lapack() {
  const nb::object encode = nb::module_::import_("os").attr("fsencode");
  for (const nb::handle folder : nb::module_::import_("sys").attr("path")) {
    if (!nb::isinstance<nb::str>(folder)) continue;
    const std::string path = nb::bytes(encode(folder)).c_str();
    if (!path.starts_with('/')) continue;
    detail::cpu::add_lapack_candidate(path + "/scipy_openblas32/lib/libscipy_openblas.so");
  }
}

void refuse_svd_driver(const char* op, OptionalName driver) {
  if (driver)
    fail(op, ": driver= chooses among CUDA's routines, but got '", *driver, "' on the CPU");
}

bool names_upper(const char* op, std::string_view uplo) {
  if (uplo == "U" || uplo == "u") return true;
  if (uplo != "L" && uplo != "l")
    fail(op, ": expected UPLO to be 'L' or 'U', but got '", uplo, "'");
  return false;
}

void require_pivoting(const char* op, bool pivot) {
  if (!pivot) fail(op, ": pivot=False is not implemented on the CPU");
}

nb::object svd_with_v(const Tensor& input, bool some, bool compute_uv) {
  if (compute_uv) {
    const auto [u, s, vh] = linalg::svd(input, !some);
    return linalg_result("SvdWithV", u, s, transpose(vh, -1, -2));
  }
  const Tensor s = linalg::svdvals(input);
  const auto zero_square = [&](int64_t n) {
    detail::Dims sizes(input.sizes());
    sizes[sizes.size() - 2] = sizes.back() = n;
    return zeros(sizes, {s.dtype(), input.device()});
  };
  return linalg_result("SvdWithV", zero_square(input.size(-2)), s, zero_square(input.size(-1)));
}

nb::object lowrank_with_v(const Tensor& a, std::optional<int64_t> q, std::optional<int64_t> niter,
                          const Tensor& mean) {
  const auto [u, s, vh] =
      linalg::svd_lowrank(mean.defined() ? a - mean : a, q.value_or(6), niter.value_or(2));
  return nb::make_tuple(u, s, transpose(vh, -1, -2));
}

nb::object pca_lowrank(const Tensor& a, std::optional<int64_t> q, bool center, int64_t niter) {
  const int64_t most = std::min(a.size(-2), a.size(-1));
  if (q > most) fail<ErrorKind::Value>("pca_lowrank: expected q up to ", most, ", but got ", *q);
  return lowrank_with_v(a, q.value_or(std::min<int64_t>(most, 6)), niter,
                        center ? mean(a, {-2}, true) : Tensor());
}

nb::object qr_by_mode(const Tensor& a, std::string_view mode) {
  using enum linalg::QrMode;
  if (mode != "reduced" && mode != "complete" && mode != "r") {
    fail("linalg.qr: expected mode to be 'reduced', 'complete' or 'r', but got '", mode, "'");
  }
  const auto [q, r] = linalg::qr(a, mode == "r" ? OnlyR : mode == "complete" ? Complete : Reduced);
  return linalg_result("Qr", q, r);
}

nb::object lstsq_by_driver(const Tensor& a, const Tensor& b, std::optional<double> rcond,
                           OptionalName name) {
  using enum linalg::LstsqDriver;
  for (const auto& [known, driver] :
       {std::pair("gels", Gels), {"gelsy", Gelsy}, {"gelsd", Gelsd}, {"gelss", Gelss}}) {
    if (name.value_or("gelsy") != known) continue;
    const auto [solution, residuals, rank, values] = linalg::lstsq(a, b, rcond, driver);
    return linalg_result("Lstsq", solution, residuals, rank, values);
  }
  fail("linalg.lstsq: expected driver to be gels, gelsy, gelsd or gelss, but got '", *name, "'");
}

Tensor pinverse(const Tensor& input, double rcond) {
  if (has_op_mode()) return call_in_mode({"pinverse"}, pinverse, input, rcond);
  return linalg::pinv(input, {}, rcond);
}

Tensor solve_by_lu(const Tensor& b, const Tensor& factors, const Tensor& pivots) {
  if (has_op_mode()) return call_in_mode({"lu_solve"}, solve_by_lu, b, factors, pivots);
  return linalg::lu_solve(factors, pivots, b);
}

nb::object triangular_solve(const Tensor& b, const Tensor& a, bool upper, bool transposed,
                            bool unitriangular) {
  if (has_op_mode())
    return call_in_mode({"triangular_solve"}, triangular_solve, b, a, upper, transposed,
                        unitriangular);
  const Tensor x = linalg::solve_triangular(transposed ? transpose(a, -1, -2) : a, b,
                                            upper != transposed, true, unitriangular);
  detail::Dims sizes(x.sizes());
  sizes.back() = a.size(-1);
  return linalg_result("TriangularSolution", x, clone(expand(a, sizes)));
}

void bind_spectral(Binder& bind) {
  bind.module_of(Space::Linalg)
      .def(
          "svd",
          [](const Tensor& a, bool full_matrices, OptionalName driver) {
            refuse_svd_driver("linalg.svd", driver);
            const auto [u, s, vh] = linalg::svd(a, full_matrices);
            return linalg_result("Svd", u, s, vh);
          },
          "A"_a, "full_matrices"_a = true, nb::kw_only(), "driver"_a = nb::none(),
          "(U, S, Vh) with A = U @ diag(S) @ Vh. The singular values descend.")
      .def(
          "svdvals",
          [](const Tensor& a, OptionalName driver) {
            refuse_svd_driver("linalg.svdvals", driver);
            return linalg::svdvals(a);
          },
          "A"_a, nb::kw_only(), "driver"_a = nb::none(), "The singular values, descending.")
      .def(
          "eigh",
          [](const Tensor& input, std::string_view uplo) {
            const auto [values, vectors] = linalg::eigh(input, names_upper("linalg.eigh", uplo));
            return linalg_result("Eigenpairs", values, vectors);
          },
          "input"_a, "UPLO"_a = "L",
          "The ascending eigenvalues and the eigenvectors of symmetric matrices, from one "
          "triangle.")
      .def(
          "eigvalsh",
          [](const Tensor& input, std::string_view uplo) {
            return linalg::eigvalsh(input, names_upper("linalg.eigvalsh", uplo));
          },
          "input"_a, "UPLO"_a = "L", "The eigenvalues of `eigh`.")
      .def(
          "eig",
          [](const Tensor& input) {
            const auto [values, vectors] = linalg::eig(input);
            return linalg_result("Eigenpairs", values, vectors);
          },
          "input"_a, "The complex eigenvalues and eigenvectors of square matrices.")
      .def("eigvals", &linalg::eigvals, "input"_a, "The eigenvalues of `eig`.")
      .def("matrix_sqrth", &linalg::matrix_sqrth, "input"_a,
           "The symmetric square root of positive-definite matrices, from the lower triangle.")
      .def(
          "polar",
          [](const Tensor& a) {
            const auto [u, h] = linalg::polar(a);
            return linalg_result("Polar", u, h);
          },
          "A"_a, "(U, H) with A = U @ H, where U has orthonormal columns and H is symmetric.");
  bind.function_and_method("svd", &svd_with_v, "input"_a, "some"_a = true, "compute_uv"_a = true,
                           "(U, S, V) with input = U @ diag(S) @ V.mT.");
  bind.function("svd_lowrank", &lowrank_with_v, "A"_a, "q"_a.none() = 6, "niter"_a.none() = 2,
                "M"_a = nb::none(),
                "About the first `q` columns of `svd(A - M)`, from a random subspace.");
  bind.function("pca_lowrank", &pca_lowrank, "A"_a, "q"_a = nb::none(), "center"_a = true,
                "niter"_a = 2, "`svd_lowrank` after the mean of each column is subtracted.");
}

void bind_least_squares(Binder& bind) {
  constexpr const char* kProduct = "The first columns of the product of `geqrf`'s reflectors.";
  const auto pinv_by_rcond = [](const Tensor& input, const TensorOrScalar& rcond, bool hermitian) {
    return linalg::pinv(input, {}, rcond, hermitian);
  };
  bind.module_of(Space::Linalg)
      .def("qr", &qr_by_mode, "A"_a, "mode"_a = "reduced",
           "(Q, R) with A = Q @ R. `mode` is 'reduced', 'complete', or 'r' for an empty Q.")
      .def("householder_product", &linalg::householder_product, "input"_a, "tau"_a, kProduct)
      .def("lstsq", &lstsq_by_driver, "input"_a, "b"_a, "rcond"_a = nb::none(), nb::kw_only(),
           "driver"_a = nb::none(), "The shortest X that brings input @ X nearest to `b`.")
      .def("pinv", &linalg::pinv, "input"_a, nb::kw_only(), "atol"_a = nb::none(),
           "rtol"_a = nb::none(), "hermitian"_a = false,
           "The pseudo-inverse. Singular values up to max(atol, rtol * the largest) count as zero.")
      .def("pinv", pinv_by_rcond, "input"_a, "rcond"_a, "hermitian"_a = false,
           "`rcond` is another name for `rtol`.")
      .def("matrix_rank", &linalg::matrix_rank, "input"_a, nb::kw_only(), "atol"_a = nb::none(),
           "rtol"_a = nb::none(), "hermitian"_a = false,
           "The number of singular values above max(atol, rtol * the largest).")
      .def(
          "matrix_rank",
          [](const Tensor& input, const TensorOrScalar& tol, bool hermitian) {
            return linalg::matrix_rank(input, tol, 0.0, hermitian);
          },
          "input"_a, "tol"_a, "hermitian"_a = false, "The number of singular values above `tol`.");
  bind.function_and_method("pinverse", &pinverse, "input"_a, "rcond"_a = 1e-15,
                           "`linalg.pinv` with `rtol=rcond`.");
  bind.function_and_method(
      "qr",
      [](const Tensor& input, bool some) {
        return qr_by_mode(input, some ? "reduced" : "complete");
      },
      "input"_a, "some"_a = true, "`linalg.qr`, reduced if `some` and otherwise complete.");
  bind.function_and_method(
      "geqrf",
      [](const Tensor& input) {
        const auto [a, tau] = linalg::geqrf(input);
        return linalg_result("Reflectors", a, tau);
      },
      "input"_a, "QR in LAPACK's form: R with reflectors below its diagonal, and their scales.");
  bind.function_and_method("orgqr", &linalg::householder_product, "input"_a, "input2"_a, kProduct);
  bind.function_and_method("ormqr", &linalg::ormqr, "input"_a, "input2"_a, "input3"_a,
                           "left"_a = true, "transpose"_a = false,
                           "Multiplies `input3` by the Q that `geqrf`'s results stand for.");
}

void bind_elimination(Binder& bind) {
  bind.module_of(Space::Linalg)
      .def(
          "lu",
          [](const Tensor& a, bool pivot) {
            require_pivoting("linalg.lu", pivot);
            const auto [p, l, u] = linalg::lu(a);
            return linalg_result("Plu", p, l, u);
          },
          "A"_a, nb::kw_only(), "pivot"_a = true, "(P, L, U) with A = P @ L @ U.")
      .def(
          "lu_factor",
          [](const Tensor& a, bool pivot) {
            require_pivoting("linalg.lu_factor", pivot);
            const auto [factors, pivots, info] = linalg::lu_factor_ex(a, true);
            return linalg_result("Lu", factors, pivots);
          },
          "A"_a, nb::kw_only(), "pivot"_a = true,
          "(LU, pivots) for `lu_solve`. Raises LinAlgError on a zero pivot.")
      .def(
          "lu_factor_ex",
          [](const Tensor& a, bool pivot, bool check_errors) {
            require_pivoting("linalg.lu_factor_ex", pivot);
            const auto [factors, pivots, info] = linalg::lu_factor_ex(a, check_errors);
            return linalg_result("LuAndInfo", factors, pivots, info);
          },
          "A"_a, nb::kw_only(), "pivot"_a = true, "check_errors"_a = false,
          "`lu_factor` that reports a zero pivot in `info`.")
      .def("lu_solve", &linalg::lu_solve, "LU"_a, "pivots"_a, "B"_a, nb::kw_only(), "left"_a = true,
           "adjoint"_a = false, "`solve` from the results of `lu_factor`.")
      .def(
          "ldl_factor",
          [](const Tensor& input, bool /*hermitian*/) {
            const auto [factors, pivots, info] = linalg::ldl_factor_ex(input, true);
            return linalg_result("Ldl", factors, pivots);
          },
          "input"_a, nb::kw_only(), "hermitian"_a = false,
          "(LD, pivots) of real symmetric matrices, which are Hermitian too, for `ldl_solve`.")
      .def(
          "ldl_factor_ex",
          [](const Tensor& input, bool /*hermitian*/, bool check_errors) {
            const auto [factors, pivots, info] = linalg::ldl_factor_ex(input, check_errors);
            return linalg_result("LdlAndInfo", factors, pivots, info);
          },
          "input"_a, nb::kw_only(), "hermitian"_a = false, "check_errors"_a = false,
          "`ldl_factor` that reports a zero pivot in `info`.")
      .def(
          "ldl_solve",
          [](const Tensor& factors, const Tensor& pivots, const Tensor& b, bool /*hermitian*/) {
            return linalg::ldl_solve(factors, pivots, b);
          },
          "LD"_a, "pivots"_a, "B"_a, nb::kw_only(), "hermitian"_a = false,
          "`solve` from the results of `ldl_factor`.")
      .def(
          "inv_ex",
          [](const Tensor& a, bool check_errors) {
            const auto [inverse, info] = linalg::inv_ex(a, check_errors);
            return linalg_result("InverseAndInfo", inverse, info);
          },
          "A"_a, nb::kw_only(), "check_errors"_a = false,
          "`inv` that reports a zero pivot in `info`.")
      .def(
          "solve_ex",
          [](const Tensor& a, const Tensor& b, bool left, bool check_errors) {
            const auto [x, info] = linalg::solve_ex(a, b, left, check_errors);
            return linalg_result("ResultAndInfo", x, info);
          },
          "A"_a, "B"_a, nb::kw_only(), "left"_a = true, "check_errors"_a = false,
          "`solve` that reports a zero pivot in `info`.");
  bind.function_and_method(
      "lu",
      [](const Tensor& a, bool pivot, bool get_infos) -> nb::object {
        require_pivoting("lu", pivot);
        const auto [factors, pivots, info] = linalg::lu_factor_ex(operand_in_mode({"lu"}, a));
        return get_infos ? nb::make_tuple(factors, pivots, info) : nb::make_tuple(factors, pivots);
      },
      "A"_a, "pivot"_a = true, "get_infos"_a = false,
      "`linalg.lu_factor_ex`, with its `info` only if `get_infos`.");
  bind.function_and_method("lu_solve", &solve_by_lu, "input"_a, "LU_data"_a, "LU_pivots"_a,
                           "`linalg.lu_solve`, with the right-hand sides first.");
  bind.function(
      "lu_unpack",
      [](const Tensor& factors, const Tensor& pivots, bool unpack_data, bool unpack_pivots) {
        const auto [p, l, u] = linalg::lu_unpack(factors, pivots, unpack_data, unpack_pivots);
        return linalg_result("Plu", p, l, u);
      },
      "LU_data"_a, "LU_pivots"_a, "unpack_data"_a = true, "unpack_pivots"_a = true,
      "(P, L, U) from the results of `linalg.lu_factor`.");
  bind.function_and_method("triangular_solve", &triangular_solve, "input"_a, "A"_a,
                           "upper"_a = true, "transpose"_a = false, "unitriangular"_a = false,
                           "X with A @ X = input, from one triangle of A, and a copy of A.");
  bind.function_and_method("cholesky_inverse", &linalg::cholesky_inverse, "input"_a,
                           "upper"_a = false,
                           "The inverse of the matrix that has this Cholesky factor.");
}

void bind_matrix_functions(Binder& bind) {
  constexpr const char* kSlogdet = "The sign of each determinant, and the log of its magnitude.";
  const auto slogdet = [](const Tensor& a) {
    const auto [sign, logabsdet] = linalg::slogdet(a);
    return linalg_result("SignAndLog", sign, logabsdet);
  };
  bind.function_and_method("slogdet", slogdet, "input"_a, kSlogdet);
  bind.function_and_method("logdet", &linalg::logdet, "input"_a,
                           "The log of each determinant, or NaN if it is negative.");
  bind.function_and_method("matrix_exp", &linalg::matrix_exp, "input"_a,
                           "The exponential of each square matrix.");
  bind.function_and_method("matrix_power", &linalg::matrix_power, "input"_a, "n"_a,
                           "The n-th power of each matrix, or of its inverse if n is negative.");
  bind.reexport(Space::Linalg, "matrix_exp");
  bind.reexport(Space::Linalg, "matrix_power");
  bind.function(
      "vander",
      [](const Tensor& x, std::optional<int64_t> columns, bool increasing) {
        if (x.dim() != 1) fail("vander: expected a vector, but got shape ", x.sizes());
        const Tensor powers = linalg::vander(x, columns);
        return increasing ? powers : flip(powers, {1});
      },
      "x"_a, "N"_a = nb::none(), "increasing"_a = false,
      "The powers of each element, from N - 1 down to 0 unless `increasing`.");
  bind.module_of(Space::Linalg)
      .def("slogdet", slogdet, "A"_a, kSlogdet)
      .def("multi_dot", &linalg::multi_dot, "tensors"_a,
           "Multiplies matrices in the cheapest order. The first and the last may be vectors.")
      .def("vecdot", &linalg::vecdot, "x"_a, "y"_a, nb::kw_only(), "dim"_a = -1,
           "The dot product of the vectors along `dim`.")
      .def("vander", &linalg::vander, "x"_a, nb::kw_only(), "N"_a = nb::none(),
           "The powers of each element from 0 to N - 1, along a new last dimension.")
      .def("diagonal", &diagonal, "A"_a, nb::kw_only(), "offset"_a = 0, "dim1"_a = -2,
           "dim2"_a = -1, "A view of the diagonal of each matrix.")
      .def("tensorinv", &linalg::tensorinv, "input"_a, "ind"_a = 2,
           "The inverse under `tensordot` over the first `ind` dimensions.")
      .def("tensorsolve", &linalg::tensorsolve, "input"_a, "other"_a, "dims"_a = nb::none(),
           "X with tensordot(input, X, X.ndim) = other, after `dims` have moved to the end.");
}

}  // namespace

STEPPE_BINDINGS(bind) {
  offer_packaged_lapack();
  bind_spectral(bind);
  bind_least_squares(bind);
  bind_elimination(bind);
  bind_matrix_functions(bind);
}

}  // namespace steppe::python

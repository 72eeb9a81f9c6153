#include "steppe/ops/linalg/matmul.h"

#include <utility>

#include "steppe/backend/calls/matmul.h"
#include "steppe/dispatch/allocate.h"
#include "steppe/dispatch/launch.h"
#include "steppe/dispatch/op.h"
#include "steppe/graph/graph.h"
#include "steppe/ops/detail/complex_support.h"
#include "steppe/ops/detail/prelude.h"
#include "steppe/ops/elementwise/complex.h"
#include "steppe/ops/elementwise/elementwise.h"
#include "steppe/ops/linalg/complex_product.h"
#include "steppe/ops/shape/view.h"

namespace steppe {
namespace {

constexpr Op kMm{"mm", "MmBackward0"};
constexpr Op kBmm{"bmm", "BmmBackward0"};
constexpr Op kMv{"mv", "MvBackward0"};
constexpr Op kDot{"dot", "DotBackward0"};
constexpr Op kAddmm{"addmm", "AddmmBackward0"};
constexpr Op kAddmv{"addmv", "AddmvBackward0"};
constexpr Op kBaddbmm{"baddbmm", "BaddbmmBackward0"};
constexpr Op kMatmul{"matmul", "MmBackward0"};
constexpr Op kBatchedMatmul{"matmul", "BmmBackward0"};
constexpr Op kLinear{"linear", "AddmmBackward0"};

// A matrix, or a batch of them, that a product may read transposed.
struct Factor {
  const Tensor& tensor;
  bool transposed = false;

  Factor flipped() const { return {tensor, !transposed}; }
  Tensor view() const { return transposed ? transpose(tensor, -1, -2) : tensor; }
  int64_t rows() const { return tensor.sizes()[tensor.dim() - (transposed ? 1 : 2)]; }
  int64_t columns() const { return flipped().rows(); }
  IntList batch() const { return tensor.sizes().first(tensor.dim() - 2); }
};

struct Scaling {
  double alpha = 1;
  double beta = 1;
};

bool is_column_major(const Tensor& tensor) {
  return !tensor.is_contiguous() && tensor.strides()[tensor.dim() - 2] == 1;
}

Tensor allocate_product(const char* op, Factor a, Factor b, bool column_major) {
  Dims sizes(a.batch());
  if (b.tensor.dim() > 2) broadcast_into(op, sizes, b.batch());
  const std::size_t row_dim = sizes.size();
  sizes.push_back(a.rows());
  sizes.push_back(b.columns());
  if (!column_major) return allocate(sizes, a.tensor.dtype(), a.tensor.device());
  Dims strides = contiguous_strides(sizes);
  strides[row_dim] = 1;
  strides[row_dim + 1] = a.rows() > 0 ? a.rows() : 1;
  return allocate(sizes, strides, a.tensor.dtype(), a.tensor.device());
}

Tensor multiply_into(const char* node, Tensor result, Factor a, Factor b, const Tensor& addend = {},
                     Scaling scaling = {});

// The rows of a whole batch as one matrix.
Tensor stacked_rows(Factor factor) {
  int64_t rows = factor.rows();
  for (const int64_t size : factor.batch()) rows *= size;
  return reshape(factor.view(), {rows, factor.columns()});
}

// How a factor was given, and so how its gradient is laid out.
struct FactorForm {
  explicit FactorForm(Factor factor)
      : transposed(factor.transposed),
        column_major(is_column_major(factor.tensor)),
        batched(factor.tensor.dim() > 2) {}

  // The gradient of a factor that would be x @ y had it been given untransposed.
  Tensor gradient(Factor x, Factor y, double alpha) const {
    return transposed ? product(y.flipped(), x.flipped(), alpha) : product(x, y, alpha);
  }

  Tensor product(Factor x, Factor y, double alpha) const {
    if (!batched && x.tensor.dim() > 2) {
      // A matrix that a batch shares sums over the batch inside the product.
      return product({stacked_rows(x.flipped()), true}, {stacked_rows(y)}, alpha);
    }
    return multiply_into(kMm.node_name, allocate_product("matmul", x, y, column_major), x, y, {},
                         {.alpha = alpha});
  }

  bool transposed;
  bool column_major;
  bool batched;
};

void compute_product(const Tensor& result, Factor a, Factor b, const Tensor& addend,
                     Scaling scaling) {
  if (is_complex(result.dtype())) [[unlikely]] {
    const NoGrad no_grad;
    multiply_complex(result, a.view(), b.view());
    if (scaling.alpha != 1) mul_(result, scaling.alpha);
    if (addend.defined()) add_(result, addend, scaling.beta);
    return;
  }
  const MatmulParams params{a.transposed, b.transposed, get_float32_matmul_precision(),
                            scaling.alpha, scaling.beta};
  launch<kernel::Matmul>(params, {result}, {.a = a.tensor, .b = b.tensor, .addend = addend});
}

Tensor multiply_into(const char* node, Tensor result, Factor a, Factor b, const Tensor& addend,
                     Scaling scaling) {
  compute_product(result, a, b, saved_if(scaling.beta != 0, addend), scaling);
  if (!wants_grad(a.tensor, b.tensor, addend)) return result;
  record(node, {result}, {a.tensor, b.tensor, addend},
         {saved_if(requires_grad(b.tensor), a.tensor), saved_if(requires_grad(a.tensor), b.tensor)},
         holomorphic([left = FactorForm(a), right = FactorForm(b), scaling](Backward& backward) {
           const Tensor& grad = backward.grad();
           if (backward.wants(0)) {
             backward.give(
                 0, left.gradient({grad}, {backward.saved(1), !right.transposed}, scaling.alpha));
           }
           if (backward.wants(1)) {
             backward.give(
                 1, right.gradient({backward.saved(0), !left.transposed}, {grad}, scaling.alpha));
           }
           if (backward.wants(2)) backward.give(2, scaling.beta == 1 ? grad : grad * scaling.beta);
         }));
  return result;
}

void check_dtypes(const char* op, const Tensor& a, const Tensor& b) {
  if (a.dtype() != b.dtype()) {
    fail(op, ": expected operands of the same dtype, but got ", a.dtype(), " and ", b.dtype());
  }
  if (is_wide_unsigned(a.dtype())) refuse_dtype(op, a.dtype());
  if (a.dtype() == DType::Bool) fail<ErrorKind::NotImplemented>(op, ": not defined for bool");
}

void check_ranks(const char* op, const Tensor& a, int a_rank, const Tensor& b, int b_rank) {
  if (a.dim() != a_rank || b.dim() != b_rank) {
    fail(op, ": expected a ", a_rank, "-d and a ", b_rank, "-d tensor, but got shapes ", a.sizes(),
         " and ", b.sizes());
  }
}

void check_factors(const char* op, const Tensor& a, const Tensor& b) {
  if (a.dim() == 0 || b.dim() == 0) {
    fail(op, ": expected operands of at least 1 dimension, but got shapes ", a.sizes(), " and ",
         b.sizes());
  }
  const int64_t columns = a.sizes().back();
  const int64_t rows = b.sizes()[b.dim() == 1 ? 0 : b.dim() - 2];
  if (columns != rows) {
    fail(op, ": shapes ", a.sizes(), " and ", b.sizes(), " cannot be multiplied: ", columns,
         " columns meet ", rows, " rows");
  }
  check_dtypes(op, a, b);
}

void check_addend(const char* op, const char* name, const Tensor& addend, const Tensor& result) {
  check_dtypes(op, result, addend);
  if (!broadcasts_to(addend.sizes(), result.sizes())) {
    fail(op, ": ", name, " of shape ", addend.sizes(), " does not broadcast to the result's ",
         result.sizes());
  }
}

Tensor multiply(const Op& op, const Tensor& a, const Tensor& b) {
  check_factors(op.name, a, b);
  if (a.dim() == 1) {
    return squeeze(multiply(op, unsqueeze(a, 0), b), {b.dim() == 1 ? -1 : -2});
  }
  if (b.dim() == 1) return squeeze(multiply(op, a, unsqueeze(b, 1)), {-1});
  return multiply_into(op.node_name, allocate_product(op.name, {a}, {b}, false), {a}, {b});
}

// Integer tensors take whole factors only, and the kernel's double must hold them exactly.
double scale_for(const char* op, const char* name, Scalar scale, DType dtype) {
  if (is_differentiable(dtype)) return scale.to_double();
  constexpr int64_t kLargest = int64_t{1} << 53;
  const int64_t whole = scale.to_int();
  if (whole > kLargest || whole < -kLargest) {
    fail(op, ": expected ", name, " within 2^53 for ", dtype, " tensors, but got ", scale);
  }
  return static_cast<double>(whole);
}

Tensor add_product(const Op& op, const Tensor& addend, const Tensor& a, const Tensor& b,
                   Scalar beta, Scalar alpha) {
  check_factors(op.name, a, b);
  if (is_complex(a.dtype()) && (alpha.imag() != 0 || beta.imag() != 0)) {
    // The factor of zero checks the addend, and keeps its gradient and not its NaNs.
    const Tensor product = mul(add_product(op, addend, a, b, 0, 1), alpha);
    return beta.to_bool() ? add(product, addend, beta) : product;
  }
  const Scaling scaling{scale_for(op.name, "alpha", alpha, a.dtype()),
                        scale_for(op.name, "beta", beta, a.dtype())};
  Tensor result = allocate_product(op.name, {a}, {b}, false);
  check_addend(op.name, "input", addend, result);
  return multiply_into(op.node_name, std::move(result), {a}, {b}, addend, scaling);
}

void check_batches(const char* op, const Tensor& a, const Tensor& b) {
  check_ranks(op, a, 3, b, 3);
  if (a.size(0) != b.size(0)) {
    fail(op, ": expected equal batch sizes, but got shapes ", a.sizes(), " and ", b.sizes());
  }
}

}  // namespace

Tensor matmul(const Tensor& input, const Tensor& other) {
  if (has_op_mode()) return call_in_mode(kMatmul, matmul, input, other);
  const bool batched = input.dim() > 2 || other.dim() > 2;
  return multiply(batched ? kBatchedMatmul : kMatmul, input, other);
}

Tensor mm(const Tensor& input, const Tensor& mat2) {
  if (has_op_mode()) return call_in_mode(kMm, mm, input, mat2);
  check_ranks("mm", input, 2, mat2, 2);
  return multiply(kMm, input, mat2);
}

Tensor bmm(const Tensor& input, const Tensor& mat2) {
  if (has_op_mode()) return call_in_mode(kBmm, bmm, input, mat2);
  check_batches("bmm", input, mat2);
  return multiply(kBmm, input, mat2);
}

Tensor mv(const Tensor& input, const Tensor& vec) {
  if (has_op_mode()) return call_in_mode(kMv, mv, input, vec);
  check_ranks("mv", input, 2, vec, 1);
  return multiply(kMv, input, vec);
}

Tensor dot(const Tensor& input, const Tensor& other) {
  if (has_op_mode()) return call_in_mode(kDot, dot, input, other);
  check_ranks("dot", input, 1, other, 1);
  return multiply(kDot, input, other);
}

Tensor vdot(const Tensor& input, const Tensor& other) {
  check_ranks("vdot", input, 1, other, 1);
  check_factors("vdot", input, other);
  return dot(conj(input), other);
}

Tensor outer(const Tensor& input, const Tensor& vec2) {
  check_ranks("outer", input, 1, vec2, 1);
  return unsqueeze(input, 1) * vec2;
}

Tensor addmm(const Tensor& input, const Tensor& mat1, const Tensor& mat2, Scalar beta,
             Scalar alpha) {
  if (has_op_mode()) return call_in_mode(kAddmm, addmm, input, mat1, mat2, beta, alpha);
  check_ranks("addmm", mat1, 2, mat2, 2);
  return add_product(kAddmm, input, mat1, mat2, beta, alpha);
}

Tensor addmv(const Tensor& input, const Tensor& mat, const Tensor& vec, Scalar beta, Scalar alpha) {
  if (has_op_mode()) return call_in_mode(kAddmv, addmv, input, mat, vec, beta, alpha);
  check_ranks("addmv", mat, 2, vec, 1);
  check_factors("addmv", mat, vec);
  if (!broadcasts_to(input.sizes(), {mat.size(0)})) {
    fail("addmv: input of shape ", input.sizes(), " does not broadcast to the result's ",
         mat.size(0), " elements");
  }
  return squeeze(add_product(kAddmv, unsqueeze(input, -1), mat, unsqueeze(vec, 1), beta, alpha),
                 {1});
}

Tensor baddbmm(const Tensor& input, const Tensor& batch1, const Tensor& batch2, Scalar beta,
               Scalar alpha) {
  if (has_op_mode()) return call_in_mode(kBaddbmm, baddbmm, input, batch1, batch2, beta, alpha);
  check_batches("baddbmm", batch1, batch2);
  return add_product(kBaddbmm, input, batch1, batch2, beta, alpha);
}

Tensor linear(const Tensor& input, const Tensor& weight, const Tensor& bias) {
  if (has_op_mode()) return call_in_mode(kLinear, linear, input, weight, bias);
  if (input.dim() == 0 || weight.dim() == 0 || weight.dim() > 2) {
    fail("linear: expected an input of at least 1 dimension and a 1-d or 2-d weight, but got ",
         "shapes ", input.sizes(), " and ", weight.sizes());
  }
  if (input.sizes().back() != weight.sizes().back()) {
    fail("linear: weight of shape ", weight.sizes(), " expects ", weight.sizes().back(),
         " input features, but input of shape ", input.sizes(), " has ", input.sizes().back());
  }
  check_dtypes("linear", input, weight);
  if (weight.dim() == 1) {
    const Tensor result = matmul(input, weight);
    if (!bias.defined()) return result;
    check_addend("linear", "bias", bias, result);
    return result + bias;
  }
  if (input.dim() == 1) return squeeze(linear(unsqueeze(input, 0), weight, bias), {0});
  Tensor result = allocate_product("linear", {input}, {weight, true}, false);
  if (bias.defined()) check_addend("linear", "bias", bias, result);
  return multiply_into((bias.defined() ? kLinear : kMm).node_name, std::move(result), {input},
                       {weight, true}, bias);
}

}  // namespace steppe

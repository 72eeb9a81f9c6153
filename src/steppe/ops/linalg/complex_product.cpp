#include "steppe/ops/linalg/complex_product.h"

#include <algorithm>

#include "steppe/backend/calls/matmul.h"
#include "steppe/dispatch/allocate.h"
#include "steppe/dispatch/grad_mode.h"
#include "steppe/dispatch/lowering.h"
#include "steppe/ops/elementwise/complex.h"
#include "steppe/ops/elementwise/elementwise.h"
#include "steppe/ops/reduce/reduce.h"
#include "steppe/ops/shape/copy.h"
#include "steppe/ops/shape/view.h"

namespace steppe::detail {
namespace {

Tensor swap_last_two(const Tensor& matrices) { return transpose(matrices, -1, -2); }

bool has_dense_rows(const Tensor& matrices) {
  return matrices.size(-1) == 1 || matrices.stride(-1) == 1;
}

// Real matrices with twice the columns: each real part, and then its imaginary part.
Tensor with_split_columns(const Tensor& matrices) {
  return flatten(parts_of(has_dense_rows(matrices) ? matrices : contiguous(matrices)), -2);
}

void launch_real_product(const Tensor& result, const Tensor& a, bool is_a_transposed,
                         const Tensor& b) {
  launch<kernel::Matmul>({is_a_transposed, false, get_float32_matmul_precision(), 1, 1}, {result},
                         {.a = a, .b = b, .addend = Tensor()});
}

// Each row of b is followed by i times itself, which is what an imaginary part of a meets.
void multiply_by_doubling(const Tensor& result, const Tensor& a, const Tensor& b) {
  Dims sizes(b.sizes());
  sizes.insert(b.dim() - 1, 2);
  const Tensor doubled = allocate(sizes, b.dtype(), b.device());
  const Tensor rows = copy_(select(doubled, -2, 0), b), turned = select(doubled, -2, 1);
  if (b.device().is_cpu()) {
    mul_(copy_(turned, rows), Scalar::complex(0, 1));
  } else {
    copy_(turned, complex(-imag(rows), real(rows)));
  }
  const Tensor target =
      has_dense_rows(result) ? result : allocate(result.sizes(), result.dtype(), result.device());
  launch_real_product(with_split_columns(target), with_split_columns(a), false,
                      with_split_columns(flatten(doubled, -3, -2)));
  if (!target.is_same(result)) copy_(result, target);
}

// The four products of parts come out side by side, and are then added up.
void multiply_by_parts(const Tensor& result, const Tensor& a, const Tensor& b) {
  Dims sizes(result.sizes());
  sizes[result.dim() - 2] *= 2;
  const Tensor products = allocate(sizes, result.dtype(), result.device());
  launch_real_product(with_split_columns(products), with_split_columns(swap_last_two(a)), true,
                      with_split_columns(b));
  const Tensor of_imag = slice(products, -2, 1, INT64_MAX, 2);
  copy_(result, slice(products, -2, 0, INT64_MAX, 2));
  sub_(real(result), imag(of_imag));
  add_(imag(result), real(of_imag));
}

}  // namespace

void multiply_complex(const Tensor& result, const Tensor& a, const Tensor& b) {
  const NoGrad no_grad;
  if (result.numel() == 0 || a.numel() == 0) {
    zero_(result);
    return;
  }
  // The real product of one row and one column would fill only two lanes of each vector.
  if (result.size(-2) == 1 && result.size(-1) == 1 && result.device().is_cpu()) {
    copy_(result, sum(a * swap_last_two(b), {-1}, true));
    return;
  }
  // The ways do the same arithmetic, and differ in how many elements they move.
  const Tensor a_t = swap_last_two(a), b_t = swap_last_two(b), result_t = swap_last_two(result);
  const auto copied = [](const Tensor& x) { return has_dense_rows(x) ? 0 : x.numel(); };
  const std::int64_t direct = 3 * b.numel() + copied(a) + copied(result);
  const std::int64_t transposed = 3 * a.numel() + copied(b_t) + copied(result_t);
  if (6 * result.numel() + copied(a_t) + copied(b) < std::min(direct, transposed)) {
    return multiply_by_parts(result, a, b);
  }
  direct <= transposed ? multiply_by_doubling(result, a, b)
                       : multiply_by_doubling(result_t, b_t, a_t);
}

}  // namespace steppe::detail

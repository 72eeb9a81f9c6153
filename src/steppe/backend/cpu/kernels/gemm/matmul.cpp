#include "steppe/backend/calls/matmul.h"

#include "steppe/backend/cpu/kernels/gemm/gemm.h"
#include "steppe/backend/cpu/kernels/gemm/subnormals.h"

namespace steppe::detail::cpu::STEPPE_SIMD {
namespace {

// The stride of the dimension that is `from_end` before the end, or 0 where it is broadcast.
int64_t broadcast_stride(const Operand& operand, int from_end) {
  const int dim = operand.ndim - from_end;
  return dim >= 0 && operand.sizes[dim] != 1 ? operand.strides[dim] : 0;
}

Matrix matrix_of(const Operand& operand, bool transposed = false) {
  return {operand.data, operand.dtype, broadcast_stride(operand, transposed ? 1 : 2),
          broadcast_stride(operand, transposed ? 2 : 1)};
}

int64_t depth_of(const MatmulParams& params, const Operand& a) {
  return a.sizes[a.ndim - (params.transpose_a ? 2 : 1)];
}

void multiply(const MatmulParams& params, const ProductOperands& operands, const Fusion& fusion) {
  const auto& [c, a, b, addend] = operands;

  Product product{.c = matrix_of(c),
                  .a = matrix_of(a, params.transpose_a),
                  .b = matrix_of(b, params.transpose_b),
                  .addend = matrix_of(addend),
                  .rows = c.sizes[c.ndim - 2],
                  .columns = c.sizes[c.ndim - 1],
                  .depth = depth_of(params, a),
                  .alpha = params.alpha,
                  .beta = params.beta,
                  .epilogue = fusion.epilogue,
                  .kept = fusion.kept};
  BatchAxes batch;
  for (int from_end = c.ndim; from_end > 2; --from_end) {
    const int64_t size = c.sizes[c.ndim - from_end];
    if (size == 1) continue;
    batch.push_back({size, broadcast_stride(c, from_end), broadcast_stride(a, from_end),
                     broadcast_stride(b, from_end), broadcast_stride(addend, from_end)});
  }
  product.precision = params.precision;
  gemm(product, batch);
}

ProductForm form_of(const MatmulParams& params, const Operand& a) {
  return {depth_of(params, a), params.alpha, params.beta};
}

}  // namespace

void matmul(const CallOf<kernel::Matmul>& call) {
  if (call.out.result.numel == 0) return;
  run_product({call.out.result, call.in.a, call.in.b, call.in.addend},
              form_of(call.params, call.in.a),
              [&](const ProductOperands& operands, const Fusion& fusion) {
                multiply(call.params, operands, fusion);
              });
}

void fused_matmul(const CallOf<kernel::FusedMatmul>& call) {
  run_product(call, form_of(call.params.matmul, call.in.input),
              [&](const ProductOperands& operands, const Fusion& fusion) {
                multiply(call.params.matmul, operands, fusion);
              });
}

}  // namespace steppe::detail::cpu::STEPPE_SIMD

// Kernel::matmul: brings strided batches into the form that cuBLAS takes.
#include <algorithm>
#include <optional>

#include "steppe/backend/cuda/libraries/libraries.h"

namespace steppe::detail::gpu {
namespace {

// A row-major matrix is its own transpose in column-major order, and that is what this describes.
std::optional<BlasMatrices> as_blas(const View& view) {
  const int last = view.ndim() - 1;
  for (const bool transposed : {false, true}) {
    const int inner = last - transposed, outer = last - !transposed;
    const int64_t run = view.sizes[inner];
    const int64_t leading = view.sizes[outer] == 1 ? run : view.strides[outer];
    if ((run == 1 || view.strides[inner] == 1) && leading >= run) {
      return BlasMatrices{view.data, transposed, leading, 0};
    }
  }
  return std::nullopt;
}

View over_batch(const View& matrices, const View& result) {
  Dims sizes = result.sizes;
  for (int back = 1; back <= 2; ++back) {
    sizes[sizes.size() - back] = matrices.sizes[matrices.ndim() - back];
  }
  return matrices.broadcast_to(sizes);
}

Axes batch_axes(const View& result, const View& a, const View& b) {
  const std::uint64_t batch_dims = (std::uint64_t{1} << (result.ndim() - 2)) - 1;
  return plan_axes(result.sizes,
                   {result.strides, over_batch(a, result).strides, over_batch(b, result).strides},
                   batch_dims);
}

// One call for each index of the axes before `end`, but the first, which cuBLAS loops over.
void multiply_batches(Gemm gemm, const Axis* first, const Axis* end) {
  if (end == first + 1) {
    gemm.batch = first->size;
    gemm.c.batch_stride = first->strides[0];
    gemm.b.batch_stride = first->strides[1];
    gemm.a.batch_stride = first->strides[2];
    return blas_multiply(gemm);
  }
  const Axis& outer = end[-1];
  for (int64_t i = 0; i < outer.size; ++i) {
    multiply_batches(gemm, first, end - 1);
    int slot = 0;
    for (BlasMatrices* matrices : {&gemm.c, &gemm.b, &gemm.a}) {
      matrices->data = static_cast<std::byte*>(matrices->data) +
                       outer.strides[slot++] * element_size(gemm.dtype);
    }
  }
}

// The result's rows are contiguous.
void multiply_floats(const View& result, const View& given_a, const View& given_b, double alpha,
                     double beta, bool tf32) {
  // Past this many calls it is cheaper to spell out a broadcast than to launch them.
  constexpr int64_t kMostCalls = 8;
  Staged a = as_blas(given_a) ? Staged(given_a) : row_major(given_a);
  Staged b = as_blas(given_b) ? Staged(given_b) : row_major(given_b);
  Axes axes = batch_axes(result, a, b);
  const auto largest = [&] {
    return std::max_element(axes.begin(), axes.end(),
                            [](const Axis& x, const Axis& y) { return x.size < y.size; });
  };
  if (element_count(axes) / largest()->size > kMostCalls) {
    const auto spell_out = [&](Staged& operand) {
      Staged spelled = row_major(over_batch(operand, result));
      if (spelled.is_temporary()) operand = std::move(spelled);
    };
    spell_out(a);
    spell_out(b);
    axes = batch_axes(result, a, b);
  }
  std::swap(axes[0], *largest());
  const int last = result.ndim() - 1;
  // Column-major, the product is result^T = b^T @ a^T.
  multiply_batches({result.dtype, 1, result.sizes[last], result.sizes[last - 1], a.sizes.back(),
                    *as_blas(b), *as_blas(a), *as_blas(result), alpha, beta, tf32},
                   axes.begin(), axes.end());
}

View flipped(const View& matrices) {
  return matrices.transposed(matrices.ndim() - 2, matrices.ndim() - 1);
}

}  // namespace

void entry::matmul(const CallOf<kernel::Matmul>& call) {
  const auto& params = call.params;
  const View target = call.out.result;
  if (target.numel() == 0) return;
  const View a = params.transpose_a ? flipped(call.in.a) : call.in.a;
  const View b = params.transpose_b ? flipped(call.in.b) : call.in.b;
  const bool adds = call.in.addend.data && params.beta != 0;
  const double beta = adds ? params.beta : 0;
  const bool tf32 = params.precision != MatmulPrecision::Highest;

  if (a.sizes.back() == 0) {
    return adds ? apply(Formula::mul, target, call.in.addend, host_number(beta))
                : fill_with_zeros(target);
  }
  const Staged result =
      as_blas(target) ? Staged(target) : stand_in(target, contiguous_strides(target.sizes));
  if (adds) gpu::copy(result, call.in.addend);
  if (!is_floating(result.dtype)) {
    multiply_integer_matrices(result, over_batch(a, result), over_batch(b, result), params.alpha,
                              beta);
  } else if (as_blas(result)->transposed) {
    multiply_floats(flipped(result), flipped(b), flipped(a), params.alpha, beta, tf32);
  } else {
    multiply_floats(result, a, b, params.alpha, beta, tf32);
  }
  write_back(target, result);
}

}  // namespace steppe::detail::gpu

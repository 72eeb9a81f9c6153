#pragma once

#include <initializer_list>

#include "steppe/backend/calls/conv.h"
#include "steppe/backend/calls/matmul.h"
#include "steppe/backend/calls/reduce.h"
#include "steppe/backend/cuda/view.h"
#include "steppe/backend/math/formula_list.h"

namespace steppe::detail::gpu {

// Each kernel's entry, to be called with its device current. Only those whose traits name CUDA are
// defined.
namespace entry {
#define STEPPE_DECLARE(name, Struct) void name(const CallOf<kernel::Struct>& call);
STEPPE_KERNELS(STEPPE_DECLARE)
#undef STEPPE_DECLARE
}  // namespace entry

// What kernels use of each other.

// The target is on the device. So is the source, unless it is 0-d.
void copy(const View& target, const View& source);
// The two halves of `copy`, for a source that has the target's shape.
void copy_bits(const View& target, const View& source);
void convert(const View& target, const View& source);
inline void fill_with_zeros(const View& target) { copy(target, host_number(0.0)); }

void apply(Formula formula, DType dtype, const View& result, std::span<const View> inputs);
inline void apply(Formula formula, const View& result, const View& a, const View& b) {
  const View inputs[] = {a, b};
  apply(formula, result.dtype, result, inputs);
}

// As Kernel::reduce with `keepdim`. An absent operand has no data.
void reduce_sum(const View& values, const View& source, std::uint64_t dim_mask, double divisor);
void reduce_as_max_pool(const View& values, const View& positions, const View& source,
                        std::uint64_t dim_mask);

// result = alpha * a @ b + beta * result, on batches of one shape. If beta is 0, result is not
// read.
void multiply_integer_matrices(const View& result, const View& a, const View& b, double alpha,
                               double beta);

// The operands of any of the three convolution kernels. `kernel` says which one is written.
struct Convolution {
  Kernel kernel;
  ConvParams params;
  View input, weight, output;

  const View& written() const {
    return kernel == Kernel::conv_forward          ? output
           : kernel == Kernel::conv_backward_input ? input
                                                   : weight;
  }
};

// Takes any convolution, but is fast only for few channels in a group. The bias may be absent.
void convolve_directly(const Convolution& convolution, const View& bias);

}  // namespace steppe::detail::gpu

#pragma once

#include <string>
#include <vector>

#include "steppe/backend/cuda/graph.h"
#include "steppe/backend/cuda/kernels.h"

// The calls into NVIDIA's libraries, behind plain descriptions.
namespace steppe::detail::gpu {

// A batch of column-major matrices, as cuBLAS takes it.
struct BlasMatrices {
  void* data;
  bool transposed;
  int64_t leading_stride, batch_stride;
};

// c = alpha * a @ b + beta * c, where c is m by n and is not transposed.
struct Gemm {
  DType dtype;
  int64_t batch, m, n, k;
  BlasMatrices a, b, c;
  double alpha, beta;
  bool tf32;  // whether float32 factors may be rounded to it
};

void blas_multiply(const Gemm& gemm);

// The operands are dense, all channels-first or all channels-last, with 2 or 3 spatial dimensions.
// Returns false if cuDNN has no engine that follows the flags and fits in the free memory.
bool dnn_convolve(const Convolution& convolution, const int64_t (&pad_after)[3]);

struct KeyedValues {
  std::uint64_t* keys;
  int64_t* values;
};

// A stable sort by the low `key_bits` bits.
void sort_by_key(KeyedValues sorted, KeyedValues source, int64_t count, int key_bits);

// The source defines `built_kernel`, whose one argument is a struct of 64-bit slots. It may include
// kernels/chain_parts.h. An architecture is a number such as 90. The code is a cubin, or PTX for a
// GPU that NVRTC does not know.
std::string compile_code(const std::string& source, int architecture);
const void* build_kernel(const std::string& source);
void launch_built(const void* kernel, unsigned blocks, std::vector<std::uint64_t> arguments);

}  // namespace steppe::detail::gpu

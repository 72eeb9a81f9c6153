#include <cublas_v2.h>

#include <mutex>

#include "steppe/backend/cuda/libraries/libraries.h"
#include "steppe/core/error.h"

namespace steppe::detail::gpu {
namespace {

// What cuBLAS's manual advises for Hopper.
constexpr std::size_t kWorkspaceBytes = std::size_t{32} << 20;

void check_blas(cublasStatus_t status, const char* what) {
  if (status == CUBLAS_STATUS_SUCCESS) return;
  throw_error(status == CUBLAS_STATUS_ALLOC_FAILED ? ErrorKind::OutOfMemory : ErrorKind::Runtime,
              {"matmul: cuBLAS failed while ", what, ": ", cublasGetStatusString(status)});
}

struct Library {
  // Ready for launch_stream().
  cublasHandle_t handle() {
    if (!workspace) check(cudaMalloc(&workspace, kWorkspaceBytes), "allocating cuBLAS's workspace");
    if (!raw) check_blas(cublasCreate(&raw), "starting");
    if (cudaStream_t wanted = launch_stream(); wanted != chosen_stream) {
      check_blas(cublasSetStream(raw, wanted), "choosing a stream");
      // Choosing a stream drops the workspace.
      check_blas(cublasSetWorkspace(raw, workspace, kWorkspaceBytes), "taking its workspace");
      // Partial sums of 16-bit products stay in float32.
      check_blas(cublasSetMathMode(raw, CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION),
                 "setting its precision");
      chosen_stream = wanted;
    }
    return raw;
  }

  // One call may queue several kernels that share the workspace, so calls must not interleave.
  std::mutex mutex;
  cublasHandle_t raw = nullptr;
  void* workspace = nullptr;
  cudaStream_t chosen_stream = nullptr;
};

cudaDataType element_type(DType dtype) {
  switch (dtype) {
    case DType::Float16: return CUDA_R_16F;
    case DType::BFloat16: return CUDA_R_16BF;
    case DType::Float32: return CUDA_R_32F;
    default: return CUDA_R_64F;
  }
}

cublasComputeType_t arithmetic(const Gemm& gemm) {
  if (gemm.dtype == DType::Float64) return CUBLAS_COMPUTE_64F;
  return gemm.dtype == DType::Float32 && gemm.tf32 ? CUBLAS_COMPUTE_32F_FAST_TF32
                                                   : CUBLAS_COMPUTE_32F;
}

cublasOperation_t operation(const BlasMatrices& matrices) {
  return matrices.transposed ? CUBLAS_OP_T : CUBLAS_OP_N;
}

template <class T>
cublasStatus_t multiply(cublasHandle_t handle, const Gemm& g) {
  const T alpha = static_cast<T>(g.alpha), beta = static_cast<T>(g.beta);
  const cudaDataType type = element_type(g.dtype);
  if (g.batch == 1) {
    return cublasGemmEx_64(handle, operation(g.a), operation(g.b), g.m, g.n, g.k, &alpha, g.a.data,
                           type, g.a.leading_stride, g.b.data, type, g.b.leading_stride, &beta,
                           g.c.data, type, g.c.leading_stride, arithmetic(g), CUBLAS_GEMM_DEFAULT);
  }
  return cublasGemmStridedBatchedEx_64(handle, operation(g.a), operation(g.b), g.m, g.n, g.k,
                                       &alpha, g.a.data, type, g.a.leading_stride, g.a.batch_stride,
                                       g.b.data, type, g.b.leading_stride, g.b.batch_stride, &beta,
                                       g.c.data, type, g.c.leading_stride, g.c.batch_stride,
                                       g.batch, arithmetic(g), CUBLAS_GEMM_DEFAULT);
}

}  // namespace

void blas_multiply(const Gemm& gemm) {
  static Library libraries[kMaxDevices];
  Library& library = libraries[current_device()];
  const std::lock_guard lock(library.mutex);
  cublasHandle_t handle = library.handle();
  check_blas(
      gemm.dtype == DType::Float64 ? multiply<double>(handle, gemm) : multiply<float>(handle, gemm),
      "multiplying");
}

}  // namespace steppe::detail::gpu
